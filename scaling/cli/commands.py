"""Each command: its arguments go to `scaling.api`, and the result to standard output."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scaling import api
from scaling.cli import parsers
from scaling.console import answers, stderr, stdout
from scaling.errors import UsageError
from scaling.report.sections import print_sections

if TYPE_CHECKING:
    from scaling.api.results import Result


def run(argv: list[str]) -> int:
    from scaling.api.running import carry_out

    return 1 if carry_out(argv, _print).failed else 0


def summarize(argv: list[str]) -> int:
    flags = vars(parsers.summarize().parse_intermixed_args(argv))
    _answer(api.summarize, flags)
    return 0


def plan(argv: list[str]) -> int:
    flags = vars(parsers.plan().parse_args(argv))
    (_print_json if flags.pop("json") else _print)(api.plan(**flags))
    return 0


def compare(argv: list[str]) -> int:
    flags = vars(parsers.compare().parse_intermixed_args(argv))
    result = _answer(api.compare, flags)
    if result.check and result.check.dropped:
        return 1
    return 2 if result.check and result.check.withheld else 0


def fit(argv: list[str]) -> int:
    return _with_overrides(api.fit, parsers.fit(), argv)


def converge(argv: list[str]) -> int:
    return _with_overrides(api.converge, parsers.converge(), argv)


def tune(argv: list[str]) -> int:
    return _with_overrides(api.tune, parsers.tune(), argv)


def prepare(argv: list[str]) -> int:
    from scaling.api import preparing

    preparing.prepare(argv)
    return 0


def doctor(argv: list[str]) -> int:
    from scaling.api.checking import checks

    verdicts = []
    for check in () if {"-h", "--help"}.intersection(argv) else checks(argv):
        verdicts.append(check.verdict)
        style = {"note": "yellow", "FAIL": "red"}.get(check.verdict)
        stdout.print(f"{check.verdict:<6}{check.subject}: {check.text}", style=style)
    failures = verdicts.count("FAIL")
    stdout.print(f"{failures} check(s) failed." if failures else "All checks passed." if verdicts else parsers.DOCTOR)
    return 1 if failures else 0


def ui(argv: list[str]) -> int:
    from scaling.api import serving

    serving.ui(**vars(parsers.ui().parse_args(argv)))
    return 0


def job(argv: list[str]) -> int:
    from scaling.api import running

    if len(argv) != 1:
        raise UsageError("scaling.job takes a job's folder, and is started by its script. Use python -m scaling.run.")
    return 1 if running.job(Path(argv[0]), _print) else 0


def _with_overrides(function: Callable[..., "Result"], parser: parsers.Parser, argv: list[str]) -> int:
    """What is not a flag of the command is Hydra's."""
    known, overrides = parser.parse_known_args(argv)
    if as_json := (flags := vars(known)).pop("json"):
        answers.set(stderr)
    (_print_json if as_json else _print)(result := function(overrides, **flags))
    return int(result.failed)


def _answer(function: Callable[..., "Result"], flags: dict[str, Any]) -> "Result":
    """For a function that writes files. Its text is printed before those, and its JSON alone and last."""
    if not flags.pop("json"):
        return function(*flags.pop("sources"), show=_print, **flags)
    answers.set(stderr)
    _print_json(result := function(*flags.pop("sources"), **flags))
    return result


def _print(result: "Result") -> None:
    print_sections(result.sections, stdout)


def _print_json(result: "Result") -> None:
    print(json.dumps(result.as_json(), indent=1, allow_nan=False))
