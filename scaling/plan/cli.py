"""The command line of `plan`: arguments in, text out."""

import itertools
from typing import Any

from scaling.errors import UsageError
from scaling.interface.arguments import SOURCE, Parser, add_notes_flag, new_parser, with_table_flags
from scaling.interface.printing import print_json, print_text
from scaling.plan.flags import FLAGS, Flag


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    flags = vars(_parser().parse_args(argv))
    # Imported late, so that --help does not wait for them.
    from scaling.plan.api import plan
    from scaling.plan.request import request

    as_json = flags.pop("json")
    with_notes = flags.pop("notes")
    request_file = flags.pop("request")
    if request_file is None:
        result = plan(**flags)
    else:
        _refuse_flags_of_one_kind(flags)
        result = request(request_file, margin=flags["margin"], out=flags["out"])
    if as_json:
        print_json(result)
    else:
        print_text(result, with_notes=with_notes)
    return 0


def _refuse_flags_of_one_kind(flags: dict[str, Any]) -> None:
    """Raise UsageError if a flag that belongs in the file of --request was given beside it."""
    misplaced = [name.replace("_", "-") for name, value in flags.items() if value and name not in ("margin", "out")]
    if misplaced:
        what = "The study" if misplaced[0] == "source" else f"--{misplaced[0]}"
        raise UsageError(f"{what} goes into the file of --request. Beside it, give only --margin, --out or --json.")


def _parser() -> Parser:
    """Return a parser for the flags that `PlanFlags` declares, and for those that say how to read a table."""
    parser = new_parser("plan", "Predicts throughput at counts that were not measured, and recommends one.")
    parser.add_argument("source", nargs="?", metavar=SOURCE, help="default: the study last run")
    parser.add_argument("--request", metavar="FILE", help="add up several kinds of run, which this YAML file lists")
    # The flags for tables are added last, by `with_table_flags`.
    plan_flags = [flag for flag in FLAGS.values() if not flag.is_table_flag]
    for heading, flags in itertools.groupby(plan_flags, key=lambda flag: flag.group):
        group = parser.add_argument_group(heading) if heading else parser
        for flag in flags:
            group.add_argument("--" + flag.name.replace("_", "-"), **_argparse_options(flag))
    add_notes_flag(parser)
    return with_table_flags(parser)


def _argparse_options(flag: Flag[Any, Any]) -> dict[str, Any]:
    """Return the keywords for argparse's `add_argument` that declare the flag. Its value stays text."""
    action = "append" if flag.repeated else "store"
    return {"action": action, "metavar": flag.metavar, "help": flag.help, "choices": flag.choices}
