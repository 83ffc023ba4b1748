"""One composed config, checked and typed. What depends on the hardware is still open."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.config.cluster import Cluster, read_cluster
from scaling.config.compose import Config, compose
from scaling.config.data import DataRequest, read_data
from scaling.config.keys import Keys
from scaling.config.script import check_script_keys, read_script
from scaling.errors import UsageError
from scaling.record.spec import (
    FIXED_STEPS,
    POWERSGD_PLAIN_STEPS,
    SPEECH_FACTORIES,
    DdpSpec,
    ModelSpec,
    PublishedCurve,
    Stopping,
    Tuning,
)
from scaling.suites.keys import SuiteRequest, read_suite

MAX_RANKS = 4096
LARGEST_BATCH = 65_536  # that batch_size=max tries
FEWEST_AUTO_STEPS = 10  # and all that are timed first when no warm-up step shows how long one takes
BUILT_IN_SIZES = {  # the least and the most of each
    **{"conv_channels": (1, 4096), "time_stride": (1, 16), "hidden_size": (1, 65_536), "rnn_layers": (1, 256)},
    **{"image_size": (6, 1024), "images": (1, 10**9), "vocabulary": (1, 10**9), "alphabet": (2, 100_000)},
}
KEPT_NAMES = ("mlflow.db", "mlartifacts")  # in output_dir, beside the studies


@dataclass(frozen=True, kw_only=True)
class Request:
    """None stands for `auto`, or for a key that is unset."""

    gpus: list[int] | None
    device: str
    precision: str
    threads: int | None
    loader_workers: int | None
    batch_size: int  # for `max`, the most that it could be
    global_batch_size: int | None
    warmup: int  # the least, where `stopping` lets the ranks choose
    steps: int
    repeats: int
    seed: int
    timeout_s: float
    startup_timeout_s: float
    model: ModelSpec
    data: DataRequest | None  # None where the model brings its own
    ddp: DdpSpec
    cluster: Cluster
    resume: bool
    dry_run: bool
    study_dir: Path
    mlflow: bool
    published: PublishedCurve | None
    config: Config
    accumulation: int = 1
    stopping: Stopping = FIXED_STEPS
    tune: Tuning = dataclasses.field(default_factory=Tuning)
    peak_flops_per_s: float | None = None
    measure_peak: bool = False
    diagnose: bool = False
    profile: bool = False
    network_gbit: float | None = None
    suite: SuiteRequest | None = None  # `suites.expand` makes the requests for its cells


def read_requests(argv: Sequence[str]) -> list[Request]:
    requests = [read_request(config) for config in compose("config", argv)]
    if any((other.cluster, other.dry_run) != (requests[0].cluster, requests[0].dry_run) for other in requests):
        raise UsageError("A sweep cannot vary cluster keys or dry_run. Run a command for each value.")
    if len(requests) > 1 and any(request.suite for request in requests):
        raise UsageError("A suite is a sweep of its own. Leave -m out, and use its lists, such as suite.models=[A,B].")
    return requests


def read_request(config: Config) -> Request:
    keys = Keys(config)
    model, uses_data = _read_model(keys.section("model"))
    data = keys.section("data")
    if not uses_data and data.raw("name") != "synthetic":
        other_way = "" if model.is_script else ", or set model.uses_data=true to be given the clips as ctx.subset"
        raise UsageError(
            f"data={data.raw('name')} would go unused, since model={model.name} brings its own batches. Leave it out"
            f"{other_way}."
        )
    mlflow = keys.section("mlflow")
    request = Request(
        gpus=sorted(set(keys.each("gpus", _count))) if keys.is_set("gpus") else None,
        device=keys.choice("device", ("auto", "cuda", "cpu")),
        precision=keys.choice("precision", ("auto", "fp32", "tf32", "fp16", "bf16")),
        threads=keys.whole_or_auto("threads", 1, 1024),
        loader_workers=keys.whole_or_auto("loader_workers", 0, 256),
        batch_size=keys.whole("batch_size", also=", or max") if keys.is_set("batch_size", "max") else LARGEST_BATCH,
        global_batch_size=keys.whole("global_batch_size") if keys.is_set("global_batch_size") else None,
        warmup=keys.whole_or_auto("warmup", 0, 1_000_000) or 0,
        steps=keys.whole_or_auto("steps", 1, 1_000_000) or FEWEST_AUTO_STEPS,
        accumulation=keys.whole("accumulation", most=100_000),
        stopping=_read_stopping(keys),
        tune=_read_tune(keys.section("tune")),
        peak_flops_per_s=_read_peak(keys),
        measure_peak=keys.raw("peak_tflops") == "measure",
        diagnose=keys.flag("diagnose"),
        profile=keys.flag("profile"),
        network_gbit=keys.number("network_gbit", 0.001, 1e6) if keys.is_set("network_gbit") else None,
        repeats=keys.whole("repeats", most=1000),
        seed=keys.whole("seed", 0, 2**32 - 1),
        timeout_s=keys.number("timeout_s", 1, 1e6),
        startup_timeout_s=keys.number("startup_timeout_s", 1, 1e6),
        model=model,
        data=read_data(data, model.args["time_stride"] if model.factory in SPEECH_FACTORIES else None)
        if uses_data
        else None,
        ddp=_read_ddp(keys.section("ddp")),
        cluster=read_cluster(keys.section("cluster")),
        resume=keys.flag("resume"),
        dry_run=keys.flag("dry_run"),
        study_dir=keys.path("output_dir") / _study_name(keys),
        mlflow=mlflow.flag("enabled"),
        published=_read_published(keys.section("published")) if keys.is_set("published") else None,
        suite=read_suite(keys.section("suite")) if "suite" in keys and keys.is_set("suite") else None,
        config=_as_json(config if uses_data else {**config, "data": None}),
    )
    for section in (keys, mlflow):
        section.refuse_unread()
    _check_together(request, keys)
    return request


def _check_together(request: Request, keys: Keys) -> None:
    if request.model.is_script:
        check_script_keys(keys, request.ddp, request.tune)
    if request.global_batch_size and request.accumulation > 1:
        keys.refuse("accumulation", "global_batch_size sets it for each count. Leave one of the two out.")
    if request.tune.cuda_graphs and request.model.factory == SPEECH_FACTORIES[0]:
        raise UsageError(
            f"tune.cuda_graphs=true, but {request.model.name} has no loop to record. It is for ds2_paddle."
        )
    if not request.stopping.auto_warmup:
        if request.ddp.compression == "powersgd" and request.warmup < POWERSGD_PLAIN_STEPS:
            keys.refuse("warmup", f"powersgd compresses only after {POWERSGD_PLAIN_STEPS} steps. Use warmup=auto.")
        if request.tune.compile and request.warmup < 2:
            keys.refuse("warmup", "tune.compile compiles in the second step, which would be timed. Use warmup=auto.")


def _read_stopping(keys: Keys) -> Stopping:
    epochs = keys.whole("epochs", most=1000) if keys.is_set("epochs") else None
    return Stopping(
        auto_warmup=keys.raw("warmup") == "auto",
        auto_steps=keys.raw("steps") == "auto" and not epochs,
        epochs=epochs,
        tolerance=keys.number("tolerance", 0.0001, 1, also=": 0.02 is 2%"),
        time_cap_s=keys.number("time_cap_s", 0.1, 1e6),
    )


def _read_tune(keys: Keys) -> Tuning:
    tune = Tuning(**{field.name: keys.flag(field.name) for field in dataclasses.fields(Tuning) if field.name in keys})
    keys.refuse_unread()
    return tune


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


def _read_model(keys: Keys) -> tuple[ModelSpec, bool]:
    if "command" in keys and "factory" not in keys:
        return read_script(keys), False
    if not keys.is_set("factory"):
        raise UsageError("model=custom needs your function. Add model.factory=my_model.py:build.")
    name, uses_data = keys.text("name"), keys.flag("uses_data")
    where, _, function = keys.text("factory").rpartition(":")
    if not function.isidentifier() or not (where.endswith(".py") or re.fullmatch(r"\w+(\.\w+)*", where)):
        keys.refuse("factory", "it must name a function, as in my_model.py:build or package.module:build.")
    if where.endswith(".py"):
        file = Keys({"factory": where}, "model.").path("factory")
        if not file.is_file():
            keys.refuse("factory", f"there is no file {file}.")
        where = str(file.resolve())
    model = ModelSpec(name, f"{where}:{function}", _as_json(keys.unread()))
    if model.factory.startswith("scaling.workloads."):
        for key in sorted(BUILT_IN_SIZES.keys() & model.args.keys()):
            keys.whole(key, *BUILT_IN_SIZES[key])
        if "megabytes" in model.args:
            keys.number("megabytes", 0.001, 1000)
    if model.factory in SPEECH_FACTORIES:
        keys.raw("time_stride")  # the transcripts are checked with it
        keys.number("lr", 0, 10)
        if "cell" in model.args:
            keys.choice("cell", ("lstm", "gru", "rnn"))
    return model, uses_data


def _read_ddp(keys: Keys) -> DdpSpec:
    ddp = DdpSpec(
        bucket_mb=keys.number("bucket_mb", 0.001, 1e6),
        compression=keys.choice("compression", ("none", "fp16", "bf16", "powersgd")),
        gradient_as_bucket_view=keys.flag("gradient_as_bucket_view"),
        broadcast_buffers=keys.flag("broadcast_buffers"),
        find_unused_parameters=keys.flag("find_unused_parameters"),
        sync_batch_norm=keys.flag("sync_batch_norm"),
        static_graph=keys.flag("static_graph"),
        powersgd_rank=keys.whole("powersgd_rank", most=4096),
    )
    keys.refuse_unread()
    return ddp


def _read_published(keys: Keys) -> PublishedCurve:
    gpus, seconds = keys.each("gpus", _count), keys.each("seconds", lambda keys, key: keys.number(key, 1e-9))
    if not len(gpus) == len(set(gpus)) == len(seconds):
        keys.refuse("gpus", "it must hold a different count for each of published.seconds.")
    published = PublishedCurve(keys.text("label"), keys.text("source"), gpus, seconds)
    keys.refuse_unread()
    return published


def _as_json(values: Config) -> Config:
    """As a rank will read it back."""
    try:
        stored: Config = json.loads(json.dumps(values, allow_nan=False))
    except (ValueError, TypeError) as error:
        raise UsageError(f"The config cannot be stored as JSON ({error}). Use text, or finite numbers.") from error
    return stored
