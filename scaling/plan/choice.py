"""Which count to ask for. `Recommendation` is part of `plan --json`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.costs import FLOOR, efficiency_floor
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.remarks import Remark
from scaling.plan.advice import AskFor, NodeHoursRequest, NoneEfficient, NoneFits, NoNodeHours, OnlyCount, StatedCaveat

EARLIER_FLOOR = "efficiency floor at a smaller count"  # Among an option's misses.


@dataclass(frozen=True, kw_only=True)
class Recommendation(Option):
    """The option to ask for. `gpus` is None when nothing fits, when there is only one count, or when it is withheld."""

    message: Remark
    request: Remark | None = None  # Its node-hours, with the arithmetic.
    left_out: Remark | None = None  # What its time does not include.
    doubts: Sequence[StatedCaveat] = ()  # The caveats on the input.
    withheld: bool = False  # A caveat, or a training run that is missing, could overturn it.


def speed_of(option: Option) -> float:
    """Return the option's speed as its efficiency times its GPUs, or 0 if either is unknown.

    Speeds of different variants can be compared, since all efficiencies are against the same baseline.
    """
    return (option.efficiency or 0.0) * (option.gpus or 0)


def best_of(options: Sequence[Option], needs: Needs) -> Option | None:
    """Return the fastest option that keeps every limit or, with a deadline, the cheapest. None if none keeps them."""
    fitting = [option for option in options if not option.misses]
    if not needs.deadline_s:
        return max(fitting, key=speed_of, default=None)
    # A computing centre bills a part of a node as a whole one.
    billed_by_node = needs.is_request and all(option.nodes for option in fitting)

    def billed_s(option: Option) -> float:
        """Return the node-seconds or GPU-seconds that the option is billed for."""
        units = option.nodes if billed_by_node else option.gpus
        return (units or 0) * (option.wall_s or 0)

    return min(fitting, key=billed_s, default=None)


def not_past_the_floor(options: Sequence[Option]) -> list[Option]:
    """Return the options, ruling out each prediction for more GPUs than a count that was measured as too inefficient.

    The floor is the lowest efficiency that the user accepts. Once a variant was measured below it, a prediction that a
    larger count is above it again is not trusted. Such an option gets EARLIER_FLOOR among its `misses`, the limits that
    it breaks.
    """
    inefficient = [option for option in options if option.basis in MEASURED and FLOOR in option.misses]

    def ruled_out_if_past_floor(option: Option) -> Option:
        """Return the option, plus EARLIER_FLOOR if a smaller count of its variant was measured below the floor."""
        if option.basis in MEASURED or FLOOR in option.misses:
            return option
        of_variant = [measured for measured in inefficient if measured.label == option.label]
        if any((measured.gpus or 0) < (option.gpus or 0) for measured in of_variant):
            return replace(option, misses=(*option.misses, EARLIER_FLOOR))
        return option

    return [ruled_out_if_past_floor(option) for option in options]


def only_seems_faster(option: Option, options: Sequence[Option]) -> bool:
    """Return whether the option is a prediction that should lose to a rival variant at the same GPU count.

    That is so if the rival was the faster where both were measured, and the option is not now clearly ahead: the low
    end of its efficiency's interval does not exceed the rival's efficiency.
    """
    if option.basis in MEASURED:
        return False
    lowest_efficiency = option.efficiency_interval[0] if option.efficiency_interval else 0.0
    rivals = [other for other in options if other.gpus == option.gpus and other.label != option.label]
    for rival in rivals:
        rival_may_be_ahead = (rival.efficiency or 0.0) >= lowest_efficiency
        if rival_may_be_ahead and _was_measured_faster(rival.label, option.label, options):
            return True
    return False


def _was_measured_faster(label: str | None, other_label: str | None, options: Sequence[Option]) -> bool:
    """Return whether the first variant beat the other at the largest count at which both were measured."""

    def measured_efficiencies(wanted: str | None) -> dict[int, float]:
        """Return the measured efficiencies of the variant with that label, by GPU count."""
        measured = [option for option in options if option.label == wanted and option.basis in MEASURED]
        return {option.gpus or 0: option.efficiency or 0.0 for option in measured}

    first = measured_efficiencies(label)
    other = measured_efficiencies(other_label)
    shared_counts = first.keys() & other.keys()
    if not shared_counts:
        return False
    return first[max(shared_counts)] > other[max(shared_counts)]


def recommend(curve: Curve, options: Sequence[Option], needs: Needs) -> Recommendation:
    """Return the option to ask for, with a message that explains the choice, or why no option can be recommended.

    An option is a GPU count with its time and cost, and they are sorted by count. If there is only one count, its time
    and cost are returned, but `gpus` is None.
    """
    best = best_of(options, needs)
    if not best:
        return Recommendation(gpus=None, message=_nothing_fits(curve, options))
    node_hours_message = _request(curve, best, needs)
    if len({option.gpus for option in options}) == 1:
        one_count_message = OnlyCount(best, curve.device, has_variants=len(options) > 1)
        time_and_cost = replace(best, gpus=None, efficiency=None)
        return Recommendation(**vars(time_and_cost), message=one_count_message, request=node_hours_message)
    message = AskFor(
        best,
        needs,
        curve.device,
        floor=efficiency_floor(needs),
        has_variants=len({option.label for option in options}) > 1,
        is_largest=best.gpus == options[-1].gpus,
    )
    return Recommendation(**vars(best), message=message, request=node_hours_message)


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
        unit = curve.unit.replace("tokens", "samples")  # The amount is in samples, even if the curve counts tokens.
    # `at_batch` is set under --convergence. The work to a training target differs from count to count, so no single
    # amount can be quoted.
    if needs.at_batch:
        amount = None
    return NodeHoursRequest(best, needs, amount, unit)


def _nothing_fits(curve: Curve, options: Sequence[Option]) -> Remark:
    """Return the remark that no option keeps the limits, with the fastest and the cheapest if they have times."""
    timed = [option for option in options if option.wall_s and option.gpu_hours and option.gpus]
    if not timed:
        return NoneEfficient()
    return NoneFits(
        largest_gpus=options[-1].gpus,
        fastest=min(timed, key=lambda option: option.wall_s or 0.0),
        cheapest=min(timed, key=lambda option: option.gpu_hours or 0.0),
        device=curve.device,
        has_variants=len({option.label for option in timed}) > 1,
    )
