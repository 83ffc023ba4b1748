"""The commands' flags and their help. The values stay text, for `scaling.api` to read."""

import argparse
from pathlib import Path
from typing import NoReturn

from scaling.config.flags import TABLE_CHOICES
from scaling.errors import UsageError
from scaling.importers.tables.headers import ROLES
from scaling.record.spec import COMPRESSIONS

SOURCE = "STUDY_DIR or TABLE"
DOCTOR = """usage: python -m scaling.doctor [KEY=VALUE...]

Checks torch and torchaudio, the driver, GPUs and cores, the model, the data, the output folder, and an all-reduce over
every node of this allocation. It takes the keys of scaling.run, and exits 1 when a check fails."""


class Parser(argparse.ArgumentParser):
    """One line for a wrong flag, without the usage."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ').rstrip('.')}. See --help.")


def summarize() -> Parser:
    parser = _parser("summarize", "Makes the table, plots and report of studies or tables, and updates MLflow.")
    add = parser.add_argument
    about = "a table has a count of GPUs, and a rate, a time or a speedup (default: the study last run)"
    add("sources", nargs="*", metavar=SOURCE, help=about)
    add("--out", metavar="DIR", help="default: the study's folder, or outputs/NAME-summary")
    add("--no-mlflow", action="store_true", help="leave MLflow as it is")
    return _with_shared_flags(parser)


def plan() -> Parser:
    parser = _parser("plan", "Predicts throughput at counts that were not measured, and recommends one.")
    add = parser.add_argument
    add("source", nargs="?", metavar=SOURCE, help="default: the study last run")
    add("--gpus", metavar="16,32", help="default: doublings, up to four times the largest measured")
    add("--curve", metavar="TEXT", help="a label, part of one, or a number (default: the best of the variants)")
    about = "plan by time to the target, from a study of scaling.converge or a table of training runs"
    add("--convergence", metavar=SOURCE, help=about)
    add = parser.add_argument_group("the work (one of them)").add_argument
    add("--tokens", metavar="300B")
    add("--samples", metavar="N")
    add("--audio-hours", metavar="N")
    add("--epochs", metavar="N", help="of the whole corpus or data set; for a table, times its seconds")
    add = parser.add_argument_group("time outside the steps").add_argument
    add("--startup", metavar="4min", help="of one run (default: as measured)")
    about = "a checkpoint or an evaluation that was not measured, every so many steps; may be repeated, or none"
    add("--pause", action="append", metavar="90s/2000", help=about)
    add = parser.add_argument_group("the request, in node-hours").add_argument
    add("--runs", metavar="N", help="of that work (default: 1)")
    add("--margin", metavar="10%", help="on top of all runs (default: none)")
    add("--out", metavar="DIR", help="for the report (default: the study's folder, or outputs/NAME-summary)")
    add = parser.add_argument_group("limits").add_argument
    add("--min-efficiency", metavar="0.8", help="default: 0.75, unless another limit is given")
    add("--deadline", metavar="12h")
    add("--budget", metavar="MONEY")
    add("--gpu-hours", metavar="N", help="a budget in GPU-hours")
    add("--price", metavar="MONEY", help="of one GPU-hour")
    add = parser.add_argument_group("what if (for a study)").add_argument
    add("--bandwidth", metavar="100Gbit", help="between nodes; if no count spans two, within")
    about = "take the links from an nccl-tests log, or from a study such as model=link; may be repeated"
    add("--link", action="append", metavar="FILE or STUDY_DIR", help=about)
    add("--local-bandwidth", metavar="200GB/s", help="within a node")
    add("--batch-size", metavar="N", help="also for a table with several batch sizes")
    add("--compression", choices=COMPRESSIONS)
    return _with_shared_flags(parser)


def compare() -> Parser:
    parser = _parser("compare", "Sets studies or tables side by side: throughput, time, energy and cost.")
    add = parser.add_argument
    add("sources", nargs="+", metavar=SOURCE)
    add("--reference", metavar="NAME", help="a study, or a row's hardware (default: the first)")
    add("--price", action="append", metavar="NAME=MONEY", help="of an hour on one GPU or CPU rank")
    add("--prices", metavar="FILE", help="the same, as YAML lines of NAME: MONEY")
    add("--fail-below", metavar="0.95", help="exit 1 if a throughput ratio's whole interval is below this")
    add("--out", metavar="DIR", help="default: outputs/NAMES-comparison")
    return _with_shared_flags(parser)


def fit() -> Parser:
    parser = _with_keys("fit", "Tells each rank's memory, by count and strategy. It needs no GPU.")
    parser.add_argument("--memory", metavar="80GB", help="of one device, as it is sold, or exactly, as in 81559MiB")
    return parser


def converge() -> Parser:
    parser = _with_keys("converge", "Trains to a target at each of converge.batches, and finds the critical batch.")
    parser.add_argument("--budget", metavar="2h", help="the same as converge.budget")
    return parser


def tune() -> Parser:
    parser = _with_keys(
        "tune", "Tries the remedies that the diagnosis suggests, and proves the gain on fresh launches."
    )
    add = parser.add_argument
    add("--budget", metavar="20min", help="of wall time, for the search and the proof (default: 20min)")
    add("--allow", metavar="batch,numerics", help="kinds of change that alter the training's mathematics")
    about = "a key, or an argument of your script, and its values; may be repeated"
    add("--try", dest="also", action="append", metavar="NAME=A,B", help=about)
    add("--convergence", metavar=SOURCE, help="judge a larger batch by time to the target")
    return parser


def ui() -> Parser:
    parser = _parser("ui", "Serves the MLflow UI on the runs.")
    add = parser.add_argument
    add("output_dir", nargs="?", type=Path, help="the folder with mlflow.db (default: that of the study last run)")
    add("--port", type=int, help="default: the first free one from 5000")
    return parser


def _parser(command: str, description: str) -> Parser:
    return Parser(prog=f"python -m scaling.{command}", description=description)


def _with_keys(command: str, description: str) -> Parser:
    parser = _parser(command, f"{description} It takes the keys that python -m scaling.run --help lists.")
    parser.usage, parser.allow_abbrev = "%(prog)s [-m] KEY=VALUE... [FLAGS]", False
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    return parser


def _with_shared_flags(parser: Parser) -> Parser:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    add = parser.add_argument_group("to overrule how a table is understood").add_argument
    add(
        "--column",
        action="append",
        metavar="NAME=ROLE",
        help=f"NAME may be *, for all that are not understood. ROLE is one of: {', '.join(ROLES)}",
    )
    add(
        "--scaling", choices=TABLE_CHOICES["scaling"], help="whether a time is for the same work on each GPU, or in all"
    )
    add("--gpus-per-node", metavar="N", help="for a table that counts nodes; in a plan, also for a study")
    add("--time-unit", choices=TABLE_CHOICES["time_unit"], help="default: the header's, or seconds")
    add("--decimal", choices=TABLE_CHOICES["decimal"], help="the decimal mark")
    add("--sheet", metavar="NAME", help="of a workbook")
    add("--skip-lines", action="append", metavar="LINES", help="lines of the file to leave out, such as 3,7-9,20-")
    add("--counts", metavar="N,N,...", help="each row's count of GPUs, for a table that has none that can be read")
    return parser
