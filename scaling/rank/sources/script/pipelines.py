"""Seeing the micro-batches that a schedule of torch.distributed.pipelining runs."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from scaling import torch_private
from scaling.rank.patching import wrap

# It is given whether the micro-batch is the first of its schedule's run, and the stage's inputs or, in a later stage,
# its outputs.
OnMicroBatch = Callable[[bool, Any], None]


class Pipeline:
    """The stages that this rank runs. Each training micro-batch of the first of them goes to `on_micro_batch`."""

    def __init__(self, on_micro_batch: OnMicroBatch) -> None:
        self._on_micro_batch = on_micro_batch
        self._is_hooked = False
        self._stages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.is_running = False  # a stage's forward pass
        self.micro_batches: int | None = None  # in one run of the schedule

    @property
    def first_stage(self) -> Any:
        """Return the rank's stage with the lowest index, or None if none has run."""
        return self._stages[min(self._stages)] if self._stages else None

    @property
    def modules(self) -> list[nn.Module]:
        """Return the module of each of the rank's stages."""
        return [stage.submod for stage in self._stages.values()]

    def hook(self) -> None:
        """Hook into the stages, if the script has imported them. They are too slow to import for every script."""
        stage_class = None if self._is_hooked else torch_private.imported_stage_class()
        if stage_class:
            self._is_hooked = True
            wrap(stage_class, "forward_one_chunk", self._around_forward)

    def forget(self) -> None:
        """Forget the stages, because another training begins."""
        self._stages.clear()
        self.micro_batches = None

    def _around_forward(
        self, forward: Callable[..., Any], stage: Any, /, fwd_chunk_id: int, args: Any, *rest: Any, **options: Any
    ) -> Any:
        """Run a stage's forward pass on one micro-batch, and report that if it is for training."""
        if not (stage.has_backward and torch.is_grad_enabled()):
            return forward(stage, fwd_chunk_id, args, *rest, **options)
        self._stages[stage.stage_index] = stage
        self.is_running = True
        try:
            outputs = forward(stage, fwd_chunk_id, args, *rest, **options)
        finally:
            self.is_running = False
        if stage is self.first_stage:
            self.micro_batches = max(self.micro_batches or 0, fwd_chunk_id + 1)
            self._on_micro_batch(fwd_chunk_id == 0, (args, rest, options) if stage.is_first else outputs)
        return outputs
