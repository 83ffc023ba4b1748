"""`python -m scaling.job`: run the launches of a submitted job. Its batch script starts this."""
