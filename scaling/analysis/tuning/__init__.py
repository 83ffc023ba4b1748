"""Choosing what to try, and proving what was found. Nothing here starts a launch."""
