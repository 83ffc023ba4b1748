"""Which count to ask for, and what the work would take on each. These classes are part of `plan --json`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.advice import AskFor, NodeHoursRequest, NoneEfficient, NoneFits, NoNodeHours, OnlyCount
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError

USUAL_FLOOR = 0.75  # where no limit is given
LIMITS = ("efficiency floor", "deadline", "budget")
EARLIER_FLOOR = "efficiency floor at a smaller count"


@dataclass(frozen=True)
class StatedCaveat(Remark):
    """A caveat on a plan's input, as it is printed beside the recommendation."""

    caveat: Remark
    label: str | None  # Its curve's, where there are several.
    overturns: bool

    def text(self) -> str:
        text = "Caveat"
        if self.label:
            text += f" about “{self.label}”"
        if self.overturns:
            text += ", which could change the answer"
        return f"{text}: {self.caveat.text()}"


@dataclass(frozen=True, kw_only=True)
class Recommendation(Option):
    """`gpus` is None when nothing fits, when there is only one count, or when it is withheld."""

    message: Remark
    request: Remark | None = None  # its node-hours, with the arithmetic
    left_out: Remark | None = None  # what its time lacks
    doubts: Sequence[StatedCaveat] = ()  # The caveats on the input.
    withheld: bool = False  # since one of them could overturn it


def options(curve: Curve, counts: Sequence[Prediction], needs: Needs, handicap: float = 1.0) -> list[Option]:
    """`handicap` is its baseline's rate on each GPU over the best variant's, against which efficiency is then taken."""
    samples, baseline_s = _work(curve, needs)
    if baseline_s is None and (needs.deadline_s or needs.budget or needs.max_gpu_hours or needs.is_request):
        raise UsageError(
            "A deadline, a budget or a request needs the work. Add --tokens, --samples, --audio-hours or --epochs."
        )
    if needs.budget and not needs.price:
        raise UsageError("--budget is money, and needs --price. For a budget in GPU-hours, use --gpu-hours.")
    points, found = {point.gpus: point for point in curve.points}, []
    for count in counts:
        if count.speedup is None or count.efficiency is None:
            continue
        point = points[count.gpus] if count.basis == "measured" else None
        if point and point.epoch_timed and point.epoch_s and needs.epochs and curve.data.is_whole_corpus:
            wall_s: float | None = needs.epochs * point.epoch_s
        elif needs.tokens and count.tokens_per_s:
            wall_s = needs.tokens / count.tokens_per_s
        elif samples and count.samples_per_s:  # under a what-if, the speedup is over another baseline
            wall_s = samples / count.samples_per_s
        else:
            wall_s = baseline_s and baseline_s / count.speedup
        low, high = (bound / count.speedup for bound in count.speedup_interval or (count.speedup, count.speedup))
        slow, fast = low, high
        if point and point.samples_per_s and point.samples_per_s_ci:  # a time does not carry the baseline's noise
            slow, fast = (bound / point.samples_per_s for bound in point.samples_per_s_ci)
        gpu_hours = wall_s and wall_s * count.gpus / 3600
        joules = point.joules_per_sample if point else None
        efficiency = handicap * count.efficiency
        misses = missed_limits(needs, count.gpus, efficiency, wall_s)
        at_worst = missed_limits(needs, count.gpus, efficiency * low, wall_s and wall_s / slow)
        found.append(
            Option(
                gpus=count.gpus,
                basis=count.basis,
                label=curve.label,
                nodes=count.nodes,
                efficiency=efficiency,
                efficiency_interval=(efficiency * low, efficiency * high) if low < high else None,
                wall_s=wall_s,
                wall_interval_s=(wall_s / fast, wall_s / slow) if wall_s and slow < fast else None,
                gpu_hours=gpu_hours,
                node_hours=count.nodes * wall_s / 3600 * needs.times if count.nodes and wall_s else None,
                cost=gpu_hours * needs.price if gpu_hours and needs.price else None,
                energy_kwh=joules * samples / 3.6e6 if joules and samples else None,
                misses=misses,
                at_risk=tuple(limit for limit in at_worst if limit not in misses),
            )
        )
    return found


def not_past_the_floor(choices: Sequence[Option]) -> list[Option]:
    """Return the options, with each prediction ruled out that lies past a measured count which misses the floor."""
    missed = [option for option in choices if option.basis in MEASURED and "efficiency floor" in option.misses]

    def checked(option: Option) -> Option:
        if option.basis in MEASURED or "efficiency floor" in option.misses:
            return option
        if any(miss.label == option.label and (miss.gpus or 0) < (option.gpus or 0) for miss in missed):
            return dataclasses.replace(option, misses=(*option.misses, EARLIER_FLOOR))
        return option

    return [checked(option) for option in choices]


def best_of(choices: Sequence[Option], needs: Needs) -> Option | None:
    """With a deadline, the cheapest count that keeps every limit. Without one, the fastest."""
    fitting = [option for option in choices if not option.misses]
    if needs.deadline_s:
        by_nodes = needs.is_request and all(option.nodes for option in fitting)
        return min(
            fitting, key=lambda one: ((one.nodes if by_nodes else one.gpus) or 0) * (one.wall_s or 0), default=None
        )
    return max(fitting, key=lambda option: (option.efficiency or 0.0) * (option.gpus or 0), default=None)


