"""Files as people save them: text in any usual encoding, rows of cells, and the numbers in those."""
