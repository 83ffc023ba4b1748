"""Ending a rank that has failed, with a reason that the user can act on."""

import dataclasses
import os
import sys
import time
import traceback
from typing import NoReturn

from scaling.errors import UsageError, one_line
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.probes import memory
from scaling.rank.recurrence import where_error_recurs
from scaling.record.result import RankFailure
from scaling.record.secrets import clean_text


def fail(heartbeat: Heartbeat, error: BaseException, culprit: int | None = None) -> NoReturn:
    """Write the error to the rank's file, print its traceback, and end the process at once with exit code 1.

    `culprit` is the rank that is to blame, if that may be another.
    """
    try:
        failure = explain(error)
        recurs = where_error_recurs(error, heartbeat.steps_done)
        reason = clean_text(failure.reason)
        heartbeat.finish(failure=dataclasses.replace(failure, reason=reason, culprit=culprit, recurs=recurs))
        traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(1)  # An orderly exit can wait for ever on ranks that are inside a collective.


def explain(error: BaseException) -> RankFailure:
    """Turn an exception into a rank's failure, with a reason that tells the user what to do if the cause is known."""
    text = str(error)
    if memory.is_out_of_memory(error):
        return RankFailure("oom", one_line(error), time.time())
    if isinstance(error, UsageError):
        # From a loader's worker process, the message arrives with a traceback in front.
        _, _, message = text.rpartition(f"{UsageError.__name__}: ")
        reason = message.strip()
    elif "mixed torch.Tensor and DTensor" in text:
        reason = "A sharded weight was used outside its own module's forward. Leave that module out of Workload.units."
    elif "find_unused_parameters" in text:
        reason = "Some parameters took no part in the loss. Freeze them, or set ddp.find_unused_parameters=true."
    else:
        reason = one_line(error)
    return RankFailure("failed", reason, time.time())
