"""`python -m scaling.converge`: train to a target at several batch sizes."""
