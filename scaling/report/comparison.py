"""A comparison as tables, files and bar charts."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scaling.analysis.compare.comparison import Comparison, ComparisonRow, FloorCheck, Ranking
from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.summary import Interval
from scaling.analysis.findings.caveats import MAIN_CAVEATS, SIZED, VOIDING
from scaling.analysis.remarks import OfSource, texts_of
from scaling.record.serial import write_atomically
from scaling.report import exports, plots, tables
from scaling.report.sections import Section, Table, as_markdown

MAX_WORKLOADS_IN_CHART = 12
MAX_BARS = 40
BAR_COLOUR = plots.COLOURS[0]
BEST_BAR_COLOUR = plots.COLOURS[2]  # green


class Measure(NamedTuple):
    """A quantity that has a column of panels in the chart."""

    title: str
    field: str  # of a row
    ratio_field: str
    follows_time: bool  # It is proportional to the time, so the time's interval applies to it.


TIME = Measure("Time (s)", "seconds", "time_ratio", follows_time=True)
COST = Measure("Cost", "cost", "cost_ratio", follows_time=True)
ENERGY = Measure("Energy (J)", "joules", "energy_ratio", follows_time=False)


def comparison_sections(comparison: Comparison) -> list[Section]:
    """Return a comparison as text: a table and a verdict for each workload, the notes, and --fail-below's outcome."""
    sections = []
    for ranking in comparison.workloads:
        table = _table(_rows_of(comparison, ranking), ranking.unit)
        sections.append(Section(_heading(ranking), tables=[table], lines=[verdict(ranking)]))
    relative = f"Ratios are to {_reference_words(comparison)}: below 1 is faster or cheaper."
    sections.append(Section(lines=[relative], notes=texts_of(comparison.notes)))
    if comparison.check:
        sections.append(Section(lines=check_lines(comparison.check)))
    return sections


def check_lines(check: FloorCheck) -> list[str]:
    """Return the lines that report on `--fail-below`, which checks each ratio of new to old throughput against a floor.

    A verdict is "withheld" if a caveat could change it. An entry is "not checked" if there is none to compare it with.
    """
    outcomes = {"Below": check.dropped, "Neither shown above nor below": check.undecided, "Not below": check.held}
    lines = []
    for outcome, pairs in outcomes.items():
        lines += [f"{outcome} {check.floor:g}: {text}." for text in texts_of(pairs)]
    lines += [f"Withheld: {text.rstrip('.')}." for text in texts_of(check.withheld)]
    lines += [f"Not checked: {text}." for text in texts_of(check.unpaired)]
    return lines


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Write a comparison into `folder` as JSON, CSV, Markdown and a chart, and return the chart's path."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "comparison.json", exports.as_json(comparison))
    notes = ". ".join(_main_caveats(comparison))
    write_atomically(folder / "comparison.csv", exports.as_csv(vars(row) | {"notes": notes} for row in comparison.rows))
    write_atomically(folder / "comparison.md", as_markdown(comparison_sections(comparison)))
    return save_chart(comparison, folder / "comparison.png")


def verdict(ranking: Ranking) -> str:
    """Return the sentences that name a workload's fastest and cheapest hardware."""
    if ranking.fastest is None:
        return "No hardware is named fastest, since a caveat in the notes could change which it is."
    winners = [
        ("Fastest", ranking.fastest, ranking.fastest_is_clear),
        ("Cheapest", ranking.cheapest, ranking.cheapest_is_clear),
    ]
    sentences = []
    for title, hardware, is_clear in winners:
        if hardware:
            # `is_clear` says whether the lead exceeds the noise. It is None if there is no interval to judge by.
            caveat = ", within the noise of the next" if is_clear is False else ""
            sentences.append(f"{title}: {hardware}{caveat}.")
    return " ".join(sentences)


def save_chart(comparison: Comparison, path: Path) -> Path:
    """Write a comparison's bar chart as PNG to `path` and as SVG beside it, and return `path`."""
    plots.save(path.parent, path.stem, plots.FORMATS, _chart, comparison)
    return path


