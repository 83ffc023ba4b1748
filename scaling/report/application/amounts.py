"""Amounts of work and of time, as an applicant would write them."""

from scaling.analysis.forecast.options import Needs
from scaling.record.durations import DAY_S, HOUR_S, MINUTE_S

LARGE_NUMBERS = {"trillion": 1e12, "billion": 1e9, "million": 1e6}
STATED_DIGITS = 10
ESTIMATE_DIGITS = 3


def work_of(needs: Needs) -> tuple[float, str]:
    """Return the amount of training that `needs` states, and its unit in the plural."""
    amounts = {
        "tokens": needs.tokens,
        "samples": needs.samples,
        "hours of audio": needs.audio_hours,
        "epochs": needs.epochs,
    }
    return next((amount, unit) for unit, amount in amounts.items() if amount)


def work_in_words(needs: Needs, factor: float = 1.0) -> str:
    """Return the work times `factor` with its unit, such as "50 epochs" or "300 billion tokens".

    An amount that the user stated keeps its digits. One that comes from training runs is rounded, and says "about".
    """
    amount, unit = work_of(needs)
    if needs.from_runs or factor != 1:
        return f"about {_number_in_words(amount * factor, ESTIMATE_DIGITS)} {unit}"
    if amount == 1:
        unit = unit.replace("hours", "hour").removesuffix("s")
    return f"{_number_in_words(amount, STATED_DIGITS)} {unit}"


def stated_time(seconds: float) -> str:
    """Return a time that the user stated, without trailing zeros, such as "6 h" or "90 s"."""
    if seconds >= 3 * DAY_S:  # From here on, the times beside it are in days too.
        return f"{seconds / DAY_S:,.4g} days"
    for unit, unit_s in (("h", HOUR_S), ("min", MINUTE_S)):
        if seconds >= 2 * unit_s or seconds == unit_s:
            return f"{seconds / unit_s:,.4g} {unit}"
    return f"{seconds:.4g} s"


def _number_in_words(number: float, digits: int) -> str:
    """Return a number with at most that many digits, as "1.4 trillion" where that loses none of them."""
    number = float(f"{number:.{digits}g}")
    for word, size in LARGE_NUMBERS.items():
        is_round = number == float(f"{number:.4g}")
        if number >= size and is_round:
            return f"{number / size:,.10g} {word}"
    return f"{number:,.15g}"
