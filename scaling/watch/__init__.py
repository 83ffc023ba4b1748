"""`python -m scaling.watch`: records a job that the user launches themselves."""
