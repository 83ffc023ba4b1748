"""The keys that say `auto`, settled on the nodes that will run a launch, since a login node has no GPU."""

from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.record.machine import Gpu, least_capable
from scaling.record.requested import AutoKey
from scaling.record.rules import check_device
from scaling.record.spec import DS2_FACTORY, Spec, auto_precision, count_of

MAX_AUTO_THREADS = 4  # per GPU, of compute threads and of loader workers each


def settle(draft: Spec, place: Place, earlier: Sequence[Spec]) -> Spec:
    """Return a planned launch with its precision, threads and loader workers chosen, where they say `auto`.

    They are chosen for the machines of `place`, and to match the `earlier` specs that the study already holds. Raise
    UsageError if those machines cannot run the launch.
    """
    if draft.origin.software is None:  # It was planned without a look into the ranks' Python.
        draft = draft.but(software=place.machines[0].software)
    cores_per_rank = 1
    oldest_gpu = None
    if draft.device == "cuda":
        _require_enough_gpus(draft, place)
        cores_per_rank = _cores_per_gpu(place)
        oldest_gpu = least_capable([gpu for machine in place.machines for gpu in machine.gpus])
    if draft.training.precision == "auto":
        draft = draft.but(precision=_choose_precision(draft, oldest_gpu))
    check_device(draft, oldest_gpu)
    _check_torch_can_shard(draft)
    loader_workers = _resolve_count(draft, "loader_workers", cores_per_rank - 1, earlier)  # One core is the rank's.
    return draft.but(
        loader_workers=loader_workers,
        threads=_resolve_count(draft, "threads", cores_per_rank - loader_workers, earlier),
        slurm_job_id=place.allocation.job_id if place.allocation else None,
        exclusive=place.exclusive,
    )


def _require_enough_gpus(draft: Spec, place: Place) -> None:
    """Raise UsageError unless each node has a GPU for each of the ranks that a launch puts on it."""
    require_cuda(f"gpus={draft.gpus}", place)
    slots = place.slots("cuda", threads=1)
    if any(ranks > room for ranks, room in zip(draft.layout, slots, strict=False)):
        raise UsageError(too_many_message(draft.gpus, slots, "cuda", place))


def _cores_per_gpu(place: Place) -> int:
    """Return the cores that every GPU can count on when the nodes are full.

    It does not depend on a launch's count of GPUs, so that each rank has the same cores at every count.
    """
    min_cores = min(place.cores(machine) for machine in place.machines)
    return min_cores // max(place.slots("cuda", threads=1))


def _choose_precision(draft: Spec, gpu: Gpu | None) -> str:
    """Return what `precision=auto` stands for on that GPU, or on CPUs if it is None."""
    # Only the built-in ds2 is known here to have an RNN. The ranks look into any other model, and choose again.
    has_rnn = draft.model.factory == DS2_FACTORY
    precisions = gpu.precisions if gpu else []
    return auto_precision(precisions, has_rnn=has_rnn, compression=draft.training.ddp.compression)


def _check_torch_can_shard(draft: Spec) -> None:
    """Raise UsageError if a launch shards its weights over CPU ranks under torch 2.6, which cannot do that."""
    torch_version = (draft.origin.software or {}).get("torch", "")
    shards_on_cpu = draft.training.traits.shards_weights and draft.device == "cpu"
    if shards_on_cpu and torch_version.startswith("2.6."):
        raise UsageError(f"strategy={draft.training.strategy} on CPU ranks needs a torch later than {torch_version}.")


def _resolve_count(draft: Spec, key: AutoKey, spare_cores: int, earlier: Sequence[Spec]) -> int:
    """Return a planned launch's number of "threads" or of "loader_workers", whichever `key` names.

    A number that the user gave is kept. `auto` takes the value that it first took among the study's `earlier` specs, so
    that a later count joins the same curve. Otherwise it takes the spare cores, up to a limit.
    """
    if not draft.requested.is_auto(key):
        return int(getattr(draft.training, key))
    for spec in earlier:
        if spec.device == draft.device and spec.requested.is_auto(key):
            return int(getattr(spec.training, key))
    return max(1, min(spare_cores, MAX_AUTO_THREADS))


def require_cuda(asked: str, place: Place) -> None:
    """Raise UsageError if any machine has no CUDA device. `asked` is the override that needs one."""
    for machine in place.machines:
        if machine.gpus:
            continue
        if place.allocation:
            cause = f"{asked}, but job {place.allocation.job_id} found no CUDA device on {machine.name}."
            way_out = f"Ask {place.allocation.scheduler_title} for GPUs"
        else:
            cause = f"{asked}, but this machine has no CUDA device."
            way_out = "Run it on a node with GPUs, submit it with cluster=slurm"
        advice = machine.cuda_problem or f"{way_out}, or try it on processes with device=cpu."
        raise UsageError(f"{cause} {advice}")


def too_many_message(gpus: int, slots: list[int], device: str, place: Place) -> str:
    """Return the message that `gpus` ranks are too many for nodes that have room for `slots` each."""
    room = count_of(sum(slots), device)
    if place.allocation:
        return (
            f"gpus={gpus}, but job {place.allocation.job_id} has room for {room} on its {len(slots)} node(s). "
            f"Use gpus={sum(slots)}, ask for more nodes, or submit with cluster=slurm."
        )
    return (
        f"gpus={gpus}, but this machine has {room}. Use gpus={sum(slots)}, submit with cluster=slurm, or try it on "
        "processes with device=cpu."
    )
