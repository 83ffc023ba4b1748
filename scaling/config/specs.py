"""The launches that a study is asked for, as draft specs, in the order in which they run."""

import dataclasses
import hashlib
import importlib.metadata
import os
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.analysis.curves.labels import by_work, splits_a_curve
from scaling.config.batches import split_batch as split_batch
from scaling.config.batches import split_request
from scaling.config.data import DataRequest, data_spec, load_subset
from scaling.config.hardware import Shape
from scaling.config.request import Request
from scaling.data.subset import Subset
from scaling.execution.slurm.commands import job_states
from scaling.record.jobs import load_study
from scaling.record.script import script_hash
from scaling.record.serial import digest
from scaling.record.spec import DataSpec, DdpSpec, Spec
from scaling.record.store import Study
from scaling.suites.stored import Suite

BUILT_IN_MODELS = Path(__file__).resolve().parent.parent / "workloads"


@dataclass(frozen=True)
class StudyPlan:
    folder: Path
    drafts: list[Spec]  # not yet numbered
    earlier: list[Spec]  # of the study's runs and of its jobs' launches
    subsets: dict[DataRequest, Subset]
    mlflow: bool
    resume: bool
    suite: Suite | None = None


def plan_studies(requests: Sequence[Request], shape_of: Callable[[Request], Shape], command: str) -> list[StudyPlan]:
    """Checks every point of every study, and writes nothing to any."""
    shaped = [(request, shape_of(request)) for request in requests]
    folders = dict.fromkeys(request.study_dir for request in requests)
    return [
        _plan_study(folder, [pair for pair in shaped if pair[0].study_dir == folder], command) for folder in folders
    ]


def _plan_study(folder: Path, shaped: Sequence[tuple[Request, Shape]], command: str) -> StudyPlan:
    study = load_study(folder, job_states) if (folder / "runs").is_dir() else Study(folder, [], {})
    earlier = [*(run.spec for run in study.runs), *(launch.spec for launch in study.unstarted)]
    study_id = earlier[0].study_id if earlier else uuid.uuid4().hex
    in_hand = _in_hand(study)
    subsets: dict[DataRequest, Subset] = {}
    points: list[tuple[Spec, int]] = []
    for request, shape in shaped:
        if request.data and request.data not in subsets:
            subsets[request.data] = load_subset(request.data)
        data = data_spec(request.data, subsets[request.data]) if request.data else None
        for layout in shape.layouts:
            draft = dataclasses.replace(
                _draft(request, shape.device, layout, data),
                command=command,
                study_id=study_id,
                gpus_per_node=shape.per_node,
            )
            points.append((draft, request.repeats - (in_hand[draft.setting, draft.gpus] if request.resume else 0)))
    # 1, 2, 4, 1, 2, 4: a machine that drifts then slows every count alike.
    drafts = [draft for turn in range(max(n for _, n in points)) for draft, launches in points if turn < launches]
    mlflow, resume = any(request.mlflow for request, _ in shaped), any(request.resume for request, _ in shaped)
    return StudyPlan(folder, drafts, earlier, subsets, mlflow, resume)


def _in_hand(study: Study) -> Counter[tuple[str, int]]:
    """The launches that are whole, or that a live job will see to."""
    whole = [
        (run.spec, work) for work, runs in by_work(r for r in study.runs if r.result.status == "ok") for run in runs
    ]
    whole.sort(key=lambda pair: pair[0].created_unix_s)
    newest = {spec.setting: work for spec, work in whole}  # after a change that only a launch can see, such as a driver
    specs = [spec for spec, work in whole if work == newest[spec.setting]]
    specs += [run.spec for run in study.runs if run.result.status == "running" and run.spec.slot]
    specs += [launch.spec for launch in study.unstarted if launch.status == "queued"]
    return Counter((spec.setting, spec.gpus) for spec in specs)


def _draft(request: Request, device: str, layout: list[int], data: DataSpec | None) -> Spec:
    micro_batch, accumulation = split_request(request, sum(layout))
    return Spec(
        gpus=sum(layout),
        nodes=len(layout),
        ranks_per_node=layout,
        device=device,
        precision=request.precision,
        threads=request.threads or 1,
        loader_workers=1 if request.loader_workers is None else request.loader_workers,
        batch_size=request.batch_size,
        global_batch_size=request.global_batch_size,
        micro_batch=micro_batch,
        accumulation=accumulation,
        warmup=_least_warmup(request, data) if request.stopping.auto_warmup else request.warmup,
        steps=request.steps,
        seed=request.seed,
        timeout_s=request.timeout_s,
        startup_timeout_s=request.startup_timeout_s,
        model=request.model,
        data=data,
        ddp=request.ddp,
        setting=setting_of(request, device, data),
        published=request.published,
        config=request.config,
        stopping=request.stopping,
        tune=request.tune,
        peak_flops_per_s=request.peak_flops_per_s,
        measure_peak=request.measure_peak,
        diagnose=request.diagnose,
        profile=request.profile,
        network_gbit=request.network_gbit,
    )


def _least_warmup(request: Request, data: DataSpec | None) -> int:
    """Each bucket once, and DDP's second step, in which it rebuilds its own. Some modes set in a step later."""
    late = request.tune.compile or request.ddp.static_graph or request.ddp.compression == "powersgd"
    return max(2, len(data.bucket_samples) if data else 1) + late


def setting_of(request: Request, device: str, data: DataSpec | None) -> str:
    model = request.model
    file, _, function = model.factory.rpartition(":")
    # After an edit, the earlier launches are on another curve.
    code = hashlib.sha256(Path(file).read_bytes()).hexdigest() if file.endswith(".py") else file
    if file.startswith("scaling.workloads."):  # and after an upgrade that changed a built-in model
        family = BUILT_IN_MODELS.joinpath(*file.split(".")[2:-1])
        code = digest([file, *(path.read_text("utf-8") for path in sorted(family.glob("*.py")))])
    elif model.is_script:
        code = script_hash(model)
    batch_size = "max" if request.config.get("batch_size") == "max" else request.batch_size
    sizes = (batch_size, request.global_batch_size, request.threads, request.loader_workers)
    clips = data and (data.fingerprint, data.bucket_samples)
    software = [
        importlib.metadata.version("torch"),
        sorted(pair for pair in os.environ.items() if splits_a_curve(pair[0])),
    ]
    # Keys at their defaults are left out, so that resume=true knows the launches of a release that lacked them.
    ddp = {key: value for key, value in vars(request.ddp).items() if value != getattr(DdpSpec, key, None)}
    options = {**vars(request.tune), "cache": data and bool(data.decoded_file), "epochs": request.stopping.epochs}
    options["accumulation"] = request.accumulation - 1
    chosen = sorted(pair for pair in options.items() if pair[1])
    return digest(
        [model.name, code, function, model.args, clips, sizes, device, request.precision, ddp, software, *chosen]
    )


def numbered(drafts: Sequence[Spec], earlier: Sequence[Spec]) -> list[Spec]:
    """Counts each point's launches on from the study's earlier ones."""
    last = Counter({(spec.setting, spec.gpus): spec.repeat for spec in sorted(earlier, key=lambda spec: spec.repeat)})
    specs = []
    for draft in drafts:
        last[draft.setting, draft.gpus] += 1
        specs.append(dataclasses.replace(draft, repeat=last[draft.setting, draft.gpus]))
    return specs
