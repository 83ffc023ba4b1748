"""The parser and the flags that commands share. Values stay text, for each command's function to read."""

import argparse
from typing import NoReturn

from scaling.config.flags import TABLE_CHOICES
from scaling.errors import UsageError
from scaling.importers.tables.headers import ROLES

SOURCE = "STUDY_DIR or TABLE"


class Parser(argparse.ArgumentParser):
    """An argument parser that raises a UsageError of one line for a wrong flag, and does not print the usage."""

    def error(self, message: str) -> NoReturn:
        """Raise argparse's message as a UsageError, instead of printing it and exiting."""
        raise UsageError(f"{message.removeprefix('argument ').rstrip('.')}. See --help.")


def new_parser(command: str, description: str) -> Parser:
    """Return a parser, with no flags yet, for `python -m scaling.COMMAND`."""
    return Parser(prog=f"python -m scaling.{command}", description=description)


def parser_with_keys(command: str, description: str) -> Parser:
    """Return a parser for a command that takes Hydra's KEY=VALUE overrides and --json."""
    parser = new_parser(command, f"{description} It takes the keys that python -m scaling.run --help lists.")
    parser.usage = "%(prog)s [-m] KEY=VALUE... [FLAGS]"
    parser.allow_abbrev = False  # A flag that is meant for Hydra must not be taken for a short form of one of ours.
    _add_json_flag(parser)
    return parser


def with_table_flags(parser: Parser) -> Parser:
    """Add --json and the flags that say how to read a user's table to a parser, and return the parser."""
    _add_json_flag(parser)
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


def add_notes_flag(parser: Parser) -> None:
    parser.add_argument("--notes", action="store_true", help="also print the notes that do not bear on the answer")


def _add_json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
