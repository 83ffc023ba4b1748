"""One composed config, checked and typed. What depends on the hardware is still open."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.config.cluster import Cluster, read_cluster
from scaling.config.compose import Config, compose, storable
from scaling.config.data import DataRequest, read_data
from scaling.config.model import read_model
from scaling.config.runtime import check_launcher
from scaling.config.secrets import shown_words
from scaling.errors import UsageError
from scaling.paths import is_study_name
from scaling.record.keys import Keys, as_typed_value, key
from scaling.record.quoting import shell_line
from scaling.record.rules import check_device, check_keys, with_batches
from scaling.record.spec import (
    SPEECH_FACTORIES,
    GuardSpec,
    ModelSpec,
    Origin,
    Placement,
    PublishedCurve,
    Spec,
    Stopping,
    Timing,
    Training,
)

MAX_RANKS = 4096
MAX_LAUNCHES = 10_000
GROUPS_OF_COMMANDS = ("suite", "converge")  # which the suites and `scaling.converge` check themselves


@dataclass(frozen=True, kw_only=True)
class Request:
    """The launches that one config asks for."""

    spec: Spec  # for one rank, and without its data
    gpus: list[int] | None
    data: DataRequest | None  # None where the model brings its own
    cluster: Cluster
    study_dir: Path
    mlflow: bool
    repeats: int = key(most=1000)
    resume: bool = key()
    dry_run: bool = key()

    def check(self) -> None:
        """Raise UsageError for what would be wrong on any machine. This is quick, since it probes no hardware."""
        check_device(self.spec)
        for gpus in self.gpus or ():
            with_batches(self.spec.but(gpus=gpus))  # It raises if the batch cannot be split at this count.


def read_requests(argv: Sequence[str], command: str = "run") -> list[Request]:
    """Return a checked request for each config that a command's arguments compose. A sweep has several."""
    configs = compose("config", argv)
    line = command_line(argv, command)  # Only now are all the secrets known that it must hide.
    requests = [read_request(config, line, only_sizes=command == "fit") for config in configs]
    for request in requests[1:]:
        if request.cluster != requests[0].cluster or request.dry_run != requests[0].dry_run:
            raise UsageError("A sweep cannot vary cluster keys or dry_run. Run a command for each value.")
    launches = sum(len(request.gpus or [1]) * request.repeats for request in requests)
    if launches > MAX_LAUNCHES:
        raise UsageError(f"That is {launches:,} launches, and the limit is {MAX_LAUNCHES:,}. Lower repeats or gpus.")
    return requests


def command_line(argv: Sequence[str], command: str = "run") -> str:
    """Return the line that runs this command with these arguments in a shell, with its secrets starred out."""
    return shell_line(["python", "-m", f"scaling.{command}", *shown_words(argv)])


def read_request(config: Config, command: str = "", *, only_sizes: bool = False) -> Request:
    """Check a composed config, and return it as a request. `command` is the line that the user typed."""
    keys = Keys({name: value for name, value in config.items() if name not in GROUPS_OF_COMMANDS})
    model, uses_data = read_model(keys.section("model"))
    data = _read_data(keys.section("data"), model, uses_data)
    mlflow_keys = keys.section("mlflow")
    timing = _read_timing(keys)
    # `micro_batch` and `gpus` are 1 for now. They are set for each launch, once its count is known.
    training = Training(model=model, micro_batch=1, guard=_read_guard(keys), **keys.fields_of(Training))
    origin = Origin(
        config=storable(config if uses_data else {**config, "data": None}),
        command=command,
        label=_read_label(keys),
        published=_read_published(keys.section("published")) if keys.is_set("published") else None,
    )
    cluster = read_cluster(keys.section("cluster"))
    check_launcher(cluster.runtime, model)
    placement = Placement(gpus=1, runtime=cluster.runtime, **keys.fields_of(Placement))
    request = Request(
        spec=Spec(training, timing, placement, origin),
        gpus=sorted(set(keys.each("gpus", _read_count))) if keys.is_set("gpus") else None,
        data=data,
        cluster=cluster,
        study_dir=keys.path("output_dir") / _read_study_name(keys),
        mlflow=mlflow_keys.flag("enabled"),
        **keys.fields_of(Request),
    )
    keys.refuse_unread()
    mlflow_keys.refuse_unread()
    check_keys(request.spec, only_sizes=only_sizes)
    return request


