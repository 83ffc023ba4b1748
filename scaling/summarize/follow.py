"""`summarize --follow`: showing a study's watched jobs again and again while they run."""

import time
from collections.abc import Sequence
from pathlib import Path

from scaling.console import say, stdout
from scaling.interface.printing import print_text
from scaling.summarize.api import as_it_stands

MIN_INTERVAL_S = 2.0
MAX_BUSY_SHARE = 0.1  # of the time that reading takes. It usually runs on a login node, which others share.


def follow(studies: Sequence[Path]) -> None:
    """Print the studies whenever they have changed, until they have a watched job and none of them runs any more."""
    shown = None
    while True:
        start_s = time.monotonic()
        result = as_it_stands(studies)
        jobs = result.as_json()["jobs"]
        if jobs and not any(job["state"] in ("running", "stalled") for job in jobs):
            return
        if not jobs and shown is None:
            say("Waiting for a watched job to take its first step. Ctrl-C ends this, and never the job.")
            shown = ""
        text = result.as_text()
        if jobs and text != shown:
            stdout.clear()  # This does nothing unless it is a terminal.
            print_text(result)
            shown = text
        reading_s = time.monotonic() - start_s
        time.sleep(max(MIN_INTERVAL_S, reading_s / MAX_BUSY_SHARE))
