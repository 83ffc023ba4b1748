"""Where a command's launches go: to the machines at hand, or into a scheduler's queue."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.request import Request
from scaling.console import say, warn
from scaling.errors import UsageError
from scaling.execution import here
from scaling.execution.place import Place
from scaling.execution.schedulers import registry
from scaling.execution.schedulers.protocol import Allocation, Queue
from scaling.record.machine import Machine, ProbeRequest


@dataclass(frozen=True)
class Destination:
    """The machines at hand, and the queue to submit to if the launches do not run on them."""

    place: Place
    queue: Queue | None


def choose_destination(requests: Sequence[Request], subject: str) -> Destination:
    """Probe the machines at hand, and decide whether the requests run on them or are submitted.

    Under cluster=auto, they are submitted if they ask for GPUs on a login node that has none. `subject` is what the
    message then calls the work, such as "study".
    """
    first = requests[0]
    is_auto = first.cluster.name == "auto"
    allocation = registry.current_allocation() if is_auto else None
    is_on_login_node = is_auto and not allocation and asks_for_gpus(requests) and registry.installed_queue()
    may_submit = bool(is_on_login_node or registry.named_queue(first.cluster.name))
    if may_submit and first.cluster.runtime.is_foreign:
        place = _probe_before_submitting(requests)
    else:
        place = _probe(requests, allocation)

    machine = place.machines[0]
    may_be_login_node = not allocation and not machine.gpus
    if is_auto and may_be_login_node and asks_for_gpus(requests):
        queue = registry.installed_queue()
        if queue:
            reason = f"{no_gpu_found(machine)}This machine has {queue.submit_program}"
            say(f"{reason}, so the {subject} goes to {queue.title}.")
        return Destination(place, queue)
    return Destination(place, registry.named_queue(first.cluster.name))


def _probe(requests: Sequence[Request], allocation: Allocation | None) -> Place:
    """Probe the machines at hand in the ranks' own environment, and check the requests' models there."""
    first = requests[0]
    models = [request.spec.model for request in requests]
    probe_request = ProbeRequest(models, [], first.spec.training.guard, first.cluster.runtime)
    return here.find_place(probe_request, first.spec.timing.startup_timeout_s, allocation, first.study_dir.parent)


def _probe_before_submitting(requests: Sequence[Request]) -> Place:
    """Probe what may be a login node, in the ranks' own environment if that can be had outside a job.

    The software is left unknown unless it is surely the job's. Raise UsageError if that environment fails and the
    launches would run here after all, on this machine's own GPUs.
    """
    first = requests[0]
    try:
        place = _probe(requests, allocation=None)
        if not first.cluster.site.setup:  # Those lines may load another Python, or set NCCL's variables.
            return place
    except UsageError as error:
        place = here.find_place(ProbeRequest([], []), first.spec.timing.startup_timeout_s, None, first.study_dir.parent)
        if place.machines[0].gpus and first.cluster.name == "auto":
            raise
        if not first.cluster.runtime.srun_flags:  # Those are never expected to work here.
            warn(f"On this login node: {error} The job will try again.")
    return Place([dataclasses.replace(place.machines[0], software=None)])


def asks_for_gpus(requests: Sequence[Request]) -> bool:
    """Return whether any request says device=cuda, or gives a count of GPUs under device=auto."""
    return any(
        request.spec.device == "cuda" or (request.spec.device == "auto" and request.gpus) for request in requests
    )


def no_gpu_found(machine: Machine) -> str:
    """Return the start of a message that there is no GPU, with the reason where a driver is there."""
    if machine.cuda_problem:
        return f"Found no GPU. {machine.cuda_problem}\n"
    return "Found no GPU. "
