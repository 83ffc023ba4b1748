"""A user's script, watched through hooks."""
