"""What the speech models are made of."""
