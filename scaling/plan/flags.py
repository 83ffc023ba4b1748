"""The flags of `plan`, each declared once.

`PlanFlags` is the source of the command line's parser, of the keywords of `api.plan`, and of `request.json`. To add a
flag, add a field to it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from scaling.analysis.forecast.options import Needs, Pause
from scaling.config import amounts
from scaling.config.flags import Amount, at_most_one, one_of, read_flag
from scaling.errors import UsageError
from scaling.interface.arguments import SOURCE
from scaling.plan.overheads import read_pauses, read_startup
from scaling.record.spec import COMPRESSIONS

Given = TypeVar("Given")
Value = TypeVar("Value")
PathName = str | PathLike[str]

# The headings of --help.
WORK = "the work (one of them)"
OVERHEADS = "time outside the steps"
REQUEST = "the request, in node-hours"
LIMITS = "limits"
WHAT_IF = "what if (for a study)"


@dataclass(eq=False)
class Flag(Generic[Given, Value]):
    """A field of `PlanFlags`. It is assigned what the user gave (`Given`), and reads back as what that means (`Value`).

    This is a descriptor, so mypy checks the constructor's keyword against `Given`, and each use against `Value`.
    """

    read: Callable[[Any], Value | None]  # It gets the flag's text, or the list of texts if the flag is `repeated`.
    group: str | None = None
    metavar: str | None = None
    help: str | None = None
    choices: Sequence[str] | None = None
    repeated: bool = False
    as_text: Callable[[Any], Any] | None = None  # From what was given to what `read` gets, where `str` will not do.
    stored: bool = True  # Whether it goes into request.json.
    is_table_flag: bool = False  # The parser has it already, among the flags for tables that commands share.

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, flags: "PlanFlags", given: Given | None) -> None:
        """Parse what the user gave for this flag, and store both its text and its value on the instance `flags`.

        Raise UsageError if it cannot be parsed. The text is kept so that the flag can be saved in request.json.
        """
        text = self._text_of(given)
        # A repeatable flag's parser takes the whole list of texts, which is empty if the flag was not given.
        value = self.read(text or []) if self.repeated else read_flag(self.name, text, self.read)
        # Write to the instance's dict directly, since `setattr` would call this method again.
        vars(flags)[self.name] = _Reading(text, value)

    def __get__(self, flags: "PlanFlags | None", owner: type) -> Value | None:
        """Return the flag's value, or None if it was not given."""
        if flags is None:  # `dataclass` is asking the class for the field's default.
            return None
        reading: _Reading[Value] = vars(flags)[self.name]
        return reading.value

    def _text_of(self, given: Given | None) -> Any:
        """Return what was given as text, or as a list of texts if the flag is repeated.

        Return None if nothing was given. `as_text` is the flag's own conversion, where plain `str` will not do.
        """
        if self.as_text:
            return self.as_text(given) if given else None
        return read_flag(self.name, given, str)


@dataclass(frozen=True)
class _Reading(Generic[Value]):
    """A flag's text as it was given, and the value that was parsed from it."""

    text: str | list[str] | None
    value: Value | None


def _texts(given: str | Iterable[str]) -> list[str]:
    """Return one text or several as a list."""
    return [given] if isinstance(given, str) else [str(text) for text in given]


def _absolute_paths(given: PathName | Sequence[PathName]) -> list[str]:
    """Return one path or several as absolute paths, each once, so that a stored request works from any folder."""
    from scaling.interface.sources import distinct  # Imported late, so that --help does not wait for it.

    return [str(path.absolute()) for path in distinct([given])]


def _absolute_path(given: PathName) -> str:
    return str(Path(_path_text(given)).absolute())


def _path_text(given: PathName) -> str:
    """Return a path as text. Raise UsageError for anything that is no path."""
    from scaling.interface.sources import path_of  # Imported late, so that --help does not wait for it.

    return str(path_of(given))


def _paths(texts: Sequence[str]) -> list[Path]:
    return [Path(text) for text in texts]


