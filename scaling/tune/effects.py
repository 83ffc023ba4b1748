"""What a change did to the training, from the first batches and losses of its trial and of the launch before it."""

import statistics
from collections.abc import Sequence
from enum import Enum, auto

from scaling.record.batches import BatchSource, FirstBatches
from scaling.record.store import Run

TOLERANCES = {"fp32": 1e-3}  # between two losses that should be the same, by precision
ROUGH_TOLERANCE = 0.02

Checksums = Sequence[int | None]  # of one field, by batch


class Samples(Enum):
    """What other loader workers did to the batches, from the best case to the worst."""

    SAME = auto()
    REDRAWN = auto()  # The same data, in another order or with other random augmentation.
    UNKNOWN = auto()  # They differ or cannot be read, and nothing shows that the workers divide the data.
    REPEATED = auto()  # Each worker gives the same samples.


def same_loss(run: Run, base: Run) -> bool | None:
    """Return whether the losses agree before and after the first update, or None for a script, whose loss is unseen."""
    pairs = list(zip(_first_losses(run), _first_losses(base), strict=False))
    if not pairs:
        return None
    tolerance = TOLERANCES.get(run.spec.training.precision, ROUGH_TOLERANCE)
    return all(abs(a - b) <= tolerance * max(abs(a), abs(b)) for a, b in pairs)


def workers_differ(run: Run, base: Run) -> bool:
    """Return whether two launches had other loader workers, by our key or by an argument of the user's own."""
    if run.spec.training.loader_workers != base.spec.training.loader_workers:
        return True
    sources, base_sources = (one.result.ranks[0].workload.first_batches for one in (run, base))
    return any(ours.workers != theirs.workers for ours, theirs in zip(sources, base_sources, strict=False))


def effect_on_samples(run: Run, base: Run) -> Samples:
    """Return the worst that the workers of `run` did to any loader's batches on any rank, against those of `base`."""
    effects = []
    for rank, base_rank in zip(run.result.ranks, base.result.ranks, strict=False):
        sources, base_sources = rank.workload.first_batches, base_rank.workload.first_batches
        if not sources or not base_sources:
            effects.append(Samples.UNKNOWN)
        # One of the two may have gone on for long enough to start a further loader.
        for batches, base_batches in zip(sources, base_sources, strict=False):
            effects.append(compare_batches(batches, base_batches, run.spec.training.loader_workers))
    return max(effects, key=lambda effect: effect.value)


def compare_batches(batches: FirstBatches, base: FirstBatches, asked_workers: int) -> Samples:
    """Return how one loader's batches differ from `base`. `asked_workers` stands in where the workers were not seen."""
    workers = asked_workers if batches.workers is None else batches.workers
    count = min(len(batches.checksums), len(base.checksums))
    fields = list(zip(*batches.checksums[:count], strict=False))
    base_fields = list(zip(*base.checksums[:count], strict=False))
    is_readable = bool(fields) and not any(None in field for field in fields)
    if is_readable and count > 1 and batches.checksums[:count] == base.checksums[:count]:
        return Samples.SAME
    # Field by field, since random augmentation makes the inputs differ while the labels repeat.
    if any(_repeats(field, before, workers) for field, before in zip(fields, base_fields, strict=False)):
        return Samples.REPEATED
    if workers <= 1 or batches.source in (BatchSource.INDEXED.value, BatchSource.SPLIT_STREAM.value):
        return Samples.REDRAWN
    return Samples.UNKNOWN


def _repeats(field: Checksums, before: Checksums, workers: int) -> bool:
    """Return whether the workers, which take turns, all gave the same values where those varied before."""
    if workers <= 1 or field == before or None in field or len(set(before)) == 1:
        return False
    rounds = [field[start : start + workers] for start in range(0, len(field), workers)]
    return all(len(set(values)) == 1 for values in rounds)


def _first_losses(run: Run) -> Sequence[float]:
    by_rank = (rank.workload.first_losses for rank in run.result.ranks)
    return [statistics.fmean(losses) for losses in zip(*by_rank, strict=False)]
