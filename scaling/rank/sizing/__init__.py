"""The process behind `scaling.fit`: it trains on fake tensors, which have shapes and no data, among made-up peers.

factory.py, script.py   size a factory's step and a script's
storages.py             makes fake tensors, and counts the bytes that real ones would hold
operators.py            runs torch's operators on them
shapes.py, values.py    the shapes of the operators' results, and what code gets when it reads a value
worst_case.py           the upper bound of what depends on the data: masks, and layers that are dropped at random
batches.py              looks through a loader for the largest batch
weights.py              keeps weights from being built or loaded for real
gpu.py, placement.py    make a script believe that it has a GPU, and tell which tensors would be on it
peers.py, launchers.py  stand in for the other ranks, and for the launcher that would start them
host.py                 protects the machine: its memory, and its caches
"""
