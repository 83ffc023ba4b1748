"""Settling what depends on the machine, and refusing what it cannot do."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.launchers.machine import Machine
from scaling.study.spec import Spec, count_of

MOST_CPU_RANKS_UNASKED = 16
MOST_THREADS_UNASKED = 4  # per GPU, of compute threads and of loader workers each


@dataclass(frozen=True)
class Settled:
    counts: list[int]
    device: str
    precision: str
    threads: int
    loader_workers: int


def settle(request: Request, machine: Machine, earlier: Sequence[Spec]) -> Settled:
    device = _device(request, machine)
    _check_ddp(request, device, machine)
    # From the machine and never from the count, so that each rank has the same at every size.
    spare_cores = machine.cores // len(machine.gpus) if device == "cuda" else 1
    loader_workers = _pinned("loader_workers", request.loader_workers, spare_cores - 1, device, earlier)
    threads = _pinned("threads", request.threads, spare_cores - loader_workers, device, earlier)
    room = len(machine.gpus) if device == "cuda" else min(max(1, machine.cores // threads), MOST_CPU_RANKS_UNASKED)
    counts = request.gpus or [2**power for power in range(room.bit_length())]
    return Settled(counts, device, _precision(request, device, machine), threads, loader_workers)


def _device(request: Request, machine: Machine) -> str:
    here, most = len(machine.gpus), max(request.gpus or [1])
    if request.device == "cpu" or (request.device == "auto" and not here and request.gpus is None):
        return "cpu"
    if most <= here:
        return "cuda"
    asked = f"gpus={most}" if request.gpus else "device=cuda"
    if not here:
        cause = f"{asked}, but this machine has no CUDA device. {machine.cuda_problem or ''}".strip()
        raise UsageError(f"{cause} Run it on a node with GPUs, or try it on processes with device=cpu.")
    raise UsageError(
        f"{asked}, but this machine has {count_of(here, 'cuda')}. Use gpus={here}, run it on a larger node, or try it "
        "on processes with device=cpu."
    )


def _pinned(key: str, asked: int | None, spare_cores: int, device: str, earlier: Sequence[Spec]) -> int:
    """`auto` keeps the value that it first took in the study, so that a later count joins the same curve."""
    if asked is not None:
        return asked
    for spec in earlier:
        if spec.device == device and spec.config.get(key) == "auto":
            return int(getattr(spec, key))
    return max(1, min(spare_cores, MOST_THREADS_UNASKED))


def _precision(request: Request, device: str, machine: Machine) -> str:
    if device == "cpu":
        if request.precision == "tf32":
            raise UsageError("precision=tf32 exists only on NVIDIA GPUs. With device=cpu, use precision=fp32.")
        return "fp32" if request.precision == "auto" else request.precision
    oldest = min(machine.gpus, key=lambda gpu: gpu.capability)
    if request.precision == "auto":
        return "bf16" if oldest.capability >= 8 else "fp16" if oldest.capability == 7 else "fp32"
    if request.precision in ("tf32", "bf16") and oldest.capability < 8:
        raise UsageError(f"precision={request.precision} needs Ampere or later, not {oldest.name}. Use fp16 or fp32.")
    return request.precision


def _check_ddp(request: Request, device: str, machine: Machine) -> None:
    if request.ddp.compression == "bf16" and (device == "cpu" or min(gpu.capability for gpu in machine.gpus) < 8):
        raise UsageError("ddp.compression=bf16 needs NCCL on Ampere or later. Use ddp.compression=fp16.")
    if request.ddp.sync_batch_norm and device == "cpu":
        raise UsageError("ddp.sync_batch_norm=true works only on GPUs. With device=cpu, leave it out.")
