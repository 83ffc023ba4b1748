"""Whether a trial's change may be offered to the user, and as which kind of change.

The evidence is the first batches and the first losses of two launches: the trial (`run`), and the launch that has the
same setting without the change (`base`).
"""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from scaling.analysis.remarks import Remark
from scaling.record.batches import BatchSource, FirstBatches
from scaling.record.store import Run
from scaling.tune.notes import LossDiffers, WorkersRepeat, WorkersUnchecked
from scaling.tune.search import Candidate, Kind

# The relative difference up to which two losses count as the same. Precisions below fp32 round more coarsely.
FP32_LOSS_TOLERANCE = 1e-3
LOW_PRECISION_LOSS_TOLERANCE = 0.02

Checksums = Sequence[int | None]  # of one field, such as the labels, in each batch. None where it could not be read


class Samples(Enum):
    """What another number of loader workers did to the batches, from the best case to the worst."""

    SAME = auto()
    REDRAWN = auto()  # The same data, in another order or with other random augmentation.
    UNKNOWN = auto()  # They differ or cannot be read, and nothing shows that the workers divide the data.
    REPEATED = auto()  # Each worker gives the same samples.


@dataclass(frozen=True)
class Verdict:
    """What a trial showed of the change that it tried."""

    kind: Kind  # which may differ from the kind that the candidate was expected to be
    same_loss: bool | None = None  # None where the losses were not compared
    refusal: Remark | None = None  # the reason why the change is not offered, if it is not


def judge(change: Candidate, run: Run, base: Run, allowed: Collection[str]) -> Verdict:
    """Return the verdict on `change`, which is the only difference between the launches `run` and `base`.

    The verdict gives the change's kind, and a refusal if it must not be offered to the user. The kind "same" keeps the
    mathematics, "order" makes other batches of the same data, "numerics" alters the losses, and "yours" is a change
    that the user named with --try. A change that should be "same" but alters the first losses becomes "numerics", and
    is refused unless that is in `allowed`, the kinds that the user gave to --allow.

    A DataLoader runs a whole copy of an IterableDataset in each worker, so more workers may be faster only because they
    give each sample several times. Such a change is refused even if the user asked for it with --try. One that merely
    cannot be checked is refused only if the search proposed it.
    """
    samples = Samples.SAME
    may_set_workers = change.key == "loader_workers" or change.kind == "yours"
    if may_set_workers and _workers_differ(run, base):
        samples = _worst_effect_on_samples(run, base)
    if samples is Samples.REPEATED:
        return Verdict(change.kind, refusal=WorkersRepeat())
    if change.kind != "same":  # It makes no claim to keep the losses.
        return Verdict(change.kind)

    same_loss = _first_losses_agree(run, base)
    if samples is Samples.UNKNOWN:
        return Verdict("order", same_loss, WorkersUnchecked())
    if samples is Samples.REDRAWN:
        return Verdict("order", same_loss)
    if same_loss is not False:  # None means that the losses are unknown, which is not held against the change.
        return Verdict("same", same_loss)
    if "numerics" in allowed:
        return Verdict("numerics", same_loss)
    return Verdict("numerics", same_loss, LossDiffers(key=change.key))


def _first_losses_agree(run: Run, base: Run) -> bool | None:
    """Return whether two launches had the same losses before and after their first update.

    Return None if the losses are not known, as for a script.
    """
    pairs = list(zip(_first_losses(run), _first_losses(base), strict=False))
    if not pairs:
        return None
    tolerance = FP32_LOSS_TOLERANCE if run.spec.training.precision == "fp32" else LOW_PRECISION_LOSS_TOLERANCE
    return all(abs(loss - base_loss) <= tolerance * max(abs(loss), abs(base_loss)) for loss, base_loss in pairs)


