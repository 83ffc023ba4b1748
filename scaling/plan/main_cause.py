"""The cause and the remedy of an answer: a curve's main finding, or why it has none."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.causes import WORTH_EXPLAINING
from scaling.analysis.findings.caveats import VOIDING, caveats_of
from scaling.analysis.findings.network import TcpFallback
from scaling.analysis.findings.stability import Noisy
from scaling.analysis.phrases import as_sentence
from scaling.analysis.remarks import Cause, Remedy, having
from scaling.record.keys import as_typed_value
from scaling.record.model_kinds import kind_of_work
from scaling.record.spec import count_of

NO_REMEDY = "No setting of this tool is known to help with that."
HIDDEN_BY_NOISE = ("A loss cannot be told from the noise between launches.", "Launch each count more often.")


def cause_and_remedy(curve: Curve, variants: Sequence[Curve]) -> tuple[str, str]:
    """Return the main cause of the curve's loss, and what to do about it. For a void curve, it is what voids it.

    `variants` are the curves that the plan chose among.
    """
    voiding = having(caveats_of(curve), *VOIDING)
    if voiding and not isinstance(voiding[0], Cause):
        return as_sentence(voiding[0].text()), "Check the table, and how its columns were understood."
    # A fallback to TCP comes first, since it explains the communication that the shares would name.
    candidates = [*voiding, *having(curve.findings, TcpFallback), *curve.findings]
    main = next((finding for finding in candidates if isinstance(finding, Cause)), None)
    if main:
        return main.cause(), _untried_remedy(main, variants)
    if curve.kind != "measured":
        return _of_table(curve)
    return _without_finding(curve)


def _untried_remedy(cause: Cause, variants: Sequence[Curve]) -> str:
    """Return what to do about the cause, leaving out the changes that one of the variants has made already."""
    untried = [remedy for remedy in cause.remedies if not any(_has(variant, remedy) for variant in variants)]
    if untried or not cause.remedies:
        return replace(cause, remedies=untried).remedy() or NO_REMEDY
    tried = next(variant for variant in variants if _has(variant, cause.remedies[0]))
    return f"The variant “{tried.label}” has the remedy for that already, and was weighed for the count."


def _has(curve: Curve, remedy: Remedy) -> bool:
    """Return whether the curve was measured with all of the remedy's overrides."""
    settings = {f"{key}={as_typed_value(value)}" for key, value in curve.work.items()}
    return bool(remedy.overrides) and settings.issuperset(remedy.overrides)


def _of_table(curve: Curve) -> tuple[str, str]:
    """Return that a table does not show a cause, and what would."""
    worst = min(reversed(curve.points), key=lambda point: point.efficiency)
    return (
        "A table does not show where a step's time goes, so the cause of any loss is not known.",
        f"To see it, watch one job on {count_of(worst.gpus, curve.device)}: python -m scaling.watch -- COMMAND",
    )


def _without_finding(curve: Curve) -> tuple[str, str]:
    """Return why a measured curve has no cause to name, and what would show one."""
    is_launched_by_us = kind_of_work(curve.work).is_launched_by_us
    worst = min(curve.points, key=lambda point: point.efficiency)
    if having(curve.findings, Noisy):
        return HIDDEN_BY_NOISE
    if having(curve.findings, Superlinear):
        return "A speedup above the ideal hides any loss.", "Check the baseline first."
    if len(curve.points) > 1 and 1 - worst.efficiency < WORTH_EXPLAINING:
        return (
            f"Little is lost: every measured count keeps an efficiency of over {1 - WORTH_EXPLAINING:.0%}.",
            "The scaling needs no change.",
        )
    if len(curve.points) == 1 and is_launched_by_us:
        return "One count shows no loss of efficiency.", "Measure a second count."
    if len(curve.points) == 1 and worst.parts_s:
        return "No wait or pause that was seen takes much of its time.", "Nothing was found to change at this count."
    if worst.lost["other"] is None:
        remedy = "Measure it with diagnose=true, and enough steps." if is_launched_by_us else "Watch a longer job."
        return "The steps were not split into their parts, so the cause of any loss is not known.", remedy
    return HIDDEN_BY_NOISE
