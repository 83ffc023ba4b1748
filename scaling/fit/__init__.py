"""`python -m scaling.fit`: tell whether a model fits, by count and strategy, with no GPU.

cli.py, api.py      read the request, and make a spec for each count and setting
sizing.py           gets each spec's size from a process that runs the real training step on fake tensors
largest_batch.py    searches for `batch_size=max`
memory.py           the memory that a device has, and what a rank needs beyond its tensors
rows.py             a row for each spec, and the verdict, which are also the JSON
way_to_fit.py       looks for keys with which the model fits, if no row does
notes.py, text.py   the sentences and the table
"""
