"""Facts about a finished launch that several parts of a search need."""

from scaling.analysis.curves.breakdown import breakdown
from scaling.analysis.curves.figures import launch_figures
from scaling.record.spec import Trial
from scaling.record.store import Run


def trial_of(run: Run) -> Trial:
    """Return the record of a launch's part in its search: its changes, and whether it belongs to the proof."""
    assert run.spec.origin.trial
    return run.spec.origin.trial


def wall_time_s(run: Run) -> float:
    """Return the seconds that a launch took from start to end, with its start-up."""
    return run.result.finished_unix_s - run.spec.origin.created_unix_s


def seen_batch(run: Run) -> float:
    """Return the global batch that a launch was seen to take, which a script's own argument may have changed."""
    return launch_figures(run.result).samples_per_step


def step_shares(run: Run) -> dict[str, float]:
    """Return the share of a launch's step that went to each part, such as "input". It is empty without a diagnosis."""
    step = breakdown(run)
    return step.shares() if step else {}
