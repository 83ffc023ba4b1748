"""`python -m scaling.fit`: tell whether a model fits, by count and strategy, with no GPU."""
