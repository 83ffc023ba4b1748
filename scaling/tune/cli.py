"""The command line of `tune`: arguments in, text out."""

from scaling.interface.arguments import SOURCE, Parser, parser_with_keys
from scaling.interface.printing import with_overrides


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags, overrides = _parser().parse_known_args(argv)
    from scaling.tune.api import tune  # Imported late, so that --help does not wait for it.

    return with_overrides(tune, overrides, vars(flags))


def _parser() -> Parser:
    parser = parser_with_keys(
        "tune", "Tries the remedies that the diagnosis suggests, and proves the gain on fresh launches."
    )
    parser.add_argument("--budget", metavar="20min", help="of wall time, for the search and the proof (default: 20min)")
    parser.add_argument(
        "--allow", metavar="batch,numerics", help="kinds of change that alter the training's mathematics"
    )
    parser.add_argument(
        "--try",
        dest="also",
        action="append",
        metavar="NAME=A,B",
        help="a key, or an argument of your script, and its values; may be repeated",
    )
    parser.add_argument("--convergence", metavar=SOURCE, help="judge a larger batch by time to the target")
    return parser
