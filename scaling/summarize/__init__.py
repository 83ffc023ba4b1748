"""`python -m scaling.summarize`: make the table, plots and report of a study or a table."""