@dataclass(kw_only=True)
class PlanFlags:
    """The flags of one plan, in the order of --help. Making it raises UsageError for a flag that cannot be read."""

    gpus: Flag[Iterable[int] | int | str, list[int]] = Flag(
        amounts.read_counts, metavar="16,32", help="default: doublings, up to four times the largest measured"
    )
    curve: Flag[str | int, str] = Flag(
        str, metavar="TEXT", help="a label, part of one, or a number (default: the best of the variants)"
    )
    convergence: Flag[PathName, Path] = Flag(
        Path,
        metavar=SOURCE,
        help="plan by time to the target, from a study of scaling.converge or a table of training runs",
        as_text=_absolute_path,
    )

    tokens: Flag[Amount, float] = Flag(amounts.read_amount, WORK, "300B")
    samples: Flag[Amount, float] = Flag(amounts.read_amount, WORK, "N")
    audio_hours: Flag[Amount, float] = Flag(amounts.read_positive, WORK, "N")
    audio_s_per_sample: Flag[Amount, float] = Flag(
        amounts.read_positive, WORK, "SECONDS", "with --audio-hours: the mean length of a clip, without padding"
    )
    epochs: Flag[Amount, float] = Flag(
        amounts.read_positive, WORK, "N", "of the whole corpus or data set; for a table, times its seconds"
    )

    startup: Flag[str, float] = Flag(read_startup, OVERHEADS, "4min", "of one run (default: as measured)")
    pause: Flag[str | Sequence[str], list[Pause]] = Flag(
        read_pauses,
        OVERHEADS,
        "90s/2000",
        "a checkpoint or an evaluation that was not measured, every so many steps; may be repeated, or none",
        repeated=True,
        as_text=_texts,
    )

    runs: Flag[Amount, int] = Flag(amounts.read_whole, REQUEST, "N", "of that work (default: 1)")
    margin: Flag[Amount, float] = Flag(amounts.read_margin, REQUEST, "10%", "on top of all runs (default: none)")
    out: Flag[PathName, str] = Flag(
        str,
        REQUEST,
        "DIR",
        "for the report (default: the study's folder, or outputs/NAME-summary)",
        as_text=_path_text,
        stored=False,
    )

    only_gpus: Flag[Iterable[int] | int | str, list[int]] = Flag(
        amounts.read_counts, LIMITS, "16", "ask for this count, or for the best of several"
    )
    min_efficiency: Flag[Amount, float] = Flag(
        amounts.read_share, LIMITS, "0.8", "default: 0.75, unless another limit is given"
    )
    deadline: Flag[str, float] = Flag(amounts.read_duration, LIMITS, "12h")
    budget: Flag[Amount, float] = Flag(amounts.read_positive, LIMITS, "MONEY")
    gpu_hours: Flag[Amount, float] = Flag(amounts.read_positive, LIMITS, "N", "a budget in GPU-hours")
    price: Flag[Amount, float] = Flag(amounts.read_positive, LIMITS, "MONEY", "of one GPU-hour")

    bandwidth: Flag[str, float] = Flag(
        amounts.read_bandwidth, WHAT_IF, "100Gbit", "between nodes; if no count spans two, within"
    )
    link: Flag[PathName | Sequence[PathName], list[Path]] = Flag(
        _paths,
        WHAT_IF,
        "FILE or STUDY_DIR",
        "take the links from an nccl-tests log, or from a study such as model=link; may be repeated",
        repeated=True,
        as_text=_absolute_paths,
    )
    local_bandwidth: Flag[str, float] = Flag(amounts.read_bandwidth, WHAT_IF, "200GB/s", "within a node")
    batch_size: Flag[Amount, int] = Flag(amounts.read_whole, WHAT_IF, "N", "also for a table with several batch sizes")
    compression: Flag[str, str] = Flag(one_of(COMPRESSIONS), WHAT_IF, choices=COMPRESSIONS)
    gpus_per_node: Flag[Amount, int] = Flag(amounts.read_whole, is_table_flag=True)

    def __post_init__(self) -> None:
        """Raise UsageError if flags that exclude each other were given together."""
        at_most_one(tokens=self.tokens, samples=self.samples, audio_hours=self.audio_hours, epochs=self.epochs)
        at_most_one(gpus=self.gpus, only_gpus=self.only_gpus)
        at_most_one(bandwidth=self.bandwidth, link=self.link or None)
        if self.audio_s_per_sample and not self.audio_hours:
            raise UsageError("--audio-s-per-sample only converts --audio-hours. Add that, or leave it out.")

    def needs(self) -> Needs:
        """Return the work and the limits that the flags state."""
        return Needs(
            samples=self.samples,
            audio_hours=self.audio_hours,
            epochs=self.epochs,
            tokens=self.tokens,
            startup_s=self.startup,
            pauses=self.pause,
            runs=self.runs,
            margin=self.margin,
            only_gpus=self.only_gpus,
            min_efficiency=self.min_efficiency,
            deadline_s=self.deadline,
            budget=self.budget,
            max_gpu_hours=self.gpu_hours,
            price=self.price,
        )

    def as_stored(self) -> dict[str, Any]:
        """Return the contents of request.json: the text of each flag that was given, by its keyword."""
        texts = {name: vars(self)[name].text for name, flag in FLAGS.items() if flag.stored}
        return {name: text for name, text in texts.items() if text}


FLAGS: dict[str, Flag[Any, Any]] = {name: flag for name, flag in vars(PlanFlags).items() if isinstance(flag, Flag)}


def read_flags(given: Mapping[str, Any]) -> PlanFlags:
    """Return the `PlanFlags` for a mapping from keywords to values, ignoring any key that is not a flag of `plan`."""
    return PlanFlags(**{name: value for name, value in given.items() if name in FLAGS})
