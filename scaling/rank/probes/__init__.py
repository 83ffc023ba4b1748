"""Readings of a rank's hardware and software, and of a model's work and memory."""
