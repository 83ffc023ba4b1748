"""How ranks share the training."""
