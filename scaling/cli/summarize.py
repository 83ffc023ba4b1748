"""`python -m scaling.summarize [STUDY_DIR or TABLE]...`: table, plots and report, and MLflow brought up to date."""

from pathlib import Path

from scaling.cli.sources import add_table_flags, distinct, output_folder, read_source, table_options
from scaling.console import Parser
from scaling.paths import last_study


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="python -m scaling.summarize",
        description="Makes the table, plots and report of studies or tables, and brings MLflow up to date.",
    )
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="STUDY_DIR or TABLE",
        help="a table has a count of GPUs, and a rate, a time or a speedup (default: the study last run)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the study's folder, or outputs/NAME-summary")
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    parser.add_argument("--no-mlflow", action="store_true", help="leave MLflow as it is")
    add_table_flags(parser)
    arguments = parser.parse_intermixed_args(argv)

    # Imported late, so that --help doesn't wait for SciPy and matplotlib.
    from scaling.analysis.curves.build import combine
    from scaling.report.publish import publish

    sources = distinct(arguments.sources or [last_study()])
    read = [read_source(path, table_options(arguments)) for path in sources]
    studies = [(study, summary) for study, summary in read if study]
    alone = studies[0][0] if studies and len(sources) == 1 else None
    folder = output_folder(arguments.out or (sources[0] if alone else None), sources, "summary")
    summary = combine([summary for _, summary in read])
    publish(summary, folder, [] if arguments.no_mlflow else studies, json=arguments.json, study=alone)
    return 0
