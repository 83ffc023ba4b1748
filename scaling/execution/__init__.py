"""Where and when launches run."""
