"""The launches that a study is asked for, as draft specs, in the order in which they run."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.config.data import DataRequest, cache_audio, data_spec, describe, load_subset
from scaling.config.hardware import Shape
from scaling.config.request import Request
from scaling.console import say
from scaling.data.subset import Subset, store_subset
from scaling.execution.cleanup import clean_up_lost_launches
from scaling.execution.schedulers.registry import job_states
from scaling.paths import remember_study
from scaling.record.jobs import load_study
from scaling.record.missed_pauses import missed_pauses
from scaling.record.rules import with_batches
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.record.superseded import superseded
from scaling.record.work import by_work, is_up_to_date, present_software, setting_of


@dataclass(frozen=True)
class StudyPlan:
    folder: Path
    drafts: list[Spec]  # not yet numbered
    earlier: list[Spec]  # of the study's runs and of its jobs' launches
    subsets: dict[DataRequest, Subset]
    mlflow: bool
    resume: bool


def plan_studies(requests: Sequence[Request], shape_of: Callable[[Request], Shape]) -> list[StudyPlan]:
    """Checks every point of every study, and adds nothing to any."""
    shaped = [(request, shape_of(request)) for request in requests]
    folders = dict.fromkeys(request.study_dir for request in requests)
    return [_plan_study(folder, [pair for pair in shaped if pair[0].study_dir == folder]) for folder in folders]


def open_study(plan: StudyPlan, *, dry_run: bool = False) -> None:
    for request, subset in plan.subsets.items():
        say(f"Data: {describe(request, subset)}")
    say(f"Study: {plan.folder}")
    if not plan.drafts:
        say("Nothing is missing: every launch is finished, or in a job that is still alive.")
    if not dry_run:
        (plan.folder / "runs").mkdir(parents=True, exist_ok=True)
        remember_study(plan.folder)
        for request, subset in plan.subsets.items():
            store_subset(subset, plan.folder)
            cache_audio(request, subset)


def _plan_study(folder: Path, shaped: Sequence[tuple[Request, Shape]]) -> StudyPlan:
    study = load_study(folder, job_states) if (folder / "runs").is_dir() else Study(folder, [], {})
    clean_up_lost_launches(study)
    earlier = [*(run.spec for run in study.launches), *(launch.spec for launch in study.unstarted)]
    study_id = earlier[0].origin.study_id if earlier else uuid.uuid4().hex
    subsets: dict[DataRequest, Subset] = {}
    points: list[list[Spec]] = []
    for request, shape in shaped:
        if request.data and request.data not in subsets:
            subsets[request.data] = load_subset(request.data)
        base = draft_of(request, shape.device, subsets[request.data] if request.data else None)
        base = base.but(study_id=study_id, gpus_per_node=shape.per_node)
        in_hand = _in_hand(study, base) if request.resume else Counter()
        for layout in shape.layouts[:1] if base.timing.goal else shape.layouts:
            draft = with_batches(base.but(gpus=sum(layout), nodes=len(layout), ranks_per_node=layout))
            if base.timing.goal:
                points.append([draft.but(seed=seed) for seed in _seeds(study, draft, request)])
            else:
                points.append([draft] * (request.repeats - in_hand[draft.gpus]))
    # 1, 2, 4, 1, 2, 4: a machine that drifts then slows every count alike.
    drafts = [draft for turn in itertools.zip_longest(*points) for draft in turn if draft]
    mlflow, resume = any(request.mlflow for request, _ in shaped), any(request.resume for request, _ in shaped)
    return StudyPlan(folder, drafts, earlier, subsets, mlflow, resume)


def draft_of(request: Request, device: str, subset: Subset | None) -> Spec:
    data = data_spec(request.data, subset) if request.data and subset else None
    draft, training = request.spec.but(device=device, data=data, software=present_software()), request.spec.training
    if draft.timing.goal:
        draft = draft.but(warmup=0)  # the batches come in the order of real training
    elif draft.timing.stopping.auto_warmup:
        # Each bucket once, and DDP's second step, in which it rebuilds its own. Some modes set in a step later.
        late = training.tune.compile or training.ddp.static_graph or training.ddp.compression == "powersgd"
        draft = draft.but(warmup=max(2, len(data.bucket_samples) if data else 1) + late)
    return draft.but(setting=setting_of(draft))


def _seeds(study: Study, draft: Spec, request: Request) -> list[int]:
    """Those that a batch size still lacks. A run that its limits cut short is repeated once they are a tenth wider."""

    def stands(run: Run) -> bool:
        then, now, learning = run.spec.timing.goal, draft.timing.goal, run.result.learning
        assert then and now
        if not learning:
            return run.result.status == "running" and bool(run.spec.origin.slot)
        is_wider = now.time_s > 1.1 * then.time_s or now.max_steps > 1.1 * then.max_steps
        return not (is_wider and any(attempt.ending == "unfinished" for attempt in learning.attempts))

    specs = [run.spec for run in study.learning if stands(run)]
    specs += [launch.spec for launch in study.unstarted if launch.status == "queued"]
    taken = {spec.training.seed for spec in specs if setting_of(spec) == draft.origin.setting}
    first = draft.training.seed
    seeds = range(first, first + request.repeats + len(taken) * (not request.resume))
    return [seed % 2**32 for seed in seeds if seed not in taken][: request.repeats]


def _in_hand(study: Study, draft: Spec) -> Counter[int]:
    """By count: the launches that are on the curve which the draft would join, or that a live job will see to."""
    replaced = {*superseded(study.runs), *missed_pauses(study.runs)}
    alike = [run for run in study.runs if setting_of(run.spec) == draft.origin.setting and run.name not in replaced]
    curves = [runs for _, runs in by_work(run for run in alike if run.result.status == "ok")]
    present = [runs for runs in curves if is_up_to_date(runs[-1], draft)]
    if curves and not present:
        say(f"The code of {draft.model.name}, torch or an NCCL variable has changed, so this starts a new curve.")
    # The newest, after a change that only a launch can see, such as a driver.
    specs = [run.spec for run in max(present, key=lambda runs: runs[-1].spec.origin.created_unix_s, default=[])]
    specs += [run.spec for run in alike if run.result.status == "running" and run.spec.origin.slot]
    queued = (launch.spec for launch in study.unstarted if launch.status == "queued")
    return Counter(spec.gpus for spec in (*specs, *queued) if setting_of(spec) == draft.origin.setting)
