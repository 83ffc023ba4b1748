"""Each watched job as a launch of its study, with a spec and a result that are worked out from its ranks' files."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.layout import DATA_PARALLEL, Layout
from scaling.record.layout_evidence import Evidence, Settled, settle
from scaling.record.model_kinds import WATCHED_FUNCTION
from scaling.record.result import Diagnosis, RankResult, Result, unseen_shares
from scaling.record.serial import RecordError, digest, load
from scaling.record.spec import DdpSpec, ModelSpec, Origin, Placement, Spec, Timing, Training
from scaling.record.spoilt import unless_spoilt
from scaling.record.store import Run, RunFiles
from scaling.record.strategies import DEFAULT_STRATEGY, OWN_COLLECTIVES
from scaling.record.watched.arguments import compared_arguments
from scaling.record.watched.facts import JobFacts
from scaling.record.watched.log import LARGE_COLLECTIVE, Program, RankLog, job_folders
from scaling.record.watched.memory import memory_creep
from scaling.record.watched.pause_kinds import pause_kinds
from scaling.record.watched.state import stall_of, state_of
from scaling.record.watched.window import MIN_COUNTED_STEPS, START_UP_STEPS, Counted, counted_steps, window_of

UNKNOWN_PROGRAM = Program(target="unknown", is_module=False, arguments=[])
RANKS_PER_REPLICA = "scaling.watch --ranks-per-replica "
MAX_TIME_RATIO = 1.2  # between two ranks' times for the same steps


def load_watched(study_dir: Path, study_id: str | None) -> tuple[list[Run], dict[str, str]]:
    """Return a study's watched jobs as launches, oldest first, and the error of each that cannot be read, by its name.

    `study_id` is that of the study's other launches, if it has any.
    """
    logs_by_folder = {}
    unreadable = {}
    for folder in job_folders(study_dir):
        try:
            if logs := _load_logs(folder):
                logs_by_folder[folder] = logs
        except RecordError as error:
            unreadable[folder.name] = str(error)
    ignored = {name for logs in logs_by_folder.values() for name in logs[0].settings.ignored}

    runs: list[Run] = []
    repeats = Counter[int]()
    for folder, logs in sorted(logs_by_folder.items(), key=lambda job: job[1][0].began_unix_s):
        others = {other.name: other_logs for other, other_logs in logs_by_folder.items() if other != folder}
        try:
            run = _as_launch(folder, logs, ignored, _neighbours(logs, others))
        except (ValueError, OverflowError, ZeroDivisionError) as error:
            unreadable[folder.name] = f"a rank's file is damaged: {error}"
            continue
        study_id = study_id or digest(folder.name)
        repeats[run.spec.gpus] += 1
        runs.append(dataclasses.replace(run, spec=run.spec.but(study_id=study_id, repeat=repeats[run.spec.gpus])))
    return runs, unreadable


def _load_logs(folder: Path) -> list[RankLog]:
    """Return the files of a job's ranks, in the order of the ranks."""
    logs = sorted((load(path, RankLog) for path in folder.glob("[0-9]*.json")), key=lambda log: log.rank)
    ranks = [log.rank for log in logs]
    agree_on_size = all(0 <= log.rank < log.world_size == logs[0].world_size for log in logs)
    if not agree_on_size or len(set(ranks)) < len(ranks) or not all(log.training.workload.script for log in logs):
        raise RecordError("its files are not those of one job's ranks")
    return logs


def _as_launch(folder: Path, logs: Sequence[RankLog], ignored: Collection[str], neighbours: list[str]) -> Run:
    """Return a job as a launch. Its result has no figures if they would mislead, or its steps are too few."""
    stall = stall_of(logs)
    state, reason = state_of(logs, folder.parent.parent, stall)
    steps_done = min(log.position.steps_done for log in logs)
    job = JobFacts(state=state, reason=reason, steps_done=steps_done, watch_id=logs[0].watch_id, stall=stall)
    finished_unix_s = max(log.written_unix_s for log in logs)
    has_all_ranks = len(logs) == logs[0].world_size
    counted = counted_steps(logs) if has_all_ranks else None
    layout_problem = None
    if counted:
        try:
            logs = _with_layout(logs)
        except UsageError as error:
            layout_problem = str(error)
    spec = _spec_of(folder.name, logs, counted, ignored)

    problem = _problem_of(logs, counted, job) or layout_problem
    if problem or counted is None:
        status = "running" if job.is_alive and counted is None else "failed"
        return Run(RunFiles(folder), spec, Result(status, problem, finished_unix_s), job)
    job = dataclasses.replace(
        job,
        counted_steps=counted.steps,
        counted_s=max(totals.time_s for totals in counted.totals),
        pauses=pause_kinds(logs, counted),
        pause_rows=_pause_rows(counted),
        creep=memory_creep(logs),
        batches_vary=logs[0].training.batches_vary,
    )
    ranks = [_rank_result(log, logs, counted, ignored, neighbours) for log in logs]
    return Run(RunFiles(folder), spec, unless_spoilt(spec, Result("ok", None, finished_unix_s, ranks)), job)


