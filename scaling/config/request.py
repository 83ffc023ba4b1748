"""One composed config, checked and typed. What depends on the hardware is still open."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.config.cluster import Cluster, read_cluster
from scaling.config.compose import Config, compose, storable
from scaling.config.data import DataRequest, read_data
from scaling.config.model import read_model
from scaling.config.secrets import shown_words
from scaling.errors import UsageError
from scaling.record.keys import Keys, key, show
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

MAX_RANKS, MOST_LAUNCHES = 4096, 10_000
KEPT_NAMES = ("mlflow.db", "mlartifacts")  # in output_dir, beside the studies


@dataclass(frozen=True, kw_only=True)
class Request:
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
        """What is wrong on any machine is said at once, before torch is imported to look at this one."""
        check_device(self.spec)
        for gpus in self.gpus or ():
            with_batches(self.spec.but(gpus=gpus))


def read_requests(argv: Sequence[str], command: str = "run") -> list[Request]:
    requests = [read_request(config, command_line(argv, command)) for config in compose("config", argv)]
    if any((other.cluster, other.dry_run) != (requests[0].cluster, requests[0].dry_run) for other in requests):
        raise UsageError("A sweep cannot vary cluster keys or dry_run. Run a command for each value.")
    if (launches := sum(len(one.gpus or [1]) * one.repeats for one in requests)) > MOST_LAUNCHES:
        raise UsageError(f"That is {launches:,} launches, and the limit is {MOST_LAUNCHES:,}. Lower repeats or gpus.")
    return requests


def command_line(argv: Sequence[str], command: str = "run") -> str:
    return shell_line(["python", "-m", f"scaling.{command}", *shown_words(argv)])


def read_request(config: Config, command: str = "") -> Request:
    keys = Keys({name: value for name, value in config.items() if name not in ("suite", "converge")})  # read elsewhere
    model, uses_data = read_model(keys.section("model"))
    data, mlflow = _read_data(keys.section("data"), model, uses_data), keys.section("mlflow")
    stopping = Stopping(
        auto_warmup=keys.raw("warmup") == "auto",
        auto_steps=keys.raw("steps") == "auto" and not config.get("epochs"),
        **keys.fields_of(Stopping),
    )
    timing = Timing(
        stopping=stopping,
        peak_flops_per_s=_read_peak(keys),
        measure_peak=keys.raw("peak_tflops") == "measure",
        **keys.fields_of(Timing),
    )
    training = Training(model=model, micro_batch=1, guard=_read_guard(keys), **keys.fields_of(Training))
    origin = Origin(
        config=storable(config if uses_data else {**config, "data": None}),
        command=command,
        label=_read_label(keys),
        published=_read_published(keys.section("published")) if keys.is_set("published") else None,
    )
    request = Request(
        spec=Spec(training, timing, Placement(gpus=1, **keys.fields_of(Placement)), origin),
        gpus=sorted(set(keys.each("gpus", _count))) if keys.is_set("gpus") else None,
        data=data,
        cluster=read_cluster(keys.section("cluster")),
        study_dir=keys.path("output_dir") / _study_name(keys),
        mlflow=mlflow.flag("enabled"),
        **keys.fields_of(Request),
    )
    for section in (keys, mlflow):
        section.refuse_unread()
    check_keys(request.spec)
    return request


def _read_data(keys: Keys, model: ModelSpec, uses_data: bool) -> DataRequest | None:
    if uses_data:
        return read_data(keys, model.args["time_stride"] if model.factory in SPEECH_FACTORIES else None)
    if keys.raw("name") != "synthetic":
        other_way = "" if model.is_script else ", or set model.uses_data=true to be given the clips as ctx.subset"
        raise UsageError(
            f"data={keys.raw('name')} would go unused, since model={model.name} brings its own batches. Leave it out"
            f"{other_way}."
        )
    return None


def _read_guard(keys: Keys) -> GuardSpec:
    if "guard" not in keys:  # a user's own config may be older than the group
        return GuardSpec()
    group = keys.section("guard")
    writable = group.each("writable", Keys.path) if group.raw("writable") not in (None, []) else []
    guard = GuardSpec([str(path) for path in writable], group.flag("uploads"))
    group.refuse_unread()
    return guard


def _read_label(keys: Keys) -> str | None:
    if "label" not in keys or not keys.is_set("label"):  # a user's own config may be older than the key
        return None
    return show(value) if isinstance(value := keys.raw("label"), bool | float) else keys.text("label").strip()


def _read_peak(keys: Keys) -> float | None:
    if keys.raw("peak_tflops") in ("auto", "measure"):
        return None
    return 1e12 * keys.number("peak_tflops", 0.0001, 1e6, also=", auto or measure")


def _count(keys: Keys, key: str) -> int:
    return keys.whole(key, most=MAX_RANKS, also=", or a list of them such as [1,2,4]")


def _study_name(keys: Keys) -> str:
    name = keys.text("study")
    if "/" in name or "\\" in name or name.startswith(".") or name in KEPT_NAMES or len(name.encode()) > 200:
        keys.refuse("study", "it must be a plain folder name, such as a100-run2. Choose its place with output_dir.")
    return name


def _read_published(keys: Keys) -> PublishedCurve:
    gpus, seconds = keys.each("gpus", _count), keys.each("seconds", lambda keys, key: keys.number(key, 1e-9))
    if not len(gpus) == len(set(gpus)) == len(seconds):
        keys.refuse("gpus", "it must hold a different count for each of published.seconds.")
    published = PublishedCurve(keys.text("label"), keys.text("source"), gpus, seconds)
    keys.refuse_unread()
    return published