def ratio(value: float | None) -> str:
    """Return a ratio as text with two decimals, or with two significant digits if it is very small."""
    if value is None:
        return tables.UNKNOWN
    if value >= 0.05:
        return f"{value:.2f}"
    return tables.figure(value, digits=2)


def _ratio_span(interval: Interval | None) -> str:
    """Return the interval of a ratio as text, such as "0.78 to 0.82", or a dash for None."""
    return " to ".join(map(ratio, interval)) if interval else tables.UNKNOWN


def _hardware_with_count(row: ComparisonRow) -> str:
    """Return the name of a row's hardware, and its count of ranks if that is above 1 and not in the name already."""
    if row.gpus > 1 and str(row.gpus) not in row.hardware.split():
        return f"{row.hardware} ({row.gpus} ranks)"
    return row.hardware


def _heading(ranking: Ranking) -> str:
    """Return a workload's name, with the amount of work that its times are for if that is known."""
    return f"{ranking.workload}, for {ranking.samples:,.0f} {ranking.unit}" if ranking.samples else ranking.workload


def _reference_words(comparison: Comparison) -> str:
    """Return the name of the reference that a comparison's ratios are relative to, for use in a sentence."""
    references = {row.reference for row in comparison.rows if row.reference is not None}
    if len(references) > 1:  # The reference has several rows, and each row is compared with the one most like it.
        return f"the nearest row of {comparison.reference}"
    return comparison.reference


def _rows_of(comparison: Comparison, ranking: Ranking) -> list[ComparisonRow]:
    return [row for row in comparison.rows if row.workload == ranking.workload]


def _table(rows: Sequence[ComparisonRow], unit: str) -> Table:
    """Return the table of one workload's rows. A column that would say nothing is left out."""
    in_tokens = all(row.tokens_per_s for row in rows)
    rates = [row.tokens_per_s if in_tokens else row.samples_per_s for row in rows]
    shows_ranks = any(row.gpus > 1 for row in rows)
    shows_references = len({row.reference for row in rows}) > 1
    return tables.known_columns(
        {
            "Hardware": [row.hardware for row in rows],
            "Ranks": [str(row.gpus) if shows_ranks else tables.UNKNOWN for row in rows],
            tables.rate_title("tokens" if in_tokens else unit): [tables.figure(rate) for rate in rates],
            "Time (s)": [tables.figure(row.seconds) for row in rows],
            "Time ratio": [ratio(row.time_ratio) for row in rows],
            "95% interval": [_ratio_span(row.time_ratio_ci) for row in rows],
            "Energy (J)": [tables.figure(row.joules, digits=3) for row in rows],
            "Energy ratio": [ratio(row.energy_ratio) for row in rows],
            "Price/h": [tables.figure(row.price_per_hour, digits=3) for row in rows],
            "Cost": [tables.figure(row.cost, digits=3) for row in rows],
            "Cost ratio": [ratio(row.cost_ratio) for row in rows],
            "Its interval": [_ratio_span(row.cost_ratio_ci) for row in rows],
            "Against": [row.reference if shows_references and row.reference else tables.UNKNOWN for row in rows],
        },
        text_columns=1,
    )


