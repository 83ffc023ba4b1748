"""Recording the values that a script prints, logs or sends to a tracker, for `converge.metric`."""

import contextlib
import functools
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO

from scaling.guard import hooks
from scaling.guard.hooks import Parameter

MAX_NAMES = 500  # that are kept, for the message about a metric that never came
MAX_LINE = 10_000  # characters
COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
NAME_AND_VALUE = re.compile(
    r"""
    (?<![\w/@.-])
    (?P<name>
        ((train|training|val|valid|validation|eval|dev|test|avg|average|best)[ ])?  # "val loss" is not "loss"
        [a-z][\w/@.-]*
    )
    ['"]? ([ \t]*[:=][ \t]* | [ \t]+) ['"]?
    (tensor\(\[? | np\.float\d+\()?
    (?P<value> [-+]? ( (\d{1,3}(,\d{3})+(?!\d) | \d+ | (?=\.\d)) (\.\d+)? (e[-+]?\d+)? | nan\b | inf\b ) )
    (?! \d | [.,:/]\d | %\| )  # not a part of a time, of a count such as 3/10 or of a progress bar
    """,
    re.VERBOSE | re.IGNORECASE,
)

Pairs = Iterable[tuple[Any, Any]]  # names and values


def values_in(line: str) -> Iterator[tuple[str, float]]:
    """Yield the names and values in a line of text, such as `loss: 0.5`, `loss=0.5`, `loss 0.5` or a printed dict."""
    for match in NAME_AND_VALUE.finditer(COLOUR.sub("", line)):
        yield match["name"], float(match["value"].replace(",", ""))


