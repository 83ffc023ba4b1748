"""Throughput at counts that were not measured, and the time and cost of a work on them."""
