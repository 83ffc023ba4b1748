"""The same work on different hardware."""
