"""Sizing a script: it runs as its first rank would, on fake tensors, until it has trained on its largest batch."""

import collections
import contextlib
import copy
import math
import os
import runpy
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from scaling import torch_private
from scaling.errors import UsageError, one_line
from scaling.guard import hooks
from scaling.rank.patching import wrap
from scaling.rank.precision import has_recurrent_layer
from scaling.rank.probes import kernels
from scaling.rank.sizing import host
from scaling.rank.sizing.batches import largest_batch
from scaling.rank.sizing.gpu import pretend_gpu
from scaling.rank.sizing.launchers import become_first_rank
from scaling.rank.sizing.operators import FakeTraining
from scaling.rank.sizing.peers import pretend_scripts_groups
from scaling.rank.sizing.placement import follow_placement
from scaling.rank.sizing.weights import FakeWeights
from scaling.rank.sources.script import facts, sharding
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import Step
from scaling.rank.strategies.protocol import local_optimizer, state_bytes
from scaling.record.script import ended_early
from scaling.record.secrets import reveal_secrets
from scaling.record.serial import load, save
from scaling.record.sizes import NO_DEEPSPEED, DataSeen, Size, Sizes, SizingRequest

MIN_STEPS = 2  # The optimizer's state is there only from the second step.
# A script without a DataLoader shows its batches only by training on them.
MAX_STEPS_WITHOUT_LOADER = 200
TIME_LIMIT_WITHOUT_LOADER_S = 5.0
MAX_EMPTY_READS = 50  # of loaders, in a row. A loop over epochs that have no batch may never end.
DEFAULT_GPU_BYTES = 80 << 30


def main() -> None:
    """Size the script of the request in the folder that is the first argument, and write answer.json there."""
    folder = Path(sys.argv[1])
    ScriptSizing(load(folder / "request.json", SizingRequest), folder).run()


