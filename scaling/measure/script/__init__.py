"""Timing a user's unchanged script from outside, through PyTorch's hooks."""
