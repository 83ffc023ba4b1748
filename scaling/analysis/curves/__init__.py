"""From launches and tables to curves."""
