"""The findings for replicas that train on the same samples."""

from dataclasses import dataclass

from scaling.analysis.curves.replicas import repeating_ranks, repeats_samples
from scaling.analysis.findings.remedies import ByCount
from scaling.analysis.remarks import Cause, Finding
from scaling.record.spec import count_of


@dataclass(frozen=True)
class IdenticalLoaders(Cause):
    """The ranks' loaders give the same samples."""

    code = "identical_batches"

    gpus: int
    device: str | None
    distinct: int  # The number of ranks with batches of their own.

    def cause(self) -> str:
        return f"{_who_repeats(self.gpus, self.device, self.distinct)} The rates count each sample once."

    def remedy(self) -> str:
        return "Divide the data among the ranks, with a DistributedSampler or, in a stream, by rank."


@dataclass(frozen=True)
class IdenticalInputs(Cause):
    """The ranks' models get the same inputs, though no loader shows that the samples repeat."""

    code = "identical_batches"

    gpus: int
    device: str | None
    distinct: int  # The number of ranks with batches of their own.

    def cause(self) -> str:
        return _who_repeats(self.gpus, self.device, self.distinct)

    def remedy(self) -> str:
        return "Divide the data among the ranks or, if they draw it at random, add the rank to the seed."


def _who_repeats(gpus: int, device: str | None, distinct: int) -> str:
    """Return the sentence that says how many of `gpus` ranks repeat another's batches, given that `distinct` do not."""
    ranks = count_of(gpus, device)
    if distinct == 1:
        return f"On {ranks}, every rank trains on the same batches, so an epoch is no shorter than on one."
    return (
        f"On {ranks}, {gpus - distinct} ranks train on the same batches as another, and do nothing to shorten an epoch."
    )


def identical_batches(by_count: ByCount) -> list[Finding]:
    """Return a finding for the largest count at which several ranks trained on the same batches, or an empty list."""
    for gpus, runs in sorted(by_count.items(), reverse=True):
        for run in runs:
            distinct = gpus - len(repeating_ranks(run.result))
            if distinct == gpus:
                continue
            if repeats_samples(run.result):  # DataLoaders gave the equal batches, so they are surely the same samples.
                return [IdenticalLoaders(gpus, run.spec.device, distinct)]
            return [IdenticalInputs(gpus, run.spec.device, distinct)]
    return []
