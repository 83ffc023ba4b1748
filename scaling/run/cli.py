"""The command line of `run`: arguments in, text out."""

from scaling.interface.printing import print_text


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.run.api import run_studies

    return 1 if run_studies(argv, print_text).failed else 0
