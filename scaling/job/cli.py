"""The command line of `job`: arguments in, text out."""

from pathlib import Path

from scaling.errors import UsageError
from scaling.interface.printing import print_closing, print_details


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.job.api import run_job

    if len(argv) != 1:
        raise UsageError("scaling.job takes a job's folder, and is started by its script. Use python -m scaling.run.")
    return 1 if run_job(Path(argv[0]), print_details, print_closing) else 0
