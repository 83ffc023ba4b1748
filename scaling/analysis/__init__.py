"""From observations to rates, speedups and intervals. Pure functions, no torch."""
