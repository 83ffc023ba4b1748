"""What each rank of a launch does before any of the user's code runs, be that a factory or a script."""

import os

import torch

from scaling.rank.command_line import watch_parsers
from scaling.rank.first_batches import RECORDER
from scaling.rank.probes import numa
from scaling.rank.probes.environment import gpu_pci_address
from scaling.record.spec import Spec


def prepare_rank(spec: Spec) -> None:
    """Bind this process to its GPU's cores, and begin to record its flags and batches, where the spec calls for it."""
    if spec.model.kind.runs_as_command:
        watch_parsers()
    if spec.training.tune.bind_numa:
        numa.bind(gpu_pci_address(local_gpu()))
    trial = spec.origin.trial
    is_trial_of_tune_search = trial is not None and not trial.proves  # rather than its final proof
    if is_trial_of_tune_search:
        RECORDER.start()  # Its checksums show whether a setting changes the batches.


def local_gpu() -> torch.device:
    """Return the GPU that belongs to this rank."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
