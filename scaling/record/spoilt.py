"""Launches that ended well, and whose rates mean nothing because another launch took their devices."""

from scaling.record.result import RankResult, Result
from scaling.record.spec import Spec

MAX_CORE_WAIT = 0.05  # of the window


def unless_spoilt(spec: Spec, result: Result) -> Result:
    """Return a result with the status "spoilt" and no figures if another launch slowed this one, or else `result`.

    The result on the disk is not changed.
    """
    if spec.timing.search_for_ranks:  # It searched for the largest batch, so its speed does not matter.
        return result
    for rank in result.ranks:
        if reason := _interference(spec, rank):
            if spec.model.kind.is_launched_by_us:
                reason += ". To do it again, add resume=true"
            return Result("spoilt", reason, result.finished_unix_s)
    return result


def _interference(spec: Spec, rank: RankResult) -> str | None:
    """Return in words how another launch slowed this rank, or None if none did.

    `neighbours` are the other launches that used its devices meanwhile. On a GPU, any of them counts. On a CPU, they
    count only if the rank often had to wait for a core.
    """
    window = rank.window
    if not window.neighbours:
        return None
    if spec.device == "cuda":
        return f"it shared a GPU with {window.neighbours[0]}"
    waiting_share = (window.core_wait_s or 0.0) / window.window_s
    if waiting_share > MAX_CORE_WAIT:
        return f"it waited for a core for {waiting_share:.0%} of its window, while {window.neighbours[0]} ran"
    return None
