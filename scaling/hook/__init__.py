"""The way into a job's own Python: a folder in the study, which is put first on the job's PYTHONPATH.

    folder.py           Makes that folder, with a copy of the rank's code. It runs in our own process.
    sitecustomize.py    Python imports it from that folder as it starts. It waits until a process begins to train.

The copy is named `_scaling`, since the job may have a module `scaling` of its own, as icefall's recipes do.
"""
