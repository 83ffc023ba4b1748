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
from scaling.config.resume import launches_by_count, seeds_to_train
from scaling.console import say
from scaling.data.subset import Subset, store_subset
from scaling.execution.cleanup import clean_up_lost_launches
from scaling.execution.schedulers.registry import job_states
from scaling.paths import remember_study
from scaling.record.jobs import load_study
from scaling.record.rules import with_batches
from scaling.record.spec import Spec, Training
from scaling.record.store import Study
from scaling.record.work import present_software, setting_of
from scaling.study_folders import is_study


@dataclass(frozen=True)
class StudyPlan:
    """What a command is going to add to one study."""

    folder: Path
    drafts: list[Spec]  # not yet numbered
    earlier: list[Spec]  # of the study's runs and of its jobs' launches
    subsets: dict[DataRequest, Subset]
    mlflow: bool
    resume: bool


def plan_studies(requests: Sequence[Request], shape_of: Callable[[Request], Shape]) -> list[StudyPlan]:
    """Return a plan for each study that the requests name. This checks every launch, and adds nothing to any study.

    `shape_of` gives a request's device, and its ranks on each node at each count.
    """
    by_folder: dict[Path, list[tuple[Request, Shape]]] = {}
    for request in requests:
        by_folder.setdefault(request.study_dir, []).append((request, shape_of(request)))
    return [_plan_study(folder, shaped) for folder, shaped in by_folder.items()]


def open_study(plan: StudyPlan, *, dry_run: bool = False) -> None:
    """Tell the user of the study and its data. Unless this is a dry run, make its folder and store its data."""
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
    """Return the plan of the launches to add to the study in `folder`.

    `shaped` has each request with its shape, which is its device and its ranks on each node at each count.
    """
    study = load_study(folder, job_states) if is_study(folder) else Study(folder, runs=[], unreadable={})
    clean_up_lost_launches(study)
    earlier = [run.spec for run in study.launches] + [launch.spec for launch in study.unstarted]
    study_id = earlier[0].origin.study_id if earlier else uuid.uuid4().hex
    subsets: dict[DataRequest, Subset] = {}
    drafts_by_point: list[list[Spec]] = []  # the specs to launch, for each request at each count
    for request, shape in shaped:
        if request.data and request.data not in subsets:
            subsets[request.data] = load_subset(request.data)
        base = draft_of(request, shape.device, subsets[request.data] if request.data else None)
        base = base.but(study_id=study_id, gpus_per_node=shape.per_node)
        drafts_by_point += _drafts_by_count(study, request, base, shape.layouts)
    return StudyPlan(
        folder=folder,
        drafts=_interleaved(drafts_by_point),
        earlier=earlier,
        subsets=subsets,
        mlflow=any(request.mlflow for request, _ in shaped),
        resume=any(request.resume for request, _ in shaped),
    )


def _drafts_by_count(study: Study, request: Request, base: Spec, layouts: Sequence[list[int]]) -> list[list[Spec]]:
    """Return the specs to launch for one request: a list of repeats for each layout of ranks on nodes.

    `base` is the request's spec before it has a count. With `resume`, repeats that the study has are left out.
    """
    existing = launches_by_count(study, base) if request.resume else Counter()
    if base.timing.goal:  # Training to a target takes one count, and another seed for each repeat.
        draft = _on_layout(base, layouts[0])
        seeds = seeds_to_train(study, draft, request.repeats, resume=request.resume)
        return [[draft.but(seed=seed) for seed in seeds]]
    drafts_by_count = []
    for layout in layouts:
        draft = _on_layout(base, layout)
        missing = request.repeats - existing[draft.gpus]
        drafts_by_count.append([draft] * missing)
    return drafts_by_count


def _on_layout(draft: Spec, layout: list[int]) -> Spec:
    """Return a launch's spec with these numbers of ranks on its nodes, and with its batch split among those ranks."""
    return with_batches(draft.but(gpus=sum(layout), nodes=len(layout), ranks_per_node=layout))


def _interleaved(drafts_by_point: Sequence[list[Spec]]) -> list[Spec]:
    """Return the first spec of each list, then the second of each, and so on.

    Each list has the repeats at one count. In the order 1, 2, 4, 1, 2, 4, a machine that drifts slows every count
    alike.
    """
    drafts = []
    for turn in itertools.zip_longest(*drafts_by_point):
        drafts += [draft for draft in turn if draft is not None]
    return drafts


def draft_of(request: Request, device: str, subset: Subset | None) -> Spec:
    """Return a request's spec with its device, its data and its minimum of warm-up. Its count is still open."""
    data = data_spec(request.data, subset) if request.data and subset else None
    draft = request.spec.but(device=device, data=data)
    if not draft.place.runtime.is_foreign:  # Otherwise only the probe can tell.
        draft = draft.but(software=present_software())
    if draft.timing.goal:  # Training to a target has no warm-up, so that its batches come as in real training.
        draft = draft.but(warmup=0)
    elif draft.timing.stopping.auto_warmup:
        draft = draft.but(warmup=_min_warmup_steps(draft.training))
    return draft.but(setting=setting_of(draft))  # a hash of the work that was asked for


def _min_warmup_steps(training: Training) -> int:
    """Return the number of steps after which every first-time cost has been paid."""
    # Each length of batch comes once, and DDP rebuilds its gradient buckets in the second step.
    batch_lengths = len(training.data.bucket_samples) if training.data else 1
    steps = max(2, batch_lengths)
    # These do their one-time work only after the first step.
    has_late_setup = training.tune.compile or training.ddp.static_graph or training.ddp.compression == "powersgd"
    return steps + 1 if has_late_setup else steps