def _first_losses(run: Run) -> list[float]:
    """Return the loss of each of a launch's first steps, as the mean over its ranks."""
    by_rank = [rank.workload.first_losses for rank in run.result.ranks]
    return [statistics.fmean(losses) for losses in zip(*by_rank, strict=False)]


def _workers_differ(run: Run, base: Run) -> bool:
    """Return whether two launches had different numbers of loader workers.

    The loaders that were seen are compared too, since an argument of the user's model may set their workers.
    """
    if run.spec.training.loader_workers != base.spec.training.loader_workers:
        return True
    loaders = run.result.ranks[0].workload.first_batches
    base_loaders = base.result.ranks[0].workload.first_batches
    pairs = zip(loaders, base_loaders, strict=False)
    return any(loader.workers != base_loader.workers for loader, base_loader in pairs)


def _worst_effect_on_samples(run: Run, base: Run) -> Samples:
    """Compare the first batches of each loader on each rank with those of `base`, and return the worst case."""
    effects = []
    for rank, base_rank in zip(run.result.ranks, base.result.ranks, strict=False):
        loaders = rank.workload.first_batches
        base_loaders = base_rank.workload.first_batches
        if not loaders or not base_loaders:
            effects.append(Samples.UNKNOWN)
        # The lists may differ in length: one launch may have gone on for long enough to start a further loader.
        for batches, base_batches in zip(loaders, base_loaders, strict=False):
            effects.append(compare_batches(batches, base_batches, run.spec.training.loader_workers))
    return max(effects, key=lambda effect: effect.value)  # `Samples` is numbered from the best case to the worst.


def compare_batches(batches: FirstBatches, base: FirstBatches, asked_workers: int) -> Samples:
    """Return how a loader's first batches differ from `base`, which it gave with another number of workers.

    The batches are compared by a checksum of each field, such as the inputs and the labels. They are the SAME, or
    REDRAWN (the same data in another order), or REPEATED (each worker gives the same samples), or it is UNKNOWN.
    `asked_workers` is taken as the loader's number of workers if that was not seen.
    """
    workers = asked_workers if batches.workers is None else batches.workers
    count = min(len(batches.checksums), len(base.checksums))
    checksums = batches.checksums[:count]  # by batch, and then by field
    base_checksums = base.checksums[:count]
    fields = list(zip(*checksums, strict=False))  # by field, and then by batch
    base_fields = list(zip(*base_checksums, strict=False))

    is_readable = bool(fields) and not any(None in field for field in fields)
    # One batch shows nothing, since it comes from the first worker whatever the others do.
    can_show_sameness = is_readable and count > 1
    if can_show_sameness and checksums == base_checksums:
        return Samples.SAME
    # Each field is checked alone, since random augmentation makes the inputs differ while the labels repeat.
    for field, base_field in zip(fields, base_fields, strict=False):
        if _repeats_across_workers(field, base_field, workers):
            return Samples.REPEATED
    # The workers get different samples from an indexed data set, and from a stream that asks which worker it is in.
    divides_data = batches.source in (BatchSource.INDEXED.value, BatchSource.SPLIT_STREAM.value)
    if workers <= 1 or divides_data:
        return Samples.REDRAWN
    return Samples.UNKNOWN  # A stream that shuffles can repeat its samples in batches that differ.


def _repeats_across_workers(field: Checksums, base_field: Checksums, workers: int) -> bool:
    """Return whether all loader workers gave the same values in one field of their batches, such as the labels.

    The workers take turns, so each run of `workers` batches has one batch from each. `base_field` holds the field's
    checksums from before the number of workers was changed.
    """
    if workers <= 1 or None in field:  # None stands for a batch that could not be read.
        return False
    was_constant = len(set(base_field)) == 1
    if was_constant or field == base_field:  # Any repeats were there before, and are not the workers' doing.
        return False
    rounds = [field[start : start + workers] for start in range(0, len(field), workers)]
    return all(len(set(checksums)) == 1 for checksums in rounds)