def _read_timing(keys: Keys) -> Timing:
    """Return the keys that say how a launch is timed."""
    has_epochs = "epochs" in keys and bool(keys.raw("epochs"))
    stopping = Stopping(
        auto_warmup=keys.raw("warmup") == "auto",
        auto_steps=keys.raw("steps") == "auto" and not has_epochs,
        **keys.fields_of(Stopping),
    )
    return Timing(
        stopping=stopping,
        peak_flops_per_s=_read_peak(keys),
        measure_peak=keys.raw("peak_tflops") == "measure",
        **keys.fields_of(Timing),
    )


def _read_data(keys: Keys, model: ModelSpec, uses_data: bool) -> DataRequest | None:
    """Return the checked `data` group, or None if the model brings its own batches.

    In that case, raise UsageError if the user has named a corpus, since it would go unused.
    """
    if uses_data:
        time_stride = model.args["time_stride"] if model.factory in SPEECH_FACTORIES else None
        return read_data(keys, time_stride)
    name = keys.raw("name")
    if name == "synthetic":  # the default, which the user need not have chosen
        return None
    way_out = "Leave it out"
    if model.kind.can_be_given_clips:
        way_out += ", or set model.uses_data=true to be given the clips as ctx.subset"
    raise UsageError(f"data={name} would go unused, since model={model.name} brings its own batches. {way_out}.")


def _read_guard(keys: Keys) -> GuardSpec:
    """Return the `guard` group: what the user lets a launch of their own code change."""
    if "guard" not in keys:  # a user's own config may be older than the group
        return GuardSpec()
    group = keys.section("guard")
    writable = group.each("writable", Keys.path) if group.raw("writable") not in (None, []) else []
    guard = GuardSpec([str(path) for path in writable], group.flag("uploads"))
    group.refuse_unread()
    return guard


def _read_label(keys: Keys) -> str | None:
    """Return the user's name for the curve as text, even if YAML has read it as a number or as true or false."""
    if "label" not in keys or not keys.is_set("label"):  # a user's own config may be older than the key
        return None
    value = keys.raw("label")
    if isinstance(value, bool | float):
        return as_typed_value(value)
    return keys.text("label").strip()


def _read_peak(keys: Keys) -> float | None:
    """Return a device's peak in FLOPs a second, if the user stated one with `peak_tflops`."""
    if keys.raw("peak_tflops") in ("auto", "measure"):
        return None
    return 1e12 * keys.number("peak_tflops", 0.0001, 1e6, also=", auto or measure")


def _read_count(keys: Keys, key: str) -> int:
    """Return a key's value, which must be a count of GPUs."""
    return keys.whole(key, most=MAX_RANKS, also=", or a list of them such as [1,2,4]")


def _read_study_name(keys: Keys) -> str:
    """Return the key `study`, which must be fit to name a folder in `output_dir`."""
    name = keys.text("study")
    if not is_study_name(name):
        keys.refuse("study", "it must be a plain folder name, such as a100-run2. Choose its place with output_dir.")
    return name


def _read_published(keys: Keys) -> PublishedCurve:
    """Return the `published` group: somebody else's times by count, to be drawn beside ours."""
    gpus = keys.each("gpus", _read_count)
    seconds = keys.each("seconds", functools.partial(Keys.number, least=1e-9))
    if len(set(gpus)) != len(gpus) or len(gpus) != len(seconds):
        keys.refuse("gpus", "it must hold a different count for each of published.seconds.")
    published = PublishedCurve(keys.text("label"), keys.text("source"), gpus, seconds)
    keys.refuse_unread()
    return published
