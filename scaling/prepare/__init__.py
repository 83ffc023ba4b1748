"""`python -m scaling.prepare`: download, verify and index speech data."""
