"""The command line of `run`: arguments in, text out."""

from scaling.interface.printing import print_closing, print_details


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.run.api import run_studies

    outcome = run_studies(argv, print_details)
    for result in outcome.results:
        print_closing(result)
    return 1 if outcome.failed else 0