def _problem_of(logs: Sequence[RankLog], counted: Counted | None, job: JobFacts) -> str | None:
    """Return why a job gives no figures, or None if it does."""
    for log in logs:
        if log.problem:
            return log.problem
    world_size = logs[0].world_size
    if len(logs) < world_size:
        missing = sorted(set(range(world_size)) - {log.rank for log in logs})
        return (
            f"Only {len(logs)} of its {world_size} ranks have been recorded, and rank {missing[0]} is not one of them. "
            "Every rank must step, have the PYTHONPATH of scaling.watch, and be able to write to the study's folder."
        )
    if counted is None:
        return f"It has taken {job.steps_done} step(s), and a rate needs {START_UP_STEPS + MIN_COUNTED_STEPS}."
    gpus = {log.training.environment.device_uuid for log in logs}
    if logs[0].training.device == "cuda" and len(gpus) < world_size:
        return "Some of its ranks share a GPU, so its count would be wrong."
    first_stage = [counted.totals[log.rank] for log in logs if not _layout_of(log).stage]
    if any(totals.unsized_batches or not totals.samples for totals in first_stage):
        return "Its batches could not be seen. Give scaling.watch the samples of a forward pass, as --batch-size N."
    times_s = [totals.time_s for totals in counted.totals]
    if max(times_s) > MAX_TIME_RATIO * min(times_s):
        return "Its ranks do not step together, so their steps cannot be added up."
    return None


def _with_layout(logs: Sequence[RankLog]) -> list[RankLog]:
    """Return the files of all of a job's ranks, with the layout that they show together.

    Raise UsageError if that cannot be known, or if the job's replicas train independently.
    """
    evidence = [log.training.layout or _plain_evidence(log) for log in logs]
    settled = settle(evidence, logs[0].settings.ranks_per_replica, RANKS_PER_REPLICA)
    if not _exchanges_gradients(logs, settled):
        raise UsageError(
            "Its ranks exchange no gradients, and independent copies would look like perfect scaling. If several "
            f"hold parts of one model, say how many with {RANKS_PER_REPLICA}N."
        )
    period = max(log.exchange_period or 1 for log in logs)
    averages_every = period if period > 1 and not settled.is_synchronised else None
    with_layout = []
    for log in logs:
        workload = settled.applied_to(log.training.workload, log.rank, averages_every)
        with_layout.append(dataclasses.replace(log, training=dataclasses.replace(log.training, workload=workload)))
    return with_layout


def _plain_evidence(log: RankLog) -> Evidence:
    """Return the evidence of a rank whose file has none. Only plain data parallelism was recorded without it."""
    workload = log.training.workload
    has_strategy = bool(workload.script and workload.script.strategy)
    return Evidence(
        gradient_ranks=log.world_size if has_strategy else 1,
        parameters=workload.parameters,
        frozen_parameters=workload.frozen_parameters,
    )


def _layout_of(log: RankLog) -> Layout:
    script = log.training.workload.script
    return script.layout if script else DATA_PARALLEL


def _exchanges_gradients(logs: Sequence[RankLog], settled: Settled) -> bool:
    """Return whether a known strategy joins a job's replicas, or collectives that are large enough to hold weights."""
    if settled.is_synchronised or any(log.exchange_period for log in logs):
        return True
    if logs[0].training.layout:
        return False
    return any(log.largest_collective >= min(LARGE_COLLECTIVE, log.training.largest_weight) for log in logs)


def _pause_rows(counted: Counted) -> list[int]:
    """Return the indices of the window's steps that took over twice as long as usual on rank 0."""
    return [index for index, row in enumerate(counted.rows[0]) if row.group and row.excess_s > row.step_s / 2]


