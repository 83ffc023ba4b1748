"""Counts that were not measured, and which to ask for."""
