"""`python -m scaling.plan`: predict other counts, and recommend one."""