class ScriptSizing:
    """Runs a script, follows its steps, and ends the process with an answer."""

    def __init__(self, request: SizingRequest, folder: Path) -> None:
        (self._spec,) = request.specs
        self._request = request
        self._folder = folder
        self._training = FakeTraining()
        self._observer = Observer(self._spec.model.args["batch_dim"], self._on_step)
        self._plan = self._steps()
        self._step_count = 0
        self._batch_count = 0
        self._batch_size = 0
        self._reads_since_batch = 0
        self._input_shapes: set[tuple[torch.Size, ...]] = set()
        self._batches_read: collections.Counter[DataLoader[Any]] = collections.Counter()
        self._largest_batches: dict[DataLoader[Any], Any] = {}
        self._data_seen: DataSeen | None = None  # by a look through the loaders, once their batch has been trained on
        self._bytes_before_forward: int | None = None
        self._activation_bytes = 0
        self._is_compiled = False
        self._is_past_plain_steps = False
        self._size: Size | None = None  # as of the last whole step

    def run(self) -> NoReturn:
        """Run the script until enough of it has been seen."""
        try:
            with self._stand_ins():
                self._execute()
        except UsageError as error:
            self._refuse(str(error))
        except SystemExit as stop:
            if stop.code and not self._is_past_plain_steps:
                problem = f"The script exited with {stop.code!r:.200}."
                self._answer(Sizes([], problem, is_explained_by_log=isinstance(stop.code, int)))
        except Exception as error:
            if not self._is_past_plain_steps:  # After those, a model may fail for want of its masks' true counts.
                traceback.print_exc()
                self._refuse(_failure_of(error, self._spec.model.location))
        if not self._step_count:
            self._refuse(ended_early(self._spec, steps=0))
        self._finish()

    @contextlib.contextmanager
    def _stand_ins(self) -> Iterator[None]:
        """Put all that is made up in place: the GPU, the peers, the weights and the kernels."""
        spec = self._spec
        training = self._training
        has_gpu = spec.device == "cuda"
        host.cap_memory(self._request.host_bytes, self._refuse)
        host.protect_caches(training, self._refuse)
        if has_gpu:
            pretend_gpu(training, count=spec.layout[0], memory_bytes=self._request.device_bytes or DEFAULT_GPU_BYTES)
        pretend_scripts_groups(spec.gpus)
        self._observe()
        with (
            kernels.imitating_kernels(spec.device, is_sharded=False),
            FakeWeights(training, on_device=not has_gpu).installed(),
            training.installed(),
        ):
            follow_placement(training, has_gpu=has_gpu)
            yield

    def _observe(self) -> None:
        """Hook into the script's loop, and into the calls that sizing cannot follow."""
        self._observer.install()
        self._observer.on_input = self._on_input
        wrap(torch.autograd, "backward", self._around_backward)
        wrap(DataLoader, "__iter__", self._around_iter)
        wrap(torch_private.LoaderIterator, "__next__", self._around_next)
        wrap(torch, "compile", self._leave_uncompiled)
        wrap(torch.nn.Module, "compile", self._leave_uncompiled)
        own_ranks = "The script starts ranks of its own. Make it one rank that reads RANK, as torchrun expects."
        wrap(sys.modules["torch.multiprocessing.spawn"], "start_processes", self._refusing(own_ranks))
        hooks.wrap_when_imported("deepspeed", "initialize", self._refusing(NO_DEEPSPEED))

    def _execute(self) -> None:
        """Run the script or module as `__main__`."""
        target = self._spec.model.location
        sys.argv = [target, *reveal_secrets(become_first_rank(self._spec, self._folder))]
        if target.endswith(".py"):
            sys.path[0] = str(Path(target).parent)
            runpy.run_path(target, run_name="__main__")
        else:
            runpy.run_module(target, run_name="__main__", alter_sys=True)

    def _steps(self) -> Iterator[None]:
        """Yield for as long as another step is needed. It is first called when the script has taken one."""
        self._check_first_step()
        loaders = list(self._batches_read)
        if loaders:
            yield from self._steps_to_largest_batch(loaders)
        else:
            deadline = time.monotonic() + TIME_LIMIT_WITHOUT_LOADER_S
            yield
            while self._step_count < MAX_STEPS_WITHOUT_LOADER and time.monotonic() < deadline:
                yield
        self._size = self._size_so_far()
        self._is_past_plain_steps = True
        yield from self._training.worst_case.further_steps()
        self._size = self._size_so_far()

    def _steps_to_largest_batch(self, loaders: Sequence[DataLoader[Any]]) -> Iterator[None]:
        """Have each loader give only its largest batch, and yield until the script has trained on that."""
        read_ahead = max(self._batches_read.values()) - self._batch_count
        with torch.no_grad(), self._training.placing(on_device=None):
            found = {loader: largest for loader in loaders if (largest := largest_batch(loader))}
        self._largest_batches = {loader: largest.batch for loader, largest in found.items()}
        for _ in range(1 + math.ceil(max(0, read_ahead) / self._batch_count)):
            yield
        seen = [largest.seen for largest in found.values()]
        self._data_seen = min(seen, key=lambda data: (data.covers_all_batches, not data.vary), default=None)

    def _check_first_step(self) -> None:
        """Raise UsageError if the first rank's memory on its device is not what was asked for."""
        spec = self._spec
        if spec.gpus > 1 and not dist.is_initialized():
            raise UsageError(f"The script joins no process group, so it cannot use gpus={spec.gpus}. Give gpus=1.")
        if self._training.passes_between_ranks:
            raise UsageError(
                "The script sends tensors from rank to rank, as a pipeline does, so its ranks may need different "
                "amounts of memory. Measure them with python -m scaling.run."
            )
        if self._observer.model is None:
            raise UsageError("The script trains no torch module, so its model cannot be found.")
        if not any(self._training.storages.is_on_device(weight) for weight in self._observer.model.parameters()):
            raise UsageError(
                "The script keeps its weights on the host. If it trains there, size it with device=cpu. If it offloads "
                "them, measure its memory with python -m scaling.run."
            )

    def _on_step(self, step: Step) -> None:
        """Note a step of the script, and end the process if no more are needed."""
        self._step_count += 1
        self._batch_count += len(step.batches)
        self._batch_size = max(self._batch_size, *step.batches)
        try:
            next(self._plan)
            if self._step_count >= MIN_STEPS:
                self._size = self._size_so_far()
        except StopIteration:
            self._finish()
        except UsageError as error:  # If it were raised, the script might catch it.
            self._refuse(str(error))

    def _on_input(self, tensors: Sequence[torch.Tensor]) -> None:
        self._input_shapes.add(tuple(tensor.shape for tensor in tensors))
        if self._bytes_before_forward is None:
            self._bytes_before_forward = self._training.storages.bytes_without_gathered_weights

    def _around_backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run a backward pass, and note what the forward pass has kept for it."""
        if self._bytes_before_forward is not None:
            kept_bytes = self._training.storages.bytes_without_gathered_weights - self._bytes_before_forward
            self._activation_bytes = max(self._activation_bytes, kept_bytes)
            self._bytes_before_forward = None
        return backward(*args, **kwargs)

    def _around_iter(self, iterate: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        iterator = iterate(loader)
        vars(iterator)["sized_loader"] = loader
        return iterator

    def _around_next(self, next_batch: Callable[..., Any], iterator: Any) -> Any:
        """Return a loader's next batch, or its largest once that is known. Count those read before the first step."""
        loader = vars(iterator).get("sized_loader")
        self._reads_since_batch += 1
        if self._reads_since_batch > MAX_EMPTY_READS:
            self._refuse("The script's loader gives no batch, as when a rank has fewer samples than one batch.")
        batch = next_batch(iterator)
        self._reads_since_batch = 0
        if loader in self._largest_batches:
            return copy.deepcopy(self._largest_batches[loader])
        if loader is not None and not self._step_count and torch.is_grad_enabled():
            self._batches_read[loader] = torch_private.batches_yielded(iterator)
        return batch

    def _leave_uncompiled(self, _compile: Any, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `torch.compile`, as a function and as a decorator."""
        self._is_compiled |= isinstance(model, torch.nn.Module)
        return (lambda function: function) if model is None else model

    def _size_so_far(self) -> Size:
        """Return the memory that the script has needed in its steps until now."""
        observer = self._observer
        model = observer.model
        assert model is not None
        extra_bytes = sum(_fullest_ranks_extra_bytes(optimizer) for optimizer in observer.optimizers)
        trained = sharding.trained_parameters(model, observer.strategy, observer.parameters)
        first_batches = DataSeen(self._batch_count, "batches", vary=len(self._input_shapes) > 1, is_complete=False)
        return Size(
            parameters=trained,
            total_parameters=trained + sharding.frozen_parameters(model, observer.strategy, observer.parameters),
            precision=facts.precision_of(observer, torch.device(self._spec.device)),
            state_bytes=(facts.held_state_bytes(observer) or 0) + extra_bytes,
            activation_bytes=self._activation_bytes,
            peak_bytes=self._training.storages.peak_bytes + extra_bytes,
            data=self._data_seen or first_batches,
            dependence=self._training.dependence(),
            recurrent=has_recurrent_layer(model),
            batch_size=self._batch_size or None,
            strategy=observer.strategy,
            is_compiled=self._is_compiled,
        )

    def _finish(self) -> NoReturn:
        if self._size is None:
            self._refuse(f"The script ended after one step, and sizing needs {MIN_STEPS}. Make it train longer.")
        self._answer(Sizes([self._size]))

    def _refusing(self, problem: str) -> Callable[..., NoReturn]:
        """Return a stand-in for a function, which ends the sizing with that problem."""
        return lambda *args, **kwargs: self._refuse(problem)

    def _refuse(self, problem: str) -> NoReturn:
        self._answer(Sizes([], problem))

    def _answer(self, answer: Sizes) -> NoReturn:
        """Write the answer and end the process at once. The script's clean-up might save its fake weights."""
        save(self._folder / "answer.json", answer)
        os._exit(0)


def _fullest_ranks_extra_bytes(optimizer: torch.optim.Optimizer) -> int:
    """Return how much more optimizer state than this rank the fullest has. They differ only under ZeRO."""
    local = local_optimizer(optimizer)
    if local is optimizer:
        return 0
    elements: list[int] = [
        sum(weight.numel() for group in groups for weight in group["params"] if weight.requires_grad)
        for groups in torch_private.zero_partition(optimizer)
    ]
    if not elements[0]:
        raise UsageError("The first rank has none of ZeRO's optimizer state. Give it only the weights that it trains.")
    return state_bytes(weights=(), optimizers=[local]) * (max(elements) - elements[0]) // elements[0]


def _failure_of(error: BaseException, script_path: str) -> str:
    """Describe a script's failure, with the innermost line of its own file."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script_path]
    where = f" at line {frames[-1].lineno}" if frames else ""
    cause = one_line(error).rstrip(".")
    return (
        f"The script failed{where}: {cause:.300}. If it works on a GPU, it needs real values or kernels of its own. "
        "Then measure its memory with python -m scaling.run."
    )
