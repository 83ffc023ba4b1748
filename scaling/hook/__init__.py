"""The way into a job's own Python: a folder in the study, which is put first on the job's PYTHONPATH.

    folder.py           Makes that folder, with a copy of the rank's code. It runs in our own process.
    sitecustomize.py    Python imports it from that folder as it starts. In a watched job, it waits until a process
                        begins to train. In a launch, it guards every process, and measures those that run the script.
    start.py            Runs one of our programs on a node, such as the probe, in a Python that may lack our package.

The copy is named `_scaling`, since the job may have a module `scaling` of its own, as icefall's recipes do.
"""
