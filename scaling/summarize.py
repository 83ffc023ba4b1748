"""`python -m scaling.summarize [STUDY_DIR or TABLE]...`: table, plots and report, and MLflow brought up to date."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.console import run_command
from scaling.driver.sources import read_source
from scaling.errors import UsageError
from scaling.paths import DEFAULT_OUTPUT_DIR, last_study


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m scaling.summarize",
        description="Makes the table, plots and report of studies or CSV tables, and brings MLflow up to date.",
    )
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="STUDY_DIR or TABLE",
        help="a table has the columns gpus and one of seconds, samples_per_s or speedup (default: the study last run)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the study's folder, or outputs/NAME-summary")
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    parser.add_argument("--no-mlflow", action="store_true", help="leave MLflow as it is")
    arguments = parser.parse_intermixed_args(argv)

    # Imported late, so that --help doesn't wait for SciPy and matplotlib.
    from scaling.analysis.curves import combine
    from scaling.report.publish import publish

    sources = list({path.resolve(): path for path in arguments.sources or [last_study()]}.values())
    read = [read_source(path) for path in sources]
    summaries, tracked = [summary for _, summary in read], [(study, summary) for study, summary in read if study]
    folder = (arguments.out or _default_folder(sources)).absolute()
    for path in sources:
        if path.resolve() == (folder / "summary.csv").resolve():
            raise UsageError(f"The summary would overwrite {path}. Choose another folder with --out DIR.")
    publish(combine(summaries), folder, [] if arguments.no_mlflow else tracked, json=arguments.json)
    return 0


def _default_folder(sources: Sequence[Path]) -> Path:
    if len(sources) == 1 and sources[0].is_dir():
        return sources[0]
    names = "+".join(path.resolve().name if path.is_dir() else path.stem for path in sources)
    return DEFAULT_OUTPUT_DIR / f"{names[:60]}-summary"


if __name__ == "__main__":
    sys.exit(run_command(main))
