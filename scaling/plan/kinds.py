"""From a plan to what an application needs of it: its counts, the chosen one, and its assumptions in plain words."""

from scaling.analysis.curves.audio import AudioStated
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.forecast.request import PlannedCount, RunKind
from scaling.analysis.remarks import Remark, having
from scaling.analysis.units import size
from scaling.plan.forecasts import FAR_FACTOR
from scaling.plan.notes import (
    BatchAssumed,
    BestBaseline,
    CompressionAssumed,
    EpochIsCorpus,
    LoggedLink,
    NoNodeSize,
    NoStragglersSeen,
    OtherRanksPerNode,
    ScalingGuessed,
    StatedConditions,
)
from scaling.plan.planning import Plan
from scaling.plan.target_notes import BaselineUntrained, OtherModel, WorkAtBatch

DEFAULT_NAME = "Training"


def kind_of(plan: Plan, name: str = DEFAULT_NAME) -> RunKind:
    """Return the plan as one kind of run of a request."""
    options = {(option.label, option.gpus): option for option in plan.options}
    counts = {}
    for forecast in (plan, *plan.variants):
        with_figure = [count for count in forecast.by_count() if (forecast.label, count.gpus) in options]
        if with_figure:
            counts[forecast.label] = [PlannedCount(count, options[forecast.label, count.gpus]) for count in with_figure]
    chosen = _chosen(plan, counts.get(plan.label, []))
    return RunKind(
        name=name,
        label=plan.label,
        device=plan.device,
        needs=plan.needs,
        counts=counts,
        chosen=chosen,
        self_test=plan.self_test,
        to_target=plan.convergence is not None,
        assumptions=_assumptions(plan, chosen),
    )


def _chosen(plan: Plan, counts: list[PlannedCount]) -> PlannedCount | None:
    """Return the count to request, or None if the answer is withheld, nothing fits, or no work was stated."""
    advice = plan.recommendation
    if advice.withheld or not advice.wall_s:
        return None
    # A recommendation that has a time and no count is that of a plan with only one count.
    return next(count for count in counts if advice.gpus in (None, count.prediction.gpus))


def _assumptions(plan: Plan, chosen: PlannedCount | None) -> list[str]:
    """Return what a reviewer must know of the plan's assumptions. Those of predictions count only if one is shown."""
    statements = [_target_statement(plan)]
    statements += [_statement(note) for note in plan.notes]
    shown = [*plan.known, chosen.prediction] if chosen else plan.known
    if any(count.basis not in MEASURED for count in shown):
        statements += [_prediction_statement(note) for note in plan.notes]
    if chosen and chosen.prediction.gpus > FAR_FACTOR * plan.known[-1].gpus:
        statements.append(
            f"The requested count is over {FAR_FACTOR} times the largest that was timed, so its rate is little more "
            "than a guess."
        )
    return [statement for statement in statements if statement]


def _target_statement(plan: Plan) -> str | None:
    """Return the sentences that say what the work to the target rests on, or None if the plan has no target."""
    if not plan.convergence:
        return None
    batches = [level.global_batch_size for level in plan.convergence.batches if level.reached]
    origin = "our training runs" if plan.convergence.runs else "an imported table of training runs"
    labels = [note.text() for note in having(plan.convergence.notes, *MAIN_CAVEATS) if plan.convergence.runs]
    if labels:
        origin += f" ({'; '.join(labels)})"
    return (
        f"The work that reaches the target grows with the global batch, by a law that we fitted to {origin}. They "
        f"reached it at global batches of {min(batches):,} to {max(batches):,}, and outside that range the law is "
        "extrapolated."
    )


def _statement(note: Remark) -> str | None:
    """Return a note on the work or the efficiencies as a sentence, or None if a reviewer has no use for it."""
    match note:
        case BestBaseline():
            return "Speedup is over each variant's own baseline, and efficiency is against the fastest variant's."
        case WorkAtBatch():
            return f"We take our stated work to be what a global batch of {note.batch:,} needs."
        case EpochIsCorpus() | OtherModel() | AudioStated():
            return _as_sentence(note)
        case BaselineUntrained():
            return "No training run had the baseline's global batch, so each efficiency rests on the law's estimate."
    return None


def _prediction_statement(note: Remark) -> str | None:
    """Return a note on the predictions as a sentence, or None if a reviewer has no use for it."""
    match note:
        case NoNodeSize() if note.assumed:
            return f"The prediction assumes nodes of {note.assumed}."
        case NoNodeSize() if note.one_node:
            return "The prediction assumes that all ranks share one node."
        case ScalingGuessed():
            return "The table does not say whether its scaling is weak or strong, so we judged that from its curve."
        case LoggedLink():
            return (
                f"The prediction uses an all-reduce that nccl-tests timed on {note.ranks} GPUs, with a bus bandwidth "
                f"of {size(note.sent.bus_bytes_per_s)}/s at the size of our largest message."
            )
        case OtherRanksPerNode():
            return f"The network was measured with {note.measured} of a node's ranks, and we will use {note.planned}."
        case NoStragglersSeen() | BatchAssumed() | CompressionAssumed() | StatedConditions():
            return _as_sentence(note)
    return None


def _as_sentence(note: Remark) -> str:
    """Return the text of a note that holds no advice, with a capital letter and a full stop."""
    text = note.text()
    return f"{text[0].upper()}{text[1:]}."
