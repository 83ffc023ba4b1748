"""A study on disk: a folder of runs, each with a spec and, once it has ended, a result."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.result import Result
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.spoilt import unless_spoilt

# The launcher touches the log every few seconds. A run without a result that is silent for this long has died.
SILENCE_S = 120.0
FELL_SILENT = "it ended without a result"
LOG_TAIL_BYTES = 1 << 12
SHELVES = ("runs", "learning", "trials")
FOLDERS_OF_RUNS = (*SHELVES, "searches")


class RunFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, self.study_dir = folder, folder.parent.parent
        self.spec, self.result, self.log = folder / "spec.json", folder / "result.json", folder / "launch.log"
        self.ranks, self.nodes = folder / "ranks", folder / "nodes"
        self.discarded = folder / "discarded.txt"
        # Anything else in the folder is a trace, or a script's.
        self.own_files = (self.spec, self.result, self.log, self.ranks, self.nodes, self.discarded)

    def node(self, node: int) -> Path:
        return self.nodes / f"{node}.json"

    def trace(self, rank: int) -> Path:
        return self.folder / "traces" / f"rank-{rank}.json"

    def window(self, rank: int) -> Path:
        """A rank's result as it stands after the timed steps, until its own file has the whole."""
        return self.ranks / f"window-{rank}.json"

    def rank(self, rank: int) -> Path:
        return self.ranks / f"{rank}.json"


@dataclass(frozen=True)
class Run:
    files: RunFiles
    spec: Spec
    result: Result  # for a run that has none on disk, one with the status "running" or "lost"

    @property
    def name(self) -> str:
        return self.files.folder.name


@dataclass(frozen=True)
class Unstarted:
    """A launch of a submitted job that has no run."""

    spec: Spec
    status: str  # "queued", "failed" or "lost"
    reason: str


@dataclass(frozen=True)
class Study:
    folder: Path
    runs: list[Run]  # oldest first
    unreadable: dict[str, str]  # why, by the run's name
    unstarted: list[Unstarted] = dataclasses.field(default_factory=list)
    learning: list[Run] = dataclasses.field(default_factory=list)  # of scaling.converge
    trials: list[Run] = dataclasses.field(default_factory=list)  # of scaling.tune

    @property
    def launches(self) -> list[Run]:
        return [*self.runs, *self.learning, *self.trials]

    @property
    def name(self) -> str:
        return self.folder.name


def create_run(study_dir: Path, spec: Spec, among: str | None = None) -> tuple[RunFiles, Spec]:
    """Makes a new run's folder and writes its spec. The random part keeps two writers apart."""
    now, run_id = time.time(), uuid.uuid4().hex
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    files = RunFiles(study_dir / (among or spec.shelf) / f"{stamp}-n{spec.gpus}-r{spec.origin.repeat}-{run_id[:6]}")
    files.ranks.mkdir(parents=True)
    files.nodes.mkdir()
    spec = spec.but(run_id=run_id, created_unix_s=now)
    save(files.spec, spec)
    return files, spec


def finish_run(files: RunFiles, spec: Spec, result: Result) -> Run:
    """The spec gets what only the launch could settle."""
    if result.ranks:
        first = result.ranks[0]
        spec = spec.but(warmup=first.window.warmup_steps or spec.timing.warmup, steps=len(first.window.step_s))
        spec = spec.but(precision=first.workload.precision or spec.training.precision)
        if seen := first.workload.script:
            spec = spec.but(micro_batch=seen.micro_batch, accumulation=seen.accumulation)
            spec = spec.but(precision=seen.precision, threads=first.environment.threads)
        save(files.spec, spec)
    save(files.result, result)
    return Run(files, spec, unless_spoilt(spec, result))


def stored_specs(study_dir: Path) -> list[Spec]:
    """The readable specs of a study that may not exist yet, oldest first."""
    specs = []
    for path in study_dir.glob("runs/*/spec.json"):
        with contextlib.suppress(RecordError):
            specs.append(load(path, Spec))
    return sorted(specs, key=lambda spec: spec.origin.created_unix_s)


def load_runs(folder: Path, among: Sequence[str] = SHELVES) -> Study:
    """The study without its submitted jobs, which `jobs.load_study` adds."""
    if not (folder / "runs").is_dir():
        inside = sorted(str(runs.parent) for runs in folder.glob("*/runs"))
        way_out = f"Studies in it: {', '.join(inside)}." if inside else "Name a folder such as outputs/default."
        raise UsageError(f"{folder} is not a study: it has no runs/ folder. {way_out}")
    runs: dict[str, Run] = {}
    unreadable = {}
    for path in sorted(path for name in among for path in folder.resolve().glob(f"{name}/*")):
        if not path.is_dir() or path.name.startswith("."):
            continue
        try:
            run = _load_run(RunFiles(path))
        except RecordError as error:
            unreadable[path.name] = str(error)
            continue
        except PermissionError:
            unreadable[path.name] = "only its owner may read it, as is so while a launch with a key runs"
            continue
        first = runs.setdefault(run.spec.origin.run_id, run)
        if first is not run:  # counted twice, one launch would narrow the interval
            unreadable[path.name] = f"it is a copy of {first.name}"
    in_order = sorted(runs.values(), key=lambda run: run.spec.origin.created_unix_s)
    timed, learning, trials = ([run for run in in_order if run.spec.shelf == shelf] for shelf in SHELVES)
    return Study(folder.resolve(), timed, unreadable, [], learning, trials)


def log_says(log: Path) -> str:
    """A sentence with a log's last error, or else its last line. Empty where there is neither."""
    lines = []
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    errors = [line for line in lines if "error" in line.lower() and "Exited with exit code" not in line]
    return f"Its log says: {(errors or lines)[-1]:.300}" if lines else ""


def _load_run(files: RunFiles) -> Run:
    ended = files.result.exists()  # first, since the spec gets its counts of steps just before the result is written
    spec = load(files.spec, Spec)
    if not ended:
        last_sign = spec.origin.created_unix_s
        with contextlib.suppress(OSError):
            last_sign = max(last_sign, files.log.stat().st_mtime)
        if time.time() - last_sign < SILENCE_S:
            return Run(files, spec, Result("running", "it has not ended yet", last_sign))
        return Run(files, spec, Result("lost", FELL_SILENT, last_sign))
    result = load(files.result, Result)
    steps = {rank.rank: len(rank.window.step_s) for rank in result.ranks}
    if (
        result.status == "ok"
        and not (spec.timing.goal and result.learning)
        and (
            len(result.ranks) != spec.gpus
            or steps != dict.fromkeys(range(spec.gpus), spec.timing.steps)
            or len({len(rank.window.loss) for rank in result.ranks}) > 1
        )
    ):
        raise RecordError(f"{files.result.name} is damaged: it lacks some of the ranks or steps that the spec asks for")
    return Run(files, spec, unless_spoilt(spec, result))
