"""Our loop's steps, over a factory's model."""
