"""Options that cannot go together, or not on a kind of device."""

from collections.abc import Sequence

from scaling.config.batches import split_request
from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.record.spec import DdpSpec, Tuning


def check_without_hardware(requests: Sequence[Request]) -> None:
    """What is wrong on any machine is said at once, before torch is imported to look at this one."""
    for request in requests:
        check_options(request.device, request.precision, request.ddp, request.tune)
        for gpus in request.gpus or ():
            split_request(request, gpus)


def check_options(device: str, precision: str, ddp: DdpSpec, tune: Tuning | None = None) -> None:
    if precision == "fp16" and ddp.compression == "powersgd":
        raise UsageError(
            "ddp.compression=powersgd cannot go with precision=fp16: its error feedback would keep the overflow with "
            "which the loss scale is found. Use precision=bf16 or fp32."
        )
    for key in ("cudnn_benchmark", "cuda_graphs", "padded_rnn", "bind_numa"):
        if device == "cpu" and tune and getattr(tune, key):
            raise UsageError(f"tune.{key}=true works only on GPUs. With device=cpu, leave it out.")
    if device == "cpu" and precision == "tf32":
        raise UsageError("precision=tf32 exists only on NVIDIA GPUs. With device=cpu, use precision=fp32.")
    if device == "cpu" and ddp.compression == "bf16":
        raise UsageError("ddp.compression=bf16 needs NCCL. With device=cpu, use ddp.compression=fp16.")
    if device == "cpu" and ddp.sync_batch_norm:
        raise UsageError("ddp.sync_batch_norm=true works only on GPUs. With device=cpu, leave it out.")
