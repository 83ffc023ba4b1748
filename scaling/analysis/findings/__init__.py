"""The findings on a curve, which say what is wrong with it, and the notes, which say what to bear in mind."""
