"""The law of the work against a table of training runs."""

import statistics

from scaling.analysis.convergence.build import of_runs
from scaling.importers.convergence import read_runs


def hidden_largest(path):
    """The error for the median run at the largest batch that arrived, whether it held, and its interval's width."""
    runs, unit = read_runs(path)
    largest = max(run.batch for run in runs if run.reached)
    truth = statistics.median(run.work for run in runs if run.batch == largest and run.reached)
    work, (low, high) = of_runs([run for run in runs if run.batch < largest], unit, path.name)[1].work(largest)
    return work / truth - 1, low <= truth <= high, (high - low) / work
