"""What a study stores, and the rules for reading it. This package needs only the standard library."""