def moved(option: Option, needs: Needs, efficiency: float | None, wall_s: float | None) -> Option:
    """As it would be with those figures."""
    gpus = option.gpus or 0
    misses = missed_limits(needs, gpus, efficiency or 0.0, wall_s)
    misses += tuple(miss for miss in option.misses if miss not in LIMITS)
    return dataclasses.replace(option, efficiency=efficiency, wall_s=wall_s, misses=misses)


def recommend(curve: Curve, choices: Sequence[Option], needs: Needs) -> Recommendation:
    """Return the best of the choices with the sentences that give it, or the reason why there is none."""
    best = best_of(choices, needs)
    if not best:
        return Recommendation(gpus=None, message=_nothing_fits(curve, choices))
    request = _request(curve, best, needs)
    if len({option.gpus for option in choices}) == 1:
        only = OnlyCount(best, curve.device, has_variants=len(choices) > 1)
        unchosen = dataclasses.replace(best, gpus=None, efficiency=None)
        return Recommendation(**vars(unchosen), message=only, request=request)
    message = AskFor(
        best,
        needs,
        curve.device,
        floor=_floor(needs),
        has_variants=len({option.label for option in choices}) > 1,
        is_largest=best.gpus == choices[-1].gpus,
    )
    return Recommendation(**vars(best), message=message, request=request)


def _request(curve: Curve, best: Option, needs: Needs) -> Remark | None:
    """Return the remark that works out the node-hours to ask for, if the user is making such a request."""
    if not (needs.is_request and best.wall_s):
        return None
    if not best.node_hours:
        return NoNodeHours()
    if needs.tokens:
        amount: float | None = needs.tokens
        unit = "tokens"
    else:
        amount = needs.samples
        unit = curve.unit.replace("tokens", "samples")
    if needs.at_batch:  # The work to a target differs from count to count.
        amount = None
    return NodeHoursRequest(best, needs, amount, unit)


def _floor(needs: Needs) -> float | None:
    return needs.min_efficiency or (None if needs.deadline_s or needs.budget or needs.max_gpu_hours else USUAL_FLOOR)


def missed_limits(needs: Needs, gpus: int, efficiency: float, wall_s: float | None) -> tuple[str, ...]:
    gpu_hours = (wall_s or 0.0) * gpus / 3600 * needs.times
    broken = {
        "efficiency floor": efficiency < (_floor(needs) or 0.0),
        "deadline": needs.deadline_s and (wall_s or 0.0) > needs.deadline_s,
        "budget": (needs.budget and gpu_hours * (needs.price or 0.0) > needs.budget)
        or (needs.max_gpu_hours and gpu_hours > needs.max_gpu_hours),
    }
    return tuple(limit for limit, is_broken in broken.items() if is_broken)


def _work(curve: Curve, needs: Needs) -> tuple[float | None, float | None]:
    """In samples, and in the baseline's seconds."""
    first = curve.points[0]
    if needs.epochs and not curve.data.is_whole_corpus and first.audio_s_per_s:
        if not curve.data.corpus_audio_s:
            raise UsageError(
                "--epochs needs the size of the corpus, and this study knows only the clips that it timed. Give the "
                "hours of all epochs with --audio-hours. python -m scaling.prepare prints those of one."
            )
        seconds = needs.epochs * curve.data.corpus_audio_s / first.audio_s_per_s
    elif needs.epochs:
        if not first.epoch_s:
            raise UsageError("--epochs needs the size of the data set, which is not known here. Use --samples.")
        seconds = needs.epochs * first.epoch_s
    elif needs.tokens:
        if not first.tokens_per_s:
            raise UsageError(
                f'--tokens needs a rate in tokens, which "{curve.label}" lacks. Give a script model.tokens_per_sample, '
                "or a table a column tokens/s. Or use --samples."
            )
        seconds = needs.tokens / first.tokens_per_s
    elif needs.audio_hours:
        if not first.audio_s_per_s:
            raise UsageError("--audio-hours needs a study of speech. Use --samples or --epochs.")
        seconds = 3600 * needs.audio_hours / first.audio_s_per_s
    elif needs.samples:
        if not first.samples_per_s:
            raise UsageError("--samples needs a rate, and this table has none. For a table of seconds, use --epochs.")
        seconds = needs.samples / first.samples_per_s
    else:
        return None, None
    return first.samples_per_s and seconds * first.samples_per_s, seconds


def _nothing_fits(curve: Curve, choices: Sequence[Option]) -> Remark:
    """Return the remark that no choice keeps the limits, with the fastest and the cheapest if they have times."""
    timed = [option for option in choices if option.wall_s and option.gpu_hours and option.gpus]
    if not timed:
        return NoneEfficient()
    return NoneFits(
        largest_gpus=choices[-1].gpus,
        fastest=min(timed, key=lambda option: option.wall_s or 0.0),
        cheapest=min(timed, key=lambda option: option.gpu_hours or 0.0),
        device=curve.device,
        has_variants=len({option.label for option in timed}) > 1,
    )
