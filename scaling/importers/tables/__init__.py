"""Timings measured elsewhere: a table with a count of GPUs, and a rate, a time or a speedup."""
