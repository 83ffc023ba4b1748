"""The work that training takes to reach a target, by global batch size."""
