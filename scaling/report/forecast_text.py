"""The words for times and predictions that the report and `plan` share."""

from scaling.analysis.forecast.backtest import SelfTest
from scaling.analysis.forecast.options import Option
from scaling.analysis.units import duration
from scaling.record.spec import count_of
from scaling.report.tables import UNKNOWN, span


def wall_time(option: Option) -> str:
    """Return the time to solution as text, with "at least" if it leaves out a part, such as the start-up."""
    if not option.wall_s:
        return UNKNOWN
    return f"at least {duration(option.wall_s)}" if option.leaves_out else duration(option.wall_s)


def self_test_sentence(test: SelfTest, device: str | None) -> str:
    """Return the sentence that reports a self-test of the forecast.

    In that test, one measured count of GPUs is hidden, and its speedup is predicted from the smaller counts.
    """
    hidden = f"{count_of(test.gpus, device)} hidden"
    if test.used_its_link:  # The prediction did use the all-reduce that was measured at the hidden count.
        hidden += ", but for their all-reduce"
    sentence = (
        f"Self-test: with {hidden}, the prediction is {test.predicted_speedup:.2f} ({span(test.speedup_interval)}) "
        f"against {test.measured_speedup:.2f}, an error of {test.error:+.1%}."
    )
    if not test.held:  # The measured speedup lies outside the predicted interval.
        sentence += " The interval missed it, so trust the predictions less than it says."
    return sentence
