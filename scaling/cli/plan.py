"""`python -m scaling.plan STUDY_DIR or TABLE`: predict counts that were not measured, and recommend one."""

import argparse
import dataclasses
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.analysis.curves.summary import Curve
from scaling.analysis.units import read_bandwidth, read_duration
from scaling.cli.sources import add_table_flags, read_source, table_options
from scaling.console import Parser, say
from scaling.errors import UsageError
from scaling.importers.tables.columns import TableOptions
from scaling.paths import last_study

if TYPE_CHECKING:
    from scaling.analysis.forecast.step_model import WhatIf

MOST_GPUS = 1_000_000


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)

    # Imported late, so that --help doesn't wait for NumPy and SciPy.
    from scaling.analysis.forecast.planning import make_plan
    from scaling.analysis.forecast.predictions import usual_counts
    from scaling.analysis.forecast.recommend import Needs
    from scaling.report.plan_text import print_plan

    curve = _choose(arguments.source or last_study(), arguments.curve, table_options(arguments))
    counts = arguments.gpus or usual_counts(curve)
    needs = Needs(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Needs)})
    plan = make_plan(curve, counts, _what_if(arguments, curve, counts), needs)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(plan), indent=1, allow_nan=False))
    else:
        print_plan(plan, curve)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="python -m scaling.plan",
        description="Predicts throughput at counts that were not measured, and recommends how many GPUs to ask for.",
    )
    add = parser.add_argument
    add("source", nargs="?", type=Path, metavar="STUDY_DIR or TABLE", help="default: the study last run")
    add("--gpus", type=_counts, metavar="16,32", help="default: doublings, up to four times the largest measured")
    add("--curve", metavar="TEXT", help="of several curves, the one with this label, part of a label, or number")
    add("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    add = parser.add_argument_group("the work (one of them)").add_mutually_exclusive_group().add_argument
    add("--samples", type=_positive, metavar="N")
    add("--audio-hours", type=_positive, metavar="N")
    add("--epochs", type=_positive, metavar="N", help="of the data that was measured; for a table, times its seconds")
    add = parser.add_argument_group("limits").add_argument
    add("--min-efficiency", type=_share, metavar="0.8", help="default: 0.75, unless another limit is given")
    add("--deadline", type=_read(read_duration), dest="deadline_s", metavar="12h")
    add("--budget", type=_positive, metavar="MONEY")
    add("--gpu-hours", type=_positive, dest="max_gpu_hours", metavar="N", help="a budget in GPU-hours")
    add("--price", type=_positive, metavar="MONEY", help="of one GPU-hour")
    group = parser.add_argument_group("what if (for a study)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--bandwidth",
        type=_read(read_bandwidth),
        metavar="100Gbit",
        help="between nodes; if no count spans two, within",
    )
    add("--link", type=Path, metavar="STUDY_DIR", help="take the links from this study's all-reduce, as of model=link")
    add = group.add_argument
    add("--local-bandwidth", type=_read(read_bandwidth), metavar="200GB/s", help="within a node")
    add("--gpus-per-node", type=_whole, metavar="N")
    add("--batch-size", type=_whole, metavar="N")
    add("--compression", choices=("none", "fp16", "bf16", "powersgd"))
    add_table_flags(parser)
    return parser


def _choose(source: Path, wanted: str | None, options: TableOptions) -> Curve:
    curves = read_source(source, options)[1].curves
    if not curves:
        raise UsageError(f"No launch of {source} has finished. See python -m scaling.summarize for why.")
    listed = "; ".join(f"{number}: {curve.label}" for number, curve in enumerate(curves, start=1))
    if wanted is None:
        chosen = max(reversed(curves), key=lambda curve: len(curve.points))
        if len(curves) > 1:
            say(f'Planning for "{chosen.label}". Choose another curve with --curve ({listed}).')
        return chosen
    exact = [curve for number, curve in enumerate(curves, start=1) if wanted in (curve.label, str(number))]
    matches = exact or [curve for curve in curves if wanted in curve.label]
    if len(matches) != 1:
        raise UsageError(f"--curve {wanted} fits {len(matches)} curves. Choose from {listed}.")
    return matches[0]


def _what_if(arguments: argparse.Namespace, curve: Curve, counts: list[int]) -> "WhatIf":
    from scaling.analysis.forecast.step_model import Link, WhatIf, measured_link

    def stated(bytes_per_s: float, between_nodes: bool) -> Link:
        measured = measured_link(curve, between_nodes)
        return Link(bytes_per_s, measured.hop_s if measured else 0.0)

    between, within, per_node = None, None, arguments.gpus_per_node
    if arguments.link:
        curves = read_source(arguments.link)[1].curves[::-1]
        between, within = (
            next(filter(None, (measured_link(c, kind, curve) for c in curves)), None) for kind in (True, False)
        )
        if not between and not within:
            raise UsageError(
                f"{arguments.link} has no all-reduce that shows a bandwidth. Try: python -m scaling.run model=link"
            )
        if between and not curve.gpus_per_node:  # those are the nodes that the link joins
            per_node = per_node or next(c.gpus_per_node for c in curves if measured_link(c, True, curve))
    if arguments.bandwidth:
        between = stated(arguments.bandwidth, True)
        spans_nodes = max(*counts, curve.points[-1].gpus) > (per_node or curve.gpus_per_node or math.inf)
        if not spans_nodes:
            within = stated(arguments.bandwidth, False)
    if arguments.local_bandwidth:
        within = stated(arguments.local_bandwidth, False)
    return WhatIf(between, within, per_node, arguments.batch_size, arguments.compression)


def _read(reader: Callable[[str], float]) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            return reader(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return read


def _positive(text: str) -> float:
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and 1e-9 <= float(text) <= 1e18:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r:.40} is not a plain number above zero, such as 2.5 or 1e6")


def _share(text: str) -> float:
    share = _positive(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if share > 1:
        raise argparse.ArgumentTypeError(f"{text} is above 100%. Write it as 0.8 or 80%")
    return share


def _whole(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,7}", text.strip()) and 1 <= int(text) <= MOST_GPUS:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r:.40} is not a whole number from 1 to {MOST_GPUS:,}")


def _counts(text: str) -> list[int]:
    return sorted({_whole(count) for count in text.strip("[]").split(",")})
