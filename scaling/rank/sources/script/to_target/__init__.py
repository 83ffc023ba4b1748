"""Training a script to a target, for `scaling.converge`.

training.py     Evaluates now and then, and ends the run on all ranks together.
backward.py     Records the tensors that the script calls backward on, without any loss scale.
loss_graph.py   Reads from the autograd graph how such a tensor was reduced and scaled.
loss.py         Turns those tensors into the mean loss of each step.
reports.py      Records the values that the script prints or logs.
"""
