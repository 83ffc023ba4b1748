"""The command line of `converge`: arguments in, text out."""

from scaling.interface.arguments import Parser, parser_with_keys
from scaling.interface.printing import with_overrides


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags, overrides = _parser().parse_known_args(argv)
    from scaling.converge.api import converge  # Imported late, so that --help does not wait for it.

    return with_overrides(converge, overrides, vars(flags))


def _parser() -> Parser:
    """Return the parser of the command's own flags. The other arguments are KEY=VALUE overrides."""
    parser = parser_with_keys(
        "converge", "Trains to a target at each of converge.batches, and finds the critical batch."
    )
    parser.add_argument("--budget", metavar="2h", help="the same as converge.budget")
    return parser
