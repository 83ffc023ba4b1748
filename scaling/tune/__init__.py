"""`python -m scaling.tune`: try the remedies, and prove the gain."""
