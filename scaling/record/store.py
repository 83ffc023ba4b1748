"""A study on disk: a folder of runs, each with a spec and, once it has ended, a result."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.result import RankResult, Result
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.spoilt import unless_spoilt
from scaling.record.watched.facts import JobFacts
from scaling.study_folders import is_study, studies_in

# The launcher touches the log every few seconds. A run without a result that is silent for this long has died.
SILENCE_S = 120.0
FELL_SILENT = "it ended without a result"
LOG_TAIL_BYTES = 1 << 12
RUN_SUBFOLDERS = ("runs", "learning", "trials")
FOLDERS_OF_RUNS = (*RUN_SUBFOLDERS, "searches")


class RunFiles:
    """The paths in one run's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.study_dir = folder.parent.parent
        self.spec = folder / "spec.json"
        self.result = folder / "result.json"
        self.log = folder / "launch.log"
        self.ranks = folder / "ranks"
        self.nodes = folder / "nodes"
        self.discarded = folder / "discarded.txt"
        # Anything else in the folder is a trace, or a script's.
        self.own_files = (self.spec, self.result, self.log, self.ranks, self.nodes, self.discarded)

    def node(self, node: int) -> Path:
        """Return the path of a node's report."""
        return self.nodes / f"{node}.json"

    def trace(self, rank: int) -> Path:
        """Return the path of a rank's profiler trace."""
        return self.folder / "traces" / f"rank-{rank}.json"

    def window(self, rank: int) -> Path:
        """Return the path at which a rank saves its timed steps at once, in case the measurements after them fail."""
        return self.ranks / f"window-{rank}.json"

    def rank(self, rank: int) -> Path:
        """Return the path of a rank's report."""
        return self.ranks / f"{rank}.json"


@dataclass(frozen=True)
class Run:
    """A launch that has started, as its folder stores it."""

    files: RunFiles
    spec: Spec
    result: Result  # for a run that has none on disk, one with the status "running" or "lost"
    job: JobFacts | None = None  # of a job that `scaling.watch` recorded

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
    """The launches in a study's folder, by kind."""

    folder: Path
    runs: list[Run]  # oldest first
    unreadable: dict[str, str]  # why, by the run's name
    unstarted: list[Unstarted] = dataclasses.field(default_factory=list)
    learning: list[Run] = dataclasses.field(default_factory=list)  # of scaling.converge
    trials: list[Run] = dataclasses.field(default_factory=list)  # of scaling.tune

    @property
    def launches(self) -> list[Run]:
        """Return the runs of every kind: the timed ones, those of `converge` and those of `tune`."""
        return [*self.runs, *self.learning, *self.trials]

    @property
    def name(self) -> str:
        return self.folder.name


def create_run(study_dir: Path, spec: Spec, among: str | None = None) -> tuple[RunFiles, Spec]:
    """Make a new run's folder and write its spec there. Return its paths, and the spec with its new id and time.

    `among` names the study's subfolder, if that is not the usual one for the spec.
    """
    now = time.time()
    run_id = uuid.uuid4().hex
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    name = f"{stamp}-n{spec.gpus}-r{spec.origin.repeat}-{run_id[:6]}"  # The random part keeps two writers apart.
    files = RunFiles(study_dir / (among or spec.subfolder) / name)
    files.ranks.mkdir(parents=True)
    files.nodes.mkdir()
    spec = spec.but(run_id=run_id, created_unix_s=now)
    save(files.spec, spec)
    return files, spec


def finish_run(files: RunFiles, spec: Spec, result: Result) -> Run:
    """Store a launch's result, update its stored spec with what only the launch could settle, and return the run."""
    if result.ranks:
        spec = _as_launched(spec, result.first_stage)
        save(files.spec, spec)
    save(files.result, result)
    return Run(files, spec, unless_spoilt(spec, result))


def _as_launched(spec: Spec, rank: RankResult) -> Spec:
    """Return the spec with the steps and the precision that a rank used, and with what a script chose for itself."""
    spec = spec.but(
        warmup=rank.window.warmup_steps or spec.timing.warmup,
        steps=len(rank.window.step_s),
        precision=rank.workload.precision or spec.training.precision,
    )
    script = rank.workload.script
    if script is None:
        return spec
    launched = spec.but(
        micro_batch=script.micro_batch,
        accumulation=script.accumulation,
        precision=script.precision,
        threads=rank.environment.threads,
        seen_ranks_per_replica=script.layout.ranks_per_replica,
    )
    micro_batches = script.layout.micro_batches
    if not micro_batches or spec.training.global_batch_size:
        return launched
    # A pipeline's batch is all that its schedule takes, unless the script was passed the size of a micro-batch.
    stated = spec.training.batch_size
    if "{batch_size}" in spec.model.command and script.micro_batch == stated * micro_batches:
        return launched.but(micro_batch=stated, accumulation=script.accumulation * micro_batches)
    return launched.but(batch_size=script.micro_batch)


