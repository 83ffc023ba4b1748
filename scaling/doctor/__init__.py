"""`python -m scaling.doctor`: check this machine or allocation."""
