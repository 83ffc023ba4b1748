"""What is wrong with a curve, and what to bear in mind."""