def stored_specs(study_dir: Path) -> list[Spec]:
    """Return the readable specs of a study's timed runs, oldest first. The study need not exist yet."""
    specs = []
    for path in study_dir.glob("runs/*/spec.json"):
        with contextlib.suppress(RecordError):
            specs.append(load(path, Spec))
    return sorted(specs, key=lambda spec: spec.origin.created_unix_s)


def load_runs(folder: Path, among: Sequence[str] = RUN_SUBFOLDERS) -> Study:
    """Return a study with the runs in the subfolders `among`. Raise UsageError if the folder is no study.

    The launches that submitted jobs have not started are left out. `jobs.load_study` adds those.
    """
    if not is_study(folder):
        inside = sorted(str(study) for study in studies_in(folder))
        way_out = f"Studies in it: {', '.join(inside)}." if inside else "Name a folder such as outputs/default."
        raise UsageError(f"{folder} is not a study: it has no runs/ folder. {way_out}")
    runs: dict[str, Run] = {}
    unreadable = {}
    for path in _run_folders(folder.resolve(), among):
        try:
            run = _load_run(RunFiles(path))
        except RecordError as error:
            unreadable[path.name] = str(error)
            continue
        except PermissionError:
            unreadable[path.name] = "only its owner may read it, as is so while a launch with a key runs"
            continue
        run_id = run.spec.origin.run_id
        if run_id in runs:  # Counting one launch twice would make the confidence interval too narrow.
            unreadable[path.name] = f"it is a copy of {runs[run_id].name}"
        else:
            runs[run_id] = run
    in_order = sorted(runs.values(), key=lambda run: run.spec.origin.created_unix_s)
    return Study(
        folder=folder.resolve(),
        runs=[run for run in in_order if run.spec.subfolder == "runs"],
        unreadable=unreadable,
        learning=[run for run in in_order if run.spec.subfolder == "learning"],
        trials=[run for run in in_order if run.spec.subfolder == "trials"],
    )


def _run_folders(study_dir: Path, subfolders: Sequence[str]) -> list[Path]:
    """Return the folders in those subfolders of a study, in order of their paths and without hidden ones."""
    paths: list[Path] = []
    for name in subfolders:
        paths += study_dir.glob(f"{name}/*")
    return sorted(path for path in paths if path.is_dir() and not path.name.startswith("."))


def quote_log(log: Path) -> str:
    """Return a sentence that quotes a log's last error, or else its last line. Return "" for an empty log."""
    lines = []
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    if not lines:
        return ""
    # srun's "Exited with exit code" follows every failure, and tells nothing of its cause.
    errors = [line for line in lines if "error" in line.lower() and "Exited with exit code" not in line]
    quoted = errors[-1] if errors else lines[-1]
    return f"Its log says: {quoted:.300}"


def _load_run(files: RunFiles) -> Run:
    """Return the run in a folder. Raise RecordError if one of its files is damaged."""
    # A launch that ends rewrites its spec and then writes its result. Looking for the result first ensures that a
    # result is never paired with the older spec.
    has_ended = files.result.exists()
    spec = load(files.spec, Spec)
    if not has_ended:
        return Run(files, spec, _running_or_lost(files, spec))
    result = load(files.result, Result)
    if result.status == "ok" and not _is_complete(result, spec):
        raise RecordError(f"{files.result.name} is damaged: it lacks some of the ranks or steps that the spec asks for")
    return Run(files, spec, unless_spoilt(spec, result))


def _running_or_lost(files: RunFiles, spec: Spec) -> Result:
    """Return a stand-in result for a run that has none: "running" if its log was touched lately, or else "lost"."""
    last_sign_unix_s = spec.origin.created_unix_s
    with contextlib.suppress(OSError):
        last_sign_unix_s = max(last_sign_unix_s, files.log.stat().st_mtime)
    if time.time() - last_sign_unix_s < SILENCE_S:
        return Result("running", "it has not ended yet", last_sign_unix_s)
    return Result("lost", FELL_SILENT, last_sign_unix_s)


def _is_complete(result: Result, spec: Spec) -> bool:
    """Return whether a result has every rank and every step that the spec asks for."""
    if spec.timing.goal and result.learning:  # It trained to a target, and timed no steps.
        return True
    if len(result.ranks) != spec.gpus or {rank.rank for rank in result.ranks} != set(range(spec.gpus)):
        return False
    if any(len(rank.window.step_s) != spec.timing.steps for rank in result.ranks):
        return False
    loss_counts = {len(rank.window.loss) for rank in result.ranks}
    return len(loss_counts) == 1  # Either every rank stored its losses, or none did.