def _neighbours(logs: Sequence[RankLog], others: dict[str, list[RankLog]]) -> list[str]:
    """Return the names of the other jobs that trained on this job's GPUs, or on its hosts' CPUs, at the same time."""

    def devices_of(job: Sequence[RankLog]) -> set[str]:
        return {log.training.environment.device_uuid or log.training.environment.host for log in job}

    def last_step_unix_s(job: Sequence[RankLog]) -> float:
        return job[0].written_unix_s - job[0].position.quiet_s

    names = []
    for name, other in others.items():
        overlaps = other[0].began_unix_s < last_step_unix_s(logs) and logs[0].began_unix_s < last_step_unix_s(other)
        if overlaps and not devices_of(logs).isdisjoint(devices_of(other)):
            names.append(name)
    return names


def _spec_of(name: str, logs: Sequence[RankLog], counted: Counted | None, ignored: Collection[str]) -> Spec:
    """Return the spec that describes what a job did, as weak scaling."""
    first = logs[0]
    program = first.program or UNKNOWN_PROGRAM
    script = min(logs, key=lambda log: _layout_of(log).stage).training.workload.script
    assert script
    start = ["-m", program.target] if program.is_module else [Path(program.target).name]
    model = ModelSpec(
        name=program.target if program.is_module else Path(program.target).stem,
        factory=f"{program.target}:{WATCHED_FUNCTION}",
        args={
            "command": shlex.join([*start, *compared_arguments(program, ignored)]),
            "sample_shape": script.sample_shape,
            "watched": True,
        },
        per_sample=first.settings.per_sample,
        ranks_per_replica=first.settings.ranks_per_replica,
    )
    if first.settings.sample_rate:
        model = dataclasses.replace(model, args=model.args | {"sample_rate": first.settings.sample_rate})
    lone_strategy = DEFAULT_STRATEGY.name if first.world_size == script.layout.ranks_per_replica else OWN_COLLECTIVES
    micro_batch = max(1, script.micro_batch)
    training = Training(
        model=model,
        batch_size=micro_batch,
        global_batch_size=None,
        accumulation=script.accumulation,
        micro_batch=micro_batch,
        precision=script.precision,
        threads=0 if "threads" in ignored else first.training.environment.threads,
        loader_workers=0 if "loader_workers" in ignored else first.training.loader_workers or 0,
        seed=0,
        ddp=dataclasses.replace(DdpSpec(), compression=first.training.compression or "none"),
        strategy=script.strategy or lone_strategy,
    )
    timing = Timing(
        warmup=counted.warmup_steps if counted else 0,
        steps=len(counted.rows[0]) if counted else 1,
        timeout_s=0.0,
        startup_timeout_s=0.0,
        diagnose=True,
    )
    layout = list(Counter(log.training.environment.host for log in logs).values())
    place = Placement(
        gpus=first.world_size,
        device=first.training.device,
        nodes=len(layout),
        ranks_per_node=layout,
        slurm_job_id=first.slurm_job_id,
        seen_ranks_per_replica=script.layout.ranks_per_replica,
    )
    origin = Origin(
        command=shlex.join([*start, *program.arguments]),
        label=first.settings.label,
        run_id=name,
        created_unix_s=first.began_unix_s - (first.startup_s or 0.0),
    )
    return Spec(training, timing, place, origin)


def _rank_result(
    log: RankLog, logs: Sequence[RankLog], counted: Counted, ignored: Collection[str], neighbours: list[str]
) -> RankResult:
    """Return what one rank measured in the counted steps."""
    training = log.training
    totals = counted.totals[log.rank]
    script = training.workload.script
    assert script
    has_loader = training.loader_workers is not None
    saw_communication = totals.collectives_s > 0 or totals.transfers_s > 0 or script.uses_ddp
    unseen = unseen_shares(log.world_size, has_loader=has_loader, saw_communication=saw_communication)
    window = window_of(log, counted, unseen, neighbours)

    share = len(window.step_s) / counted.steps
    program = logs[0].program or UNKNOWN_PROGRAM
    workload = dataclasses.replace(
        training.workload,
        code_hash=program.code_hash,
        read_files={path: version for path, version in program.read_files.items() if Path(path).name not in ignored},
        script=dataclasses.replace(script, calls=round(share * totals.calls), evaluations=totals.evaluations),
    )
    diagnosis = Diagnosis([], [], 0.0, training.exchanges, training.compression, training.traffic)
    variables = {name: value for name, value in training.environment.variables.items() if name not in ignored}
    environment = dataclasses.replace(training.environment, variables=variables)
    return RankResult(log.rank, environment, workload, window, diagnosis=diagnosis, startup_s=log.startup_s)
