"""All that runs inside a rank, which is one training process of a launch."""