class Reports:
    """Keeps the last value that a script gave for one metric after each of its steps, and the other names that it used.

    Once the metric has come as a number, as through a tracker, its printed copies are passed over: they are rounded,
    and may come late.
    """

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._values: dict[int, float] = {}  # by the steps that were done
        self._comes_as_number = False
        self._last_in_bar: float | None = None
        self.names: dict[str, None] = {}  # in the order in which they came
        self.steps_done = 0

    def install(self) -> None:
        """Listen to the standard streams, the logging module, tqdm and the trackers, for the rest of the process."""
        sys.stdout = _ListeningStream(sys.stdout, self.add_line)
        sys.stderr = _ListeningStream(sys.stderr, self.add_line)
        hooks.wrap(logging.Logger, "handle", self._around_log_record)
        hooks.wrap_when_imported("tqdm.std", "tqdm.set_postfix", self._around_postfix)
        hooks.wrap_when_imported("wandb.sdk.wandb_init", "init", self._around_wandb_init)
        for module, name, pairs_of in TRACKER_CALLS:
            hooks.wrap_when_imported(module, name, functools.partial(self._around_tracker_call, pairs_of))

    def pop_values(self, before_step: float) -> list[tuple[int, float]]:
        """Return and forget the values that were given with fewer steps done than that, each with those steps."""
        steps = [step for step in list(self._values) if step < before_step]
        return [(step, self._values.pop(step)) for step in steps]

    def add_line(self, line: str, in_bar: bool = False) -> None:
        """Read a line of text. `in_bar` says that it is a progress bar's, which is drawn again and again."""
        for name, value in values_in(line[:MAX_LINE]):
            if self._is_metric(name) and not self._comes_as_number:
                self._add(value, in_bar)

    def add_numbers(self, pairs: Pairs, in_bar: bool = False) -> None:
        """Read the names and values of a call to a tracker or a progress bar."""
        for name, value in pairs:
            if isinstance(value, Mapping):
                self.add_numbers((f"{name}.{inner}", item) for inner, item in value.items())
            elif self._is_metric(str(name)):
                with contextlib.suppress(TypeError, ValueError, RuntimeError):  # It may be an image or a text.
                    self._add(float(value.item() if hasattr(value, "item") else value), in_bar)
                    self._comes_as_number = True

    def _is_metric(self, name: str) -> bool:
        """Note that the script used a name, and return whether it is the metric's."""
        if self.steps_done and len(self.names) < MAX_NAMES:
            self.names[name] = None
        return name == self._metric

    def _add(self, value: float, in_bar: bool) -> None:
        """Keep a value of the metric. Before the first step, it is likelier a setting than a result."""
        if in_bar:
            if value == self._last_in_bar:  # A bar goes on showing the last evaluation.
                return
            self._last_in_bar = value
        if self.steps_done:
            self._values[self.steps_done] = value

    def _around_log_record(self, handle: Callable[..., Any], logger: Any, record: logging.LogRecord) -> Any:
        with contextlib.suppress(TypeError, ValueError, KeyError):  # The logger tells of a wrong format itself.
            self.add_line(record.getMessage())
        return handle(logger, record)

    def _around_postfix(self, set_postfix: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.add_numbers(_items(Parameter(1, "ordered_dict").value(args, kwargs)), in_bar=True)
        keywords = [(name, value) for name, value in kwargs.items() if name not in ("ordered_dict", "refresh")]
        self.add_numbers(keywords, in_bar=True)
        return set_postfix(*args, **kwargs)

    def _around_wandb_init(self, init: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Start a run of wandb, and listen to its `log`, which a run that is switched off sets for itself."""
        run = init(*args, **kwargs)
        around = functools.partial(self._around_tracker_call, _wandb_data)
        hooks.wrap(run, "log", around)
        hooks.wrap(sys.modules["wandb"], "log", around)
        return run

    def _around_tracker_call(
        self, pairs_of: Callable[..., Pairs], call: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        self.add_numbers(pairs_of(args, kwargs))
        return call(*args, **kwargs)


class _ListeningStream:
    """Stands in for a standard stream, and passes each line on to `on_line`, with whether it is a progress bar's."""

    def __init__(self, stream: TextIO, on_line: Callable[[str, bool], None]) -> None:
        self._stream = stream
        self._on_line = on_line
        self._unfinished_line = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        *lines, rest = (self._unfinished_line + text).split("\n")
        for line in lines:
            self._on_line(line, "\r" in line)
        if "\r" in rest:  # A bar's line never ends.
            self._on_line(rest, True)
            rest = ""
        self._unfinished_line = rest[-MAX_LINE:]
        return written


def _items(mapping: Any) -> Pairs:
    return mapping.items() if isinstance(mapping, Mapping) else ()


def _wandb_data(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pairs:
    return _items(Parameter(0, "data").value(args, kwargs))


def _one_pair(name: Parameter, value: Parameter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pairs:
    return [(name.value(args, kwargs), value.value(args, kwargs))]


def _mlflow_batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pairs:
    return [(metric.key, metric.value) for metric in Parameter(2, "metrics").value(args, kwargs) or ()]


_scalar = functools.partial(_one_pair, Parameter(1, "tag"), Parameter(2, "scalar_value"))
_scalars = functools.partial(_one_pair, Parameter(1, "main_tag"), Parameter(2, "tag_scalar_dict"))
_mlflow_metric = functools.partial(_one_pair, Parameter(2, "key"), Parameter(3, "value"))
# A module, a method in it, and the function that finds the names and values among that method's arguments.
TRACKER_CALLS: list[tuple[str, str, Callable[..., Pairs]]] = [
    ("torch.utils.tensorboard.writer", "SummaryWriter.add_scalar", _scalar),
    ("torch.utils.tensorboard.writer", "SummaryWriter.add_scalars", _scalars),
    ("tensorboardX.writer", "SummaryWriter.add_scalar", _scalar),
    ("tensorboardX.writer", "SummaryWriter.add_scalars", _scalars),
    ("mlflow.tracking.client", "MlflowClient.log_metric", _mlflow_metric),
    ("mlflow.tracking.client", "MlflowClient.log_batch", _mlflow_batch),
]
