"""The command line of `plan`: arguments in, text out."""

from scaling.interface.arguments import SOURCE, Parser, new_parser, with_table_flags
from scaling.interface.printing import print_json, print_text
from scaling.record.spec import COMPRESSIONS


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags = vars(_parser().parse_args(argv))
    from scaling.plan.api import plan  # Imported late, so that --help does not wait for it.

    show = print_json if flags.pop("json") else print_text
    show(plan(**flags))
    return 0


def _parser() -> Parser:
    parser = new_parser("plan", "Predicts throughput at counts that were not measured, and recommends one.")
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
    return with_table_flags(parser)
