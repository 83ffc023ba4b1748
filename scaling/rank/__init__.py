"""What a rank does."""
