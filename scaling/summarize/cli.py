"""The command line of `summarize`: arguments in, text out."""

from scaling.errors import UsageError
from scaling.interface.arguments import SOURCE, Parser, add_notes_flag, new_parser, with_table_flags
from scaling.interface.printing import answer
from scaling.paths import last_study


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags = vars(_parser().parse_intermixed_args(argv))
    from scaling.summarize.api import summarize  # Imported late, so that --help does not wait for it.

    if flags.pop("follow"):
        _follow(flags["sources"], as_json=flags["json"])
    answer(summarize, flags)
    return 0


def _follow(sources: list[str], *, as_json: bool) -> None:
    """Show the studies until their watched jobs have ended."""
    from scaling.interface.sources import distinct
    from scaling.summarize.follow import follow

    studies = distinct(sources) or [last_study()]
    if as_json or not all(study.is_dir() for study in studies):
        raise UsageError("--follow shows a study's folder as text. Name such a folder, and leave --json out.")
    follow(studies)


def _parser() -> Parser:
    """Return the parser of the arguments of `summarize`."""
    parser = new_parser("summarize", "Makes the table, plots and report of studies or tables, and updates MLflow.")
    parser.add_argument(
        "sources",
        nargs="*",
        metavar=SOURCE,
        help="a table has a count of GPUs, and a rate, a time or a speedup (default: the study last run)",
    )
    parser.add_argument("--out", metavar="DIR", help="default: the study's folder, or outputs/NAME-summary")
    parser.add_argument("--no-mlflow", action="store_true", help="leave MLflow as it is")
    parser.add_argument("--follow", action="store_true", help="first show watched jobs live, until they have ended")
    add_notes_flag(parser)
    return with_table_flags(parser)
