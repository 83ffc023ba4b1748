"""The command line of `compare`: arguments in, text out."""

from scaling.interface.arguments import SOURCE, Parser, new_parser, with_table_flags
from scaling.interface.printing import answer


def main(argv: list[str]) -> int:
    """Run `compare`, and return its exit code: 1 if --fail-below saw a drop, 2 if it withheld a verdict, else 0."""
    flags = vars(_parser().parse_intermixed_args(argv))
    from scaling.compare.api import compare  # Imported late, so that --help does not wait for it.

    result = answer(compare, flags)
    if result.check and result.check.dropped:
        return 1
    if result.check and result.check.withheld:
        return 2
    return 0


def _parser() -> Parser:
    """Return the parser of the arguments of `compare`."""
    parser = new_parser("compare", "Sets studies or tables side by side: throughput, time, energy and cost.")
    add = parser.add_argument
    add("sources", nargs="+", metavar=SOURCE)
    add("--reference", metavar="NAME", help="a study, or a row's hardware (default: the first)")
    add("--price", action="append", metavar="NAME=MONEY", help="of an hour on one GPU or CPU rank")
    add("--prices", metavar="FILE", help="the same, as YAML lines of NAME: MONEY")
    add("--fail-below", metavar="0.95", help="exit 1 if a throughput ratio's whole interval is below this")
    add("--out", metavar="DIR", help="default: outputs/NAMES-comparison")
    return with_table_flags(parser)
