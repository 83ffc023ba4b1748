"""The batch script of a submitted job. Its header is the scheduler's, and the rest is the same for all."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.execution.schedulers.site import Site
from scaling.record import secrets
from scaling.record.jobs import JobFiles

# A set-up line may print a secret, as it does under `set -x`. The pause lets the last lines through after a failure.
START_MASKING_SECRETS = f"""\
without_secrets() {{
    while IFS= read -r line || [ -n "$line" ]; do
        for name in "${{!{secrets.PREFIX}@}}"; do line=${{line//"${{!name}}"/***}}; done
        printf '%s\\n' "$line"
    done
}}
trap 'sleep 1' EXIT
exec 3>&1 > >(without_secrets) 2>&1"""
STOP_MASKING_SECRETS = "exec >&3 2>&3 3>&-"  # Descriptor 3 has kept the original output.


def render(header: Sequence[str], site: Site, files: JobFiles, cwd: Path) -> str:
    """Return the text of a batch script, which runs the site's set-up lines in `cwd` and then the job's launches."""
    job_command = [sys.executable, "-m", "scaling.job", str(files.folder)]
    lines = [
        "#!/bin/bash",
        *header,
        "",
        f"cd {shlex.quote(str(cwd))} || exit",
        *_setup_lines(site.setup),
        # With exec, a cancellation or the time limit reaches the sweep, which ends its ranks and keeps its results.
        f"exec {shlex.join(job_command)}",
    ]
    return "\n".join(lines) + "\n"


def _setup_lines(setup: Sequence[str]) -> list[str]:
    """Return the shell lines that run a site's set-up, and keep any secrets out of its output.

    Under `set -e`, a line that fails ends the job before it measures in the wrong environment.
    """
    if not setup:
        return []
    if not secrets.known_values():
        return ["set -e", *setup]
    return [START_MASKING_SECRETS, "set -e", *setup, STOP_MASKING_SECRETS]
