"""What happens inside a rank: the training step, the timed window and the facts recorded with it."""