def _chart(comparison: Comparison) -> Figure:
    """Return a bar chart with a row of panels for each workload, and a column for each measure that is known."""
    rankings = comparison.workloads[:MAX_WORKLOADS_IN_CHART]
    rows_by_workload = [_rows_of(comparison, ranking)[:MAX_BARS] for ranking in rankings]
    shown_rows = [row for rows in rows_by_workload for row in rows]
    measures = [measure for measure in (TIME, COST, ENERGY) if any(getattr(row, measure.field) for row in shown_rows)]

    heights = [len(rows) + 0.4 for rows in rows_by_workload]  # in bars
    width_inches = 1.6 + 3.8 * len(measures)
    height_inches = 0.9 + 0.24 * sum(heights) + 0.55 * len(rankings)
    figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
    grid = figure.subplots(len(rankings), len(measures), squeeze=False, sharey="row", height_ratios=heights)
    for panels, ranking, rows in zip(grid, rankings, rows_by_workload, strict=True):
        _label_workload(panels[0], ranking, rows)
        best_hardware = {TIME: ranking.fastest, COST: ranking.cheapest}
        for axes, measure in zip(panels, measures, strict=True):
            _draw_bars(axes, rows, measure, best_hardware.get(measure))
            axes.set_xlabel(measure.title if ranking is rankings[-1] else "")
    caption = _caption(comparison, omits_rows=len(shown_rows) < len(comparison.rows))
    letters_per_line = int(15 * width_inches)
    figure.supxlabel(textwrap.fill(caption, letters_per_line), fontsize=8)
    return figure


def _label_workload(axes: Axes, ranking: Ranking, rows: Sequence[ComparisonRow]) -> None:
    """Give a panel the workload as its title, and the rows' hardware down its y axis."""
    axes.set_title(textwrap.shorten(_heading(ranking), 90), loc="left", fontsize=10, fontweight="bold")
    labels = [textwrap.fill(_hardware_with_count(row), 40, max_lines=2) for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)  # Reversed, so that the first row is at the top.


def _draw_bars(axes: Axes, rows: Sequence[ComparisonRow], measure: Measure, best_hardware: str | None) -> None:
    """Draw a horizontal bar of one measure for each row, with its interval and its value. The best one is green."""
    values = [getattr(row, measure.field) or 0.0 for row in rows]
    longest = max(values) or 1.0
    for index, (row, value) in enumerate(zip(rows, values, strict=True)):
        axes.barh(index, value, height=0.7, color=BEST_BAR_COLOUR if row.hardware == best_hardware else BAR_COLOUR)
        right_end = value
        interval = None
        if value and measure.follows_time:  # The measure is proportional to the time, and so is its interval.
            interval = scaled(row.seconds_ci, value / row.seconds)
        if interval:
            low, high = interval
            right_end = min(high, 1.3 * longest)  # a wide interval is cut off
            axes.plot([low, right_end], [index, index], color="black", linewidth=1.1)
        text = _bar_text(value, getattr(row, measure.ratio_field))
        axes.annotate(text, (right_end, index), (4, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_xlim(0, max(1.4 * longest, axes.dataLim.x1 + 0.4 * longest))  # with room for the texts
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.tick_params(axis="x", labelsize=8)


def _bar_text(value: float, ratio_to_reference: float | None) -> str:
    """Return the text beside a bar, such as "12.5 (0.80)". A value of 0 stands for one that is unknown."""
    if not value:
        return "unknown"
    text = tables.figure(value, digits=3)
    return f"{text} ({ratio(ratio_to_reference)})" if ratio_to_reference else text


def _caption(comparison: Comparison, omits_rows: bool) -> str:
    """Return the caption of a comparison's chart: how to read it, and its main caveats."""
    caption = f"Green is the fastest or cheapest. In brackets, the ratio to {_reference_words(comparison)}. "
    if any(row.seconds_ci for row in comparison.rows):
        caption += "Lines are 95% intervals. "
    if omits_rows:
        caption += "The tables have more. "
    return caption + "".join(f"{caveat}. " for caveat in _main_caveats(comparison))


def _main_caveats(comparison: Comparison) -> list[str]:
    """Return the texts of the comparison's most important notes, for a chart or a CSV file that is read alone.

    These say that the figures are not an ordinary GPU measurement (MAIN_CAVEATS), that a rate cannot be trusted at all
    (VOIDING), or that a rate may be off by a known amount (SIZED).
    """
    notes = []
    for note in comparison.notes:
        # OfSource wraps a note with the name of the study or table that it is about.
        remark = note.note if isinstance(note, OfSource) else note
        if isinstance(remark, (*MAIN_CAVEATS, *VOIDING, *SIZED)):
            notes.append(note)
    return [text.rstrip(".") for text in texts_of(notes)]
