"""The command line of `prepare`: arguments in, text out."""


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.prepare.api import prepare

    prepare(argv)
    return 0
