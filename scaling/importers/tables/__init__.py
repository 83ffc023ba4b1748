"""Reads timings that were measured elsewhere: a table with a count of GPUs, and a rate, a time or a speedup.

`reader.read_table` is the way in. It takes a file to rows in these steps:

1. `opening.py` finds the header and the grid of cells under it, with `scaling.sheets`. It also runs steps 2 to 4.
2. `lines.py` keeps the lines that hold timings, and passes over comments, totals and failed runs.
3. `shape.py` turns those lines into columns (`column.py`), with one count of GPUs in each row.
4. `roles.py` gives each column a role, such as "gpus" or "seconds": by its header (`headers.py`), by its cells, or as
   the user said. `relations.py` finds the columns that were only worked out from others.
5. `checks.py` works out each row's count of GPUs, and `choosing.py` picks the columns that hold the figures.
6. `naming.py` and `setups.py` sort the rows into curves, by their names, batch sizes and nodes.
7. `reader.py` reads the figures (`values.py`) and makes a row of each.
8. `caveats.py` looks for signs that the figures were misread, and `description.py` says how the columns were read.

A table that could be misread is refused, and the message names the flags that settle it. `advice.py` writes such
flags, and `questions.py` builds the refusals whose flags depend on the cells.
"""
