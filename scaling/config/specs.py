"""The launches of a study, in the order in which they run."""

import dataclasses
import math
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.config.data import DataRequest, data_spec, load_subset
from scaling.config.hardware import settle
from scaling.config.request import SPEECH_FACTORIES, Request
from scaling.data.subset import Subset, check_transcripts_fit
from scaling.errors import UsageError
from scaling.launchers.machine import Machine
from scaling.study.spec import Spec
from scaling.study.store import stored_specs


@dataclass(frozen=True)
class StudyPlan:
    folder: Path
    specs: list[Spec]
    subsets: dict[DataRequest, Subset]
    mlflow: bool


def plan_studies(requests: Sequence[Request], machine: Machine, command: str) -> list[StudyPlan]:
    """Checks every point of every study, and writes nothing to any."""
    folders = dict.fromkeys(request.study_dir for request in requests)
    return [
        _plan_study(folder, [request for request in requests if request.study_dir == folder], machine, command)
        for folder in folders
    ]


def _plan_study(folder: Path, requests: Sequence[Request], machine: Machine, command: str) -> StudyPlan:
    earlier = stored_specs(folder)
    study_id = earlier[0].study_id if earlier else uuid.uuid4().hex
    subsets: dict[DataRequest, Subset] = {}
    points: list[tuple[Spec, int]] = []
    for request in requests:
        settled = settle(request, machine, earlier)
        batches = {gpus: split_batch(request.batch_size, request.global_batch_size, gpus) for gpus in settled.counts}
        if request.data and request.data not in subsets:
            subsets[request.data] = load_subset(request.data)
        if request.data and request.model.factory in SPEECH_FACTORIES:
            check_transcripts_fit(subsets[request.data], request.model.args["time_stride"])
        data = data_spec(request.data, subsets[request.data]) if request.data else None
        for gpus, (micro_batch, accumulation) in batches.items():
            spec = Spec(
                gpus=gpus,
                device=settled.device,
                precision=settled.precision,
                threads=settled.threads,
                loader_workers=settled.loader_workers,
                batch_size=request.batch_size,
                global_batch_size=request.global_batch_size,
                micro_batch=micro_batch,
                accumulation=accumulation,
                warmup=request.warmup,
                steps=request.steps,
                seed=request.seed,
                timeout_s=request.timeout_s,
                startup_timeout_s=request.startup_timeout_s,
                model=request.model,
                data=data,
                ddp=request.ddp,
                published=request.published,
                config=request.config,
                command=command,
                study_id=study_id,
            )
            points.append((spec, request.repeats))
    return StudyPlan(folder, _interleave(points, earlier), subsets, any(request.mlflow for request in requests))


def split_batch(batch_size: int, global_batch_size: int | None, gpus: int) -> tuple[int, int]:
    """A rank's samples in a forward pass, and its passes in a step. The global batch is kept exactly."""
    if global_batch_size is None:
        return batch_size, 1
    share, left_over = divmod(global_batch_size, gpus)
    if left_over:
        raise UsageError(
            f"global_batch_size={global_batch_size} cannot be shared equally among {gpus} ranks. Use a multiple of "
            f"every count, such as {(share + 1) * gpus} for this one."
        )
    passes = math.ceil(share / batch_size)
    for accumulation in range(passes, min(2 * passes, share) + 1):
        if share % accumulation == 0 and (accumulation == 1 or 2 * share // accumulation >= batch_size):
            return share // accumulation, accumulation
    raise UsageError(
        f"global_batch_size={global_batch_size} gives each of {gpus} ranks {share} samples, which make no equal "
        f"batches near batch_size={batch_size}. Use global_batch_size={passes * batch_size * gpus}."
    )


def _interleave(points: Sequence[tuple[Spec, int]], earlier: Sequence[Spec]) -> list[Spec]:
    """1, 2, 4, 1, 2, 4: a machine that drifts then slows every count alike."""
    done = Counter(spec.point for spec in earlier)
    specs = []
    for turn in range(max(repeats for _, repeats in points)):
        for spec, repeats in points:
            if turn < repeats:
                done[spec.point] += 1
                specs.append(dataclasses.replace(spec, repeat=done[spec.point]))
    return specs
