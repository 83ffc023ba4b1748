"""`python -m scaling.compare`: set hardware side by side, with its cost, or a before and an after."""
