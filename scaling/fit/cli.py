"""The command line of `fit`: arguments in, text out."""

from scaling.interface.arguments import Parser, parser_with_keys
from scaling.interface.printing import with_overrides


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags, overrides = _parser().parse_known_args(argv)
    from scaling.fit.api import fit  # Imported late, so that --help does not wait for it.

    return with_overrides(fit, overrides, vars(flags))


def _parser() -> Parser:
    parser = parser_with_keys("fit", "Tells each rank's memory, by count and strategy. It needs no GPU.")
    parser.add_argument("--memory", metavar="80GB", help="of one device, as it is sold, or exactly, as in 81559MiB")
    parser.add_argument("--host-memory", metavar="16GB", help="the most that a script may take of this machine")
    return parser
