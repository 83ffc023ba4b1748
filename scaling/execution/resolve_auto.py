"""The keys that say `auto`, settled on the nodes that will run a launch, since a login node has no GPU."""

from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.record.requested import AutoKey
from scaling.record.rules import check_device
from scaling.record.spec import SPEECH_FACTORIES, Spec, auto_precision, count_of

MAX_AUTO_THREADS = 4  # per GPU, of compute threads and of loader workers each


def settle(draft: Spec, place: Place, earlier: Sequence[Spec]) -> Spec:
    """Return a draft with its precision, threads and loader workers chosen for this place, where they say `auto`.

    Raise UsageError if the place cannot run it. `earlier` are the specs that the study already holds.
    """
    spare_cores = 1
    capability = 0  # of the oldest GPU
    gpu_name = ""
    if draft.device == "cuda":
        require_cuda(f"gpus={draft.gpus}", place)
        slots = place.slots("cuda", 1)
        if any(ranks > room for ranks, room in zip(draft.layout, slots, strict=False)):
            raise UsageError(too_many_message(draft.gpus, slots, "cuda", place))
        # From the node and never from the count, so that each rank has the same at every size.
        spare_cores = min(map(place.cores, place.machines)) // max(slots)
        gpus = [gpu for machine in place.machines for gpu in machine.gpus]
        capability, gpu_name = min((gpu.capability, gpu.name) for gpu in gpus)
    if draft.training.precision == "auto":
        has_rnn = draft.model.factory == SPEECH_FACTORIES[0]  # of any other model only its ranks can tell, and do
        compression = draft.training.ddp.compression
        draft = draft.but(precision=auto_precision(capability, has_rnn=has_rnn, compression=compression))
    check_device(draft, capability, gpu_name)
    torch = (draft.origin.software or {}).get("torch", "")
    if draft.training.traits.shards_weights and draft.device == "cpu" and torch.startswith("2.6."):
        raise UsageError(f"strategy={draft.training.strategy} on CPU ranks needs a torch later than {torch}.")
    loader_workers = _resolve_count(draft, "loader_workers", spare_cores - 1, earlier)
    return draft.but(
        loader_workers=loader_workers,
        threads=_resolve_count(draft, "threads", spare_cores - loader_workers, earlier),
        slurm_job_id=place.allocation.job_id if place.allocation else None,
        exclusive=place.exclusive,
    )


def _resolve_count(draft: Spec, key: AutoKey, spare_cores: int, earlier: Sequence[Spec]) -> int:
    """Return the number of threads or loader workers, as `key` says, for a draft.

    `auto` keeps the value that it first took in the study, so that a later count joins the same curve.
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
    """Return the message for a count of ranks that the nodes have no room for."""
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
