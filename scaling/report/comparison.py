"""A comparison as tables, files and bar charts."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from scaling.analysis.compare.comparison import Check, Comparison, Ranking, Row
from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.summary import Interval
from scaling.analysis.findings.caveats import MAIN_CAVEATS, SIZED, VOIDING
from scaling.analysis.remarks import OfSource, texts_of
from scaling.record.serial import write_atomically
from scaling.report import exports, plots, tables
from scaling.report.sections import Section, Table, as_markdown

MOST_PANELS, MOST_BARS = 12, 40
MEASURES = {
    "seconds": ("Time (s)", "time_ratio"),
    "cost": ("Cost", "cost_ratio"),
    "joules": ("Energy (J)", "energy_ratio"),
}


def comparison_sections(comparison: Comparison) -> list[Section]:
    sections = [
        Section(
            _heading(ranking), tables=[_table(_rows_of(comparison, ranking), ranking.unit)], lines=[verdict(ranking)]
        )
        for ranking in comparison.workloads
    ]
    relative = f"Ratios are to {_reference(comparison)}: below 1 is faster or cheaper."
    sections.append(Section(lines=[relative], notes=texts_of(comparison.notes)))
    return [*sections, Section(lines=check_lines(comparison.check))] if comparison.check else sections


def check_lines(check: Check) -> list[str]:
    kinds = {"Below": check.dropped, "Neither shown above nor below": check.undecided, "Not below": check.held}
    lines = [f"{kind} {check.floor:g}: {text}." for kind, pairs in kinds.items() for text in texts_of(pairs)]
    lines += [f"Withheld: {text.rstrip('.')}." for text in texts_of(check.withheld)]
    return [*lines, *(f"Not checked: {text}." for text in texts_of(check.unpaired))]


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Returns the chart."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "comparison.json", exports.as_json(comparison))
    notes = ". ".join(_main_caveats(comparison))
    write_atomically(folder / "comparison.csv", exports.as_csv(vars(row) | {"notes": notes} for row in comparison.rows))
    write_atomically(folder / "comparison.md", as_markdown(comparison_sections(comparison)))
    return save_chart(comparison, folder / "comparison.png")


def verdict(ranking: Ranking) -> str:
    if ranking.fastest is None:
        return "No hardware is named fastest, since a caveat in the notes could change which it is."
    named = [
        ("Fastest", ranking.fastest, ranking.fastest_is_clear),
        ("Cheapest", ranking.cheapest, ranking.cheapest_is_clear),
    ]
    within_noise = ", within the noise of the next"
    return " ".join(f"{what}: {name}{within_noise * (clear is False)}." for what, name, clear in named if name)


def save_chart(comparison: Comparison, path: Path) -> Path:
    """As PNG and SVG."""
    with plots.style():
        figure = _chart(comparison)
        for suffix in plots.FORMATS:
            write_atomically(path.with_suffix(f".{suffix}"), plots.render(figure, suffix))
    return path


def ratio(value: float | None) -> str:
    return tables.UNKNOWN if value is None else f"{value:.2f}" if value >= 0.05 else tables.figure(value, digits=2)


def _span(interval: Interval | None) -> str:
    return " to ".join(map(ratio, interval)) if interval else tables.UNKNOWN


def _with_count(row: Row) -> str:
    return (
        f"{row.hardware} ({row.gpus} ranks)"
        if row.gpus > 1 and str(row.gpus) not in row.hardware.split()
        else row.hardware
    )


def _heading(ranking: Ranking) -> str:
    return f"{ranking.workload}, for {ranking.samples:,.0f} {ranking.unit}" if ranking.samples else ranking.workload


def _reference(comparison: Comparison) -> str:
    several = len({row.reference for row in comparison.rows} - {None}) > 1
    return f"the nearest row of {comparison.reference}" if several else comparison.reference


def _rows_of(comparison: Comparison, ranking: Ranking) -> list[Row]:
    return [row for row in comparison.rows if row.workload == ranking.workload]


def _table(rows: Sequence[Row], unit: str) -> Table:
    in_tokens = all(row.tokens_per_s for row in rows)
    several = len({row.reference for row in rows}) > 1
    return tables.known_columns(
        {
            "Hardware": [row.hardware for row in rows],
            "Ranks": [str(row.gpus) if any(row.gpus > 1 for row in rows) else tables.UNKNOWN for row in rows],
            tables.rate_title("tokens" if in_tokens else unit): [
                tables.figure(row.tokens_per_s if in_tokens else row.samples_per_s) for row in rows
            ],
            "Time (s)": [tables.figure(row.seconds) for row in rows],
            "Time ratio": [ratio(row.time_ratio) for row in rows],
            "95% interval": [_span(row.time_ratio_ci) for row in rows],
            "Energy (J)": [tables.figure(row.joules, digits=3) for row in rows],
            "Energy ratio": [ratio(row.energy_ratio) for row in rows],
            "Price/h": [tables.figure(row.price_per_hour, digits=3) for row in rows],
            "Cost": [tables.figure(row.cost, digits=3) for row in rows],
            "Cost ratio": [ratio(row.cost_ratio) for row in rows],
            "Its interval": [_span(row.cost_ratio_ci) for row in rows],
            "Against": [row.reference if several and row.reference else tables.UNKNOWN for row in rows],
        },
        text_columns=1,
    )


def _chart(comparison: Comparison) -> Figure:
    """A row of panels for each workload, and a column for each measure that is known."""
    groups = [(ranking, _rows_of(comparison, ranking)[:MOST_BARS]) for ranking in comparison.workloads[:MOST_PANELS]]
    measures = [name for name in MEASURES if any(getattr(row, name) for _, rows in groups for row in rows)]
    heights = [len(rows) + 0.4 for _, rows in groups]
    size = (1.6 + 3.8 * len(measures), 0.9 + 0.24 * sum(heights) + 0.55 * len(groups))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(groups), len(measures), squeeze=False, sharey="row", height_ratios=heights)
    for panels, (ranking, rows) in zip(grid, groups, strict=True):
        panels[0].set_title(textwrap.shorten(_heading(ranking), 90), loc="left", fontsize=10, fontweight="bold")
        panels[0].set_yticks(
            range(len(rows)), [textwrap.fill(_with_count(row), 40, max_lines=2) for row in rows], fontsize=9
        )
        panels[0].set_ylim(len(rows) - 0.4, -0.6)
        for axes, name in zip(panels, measures, strict=True):
            best = {"seconds": ranking.fastest, "cost": ranking.cheapest}.get(name)
            longest = max(getattr(row, name) or 0.0 for row in rows) or 1.0
            for place, row in enumerate(rows):
                end = value = getattr(row, name) or 0.0
                axes.barh(place, value, 0.7, color=plots.COLOURS[2 if row.hardware == best else 0])
                if value and name != "joules" and (interval := scaled(row.seconds_ci, value / row.seconds)):
                    end = min(interval[1], 1.3 * longest)  # a wide one is cut off
                    axes.plot([interval[0], end], [place] * 2, color="black", linewidth=1.1)
                relative = getattr(row, MEASURES[name][1])
                text = (
                    tables.figure(value, digits=3) + (f" ({ratio(relative)})" if relative else "")
                    if value
                    else "unknown"
                )
                axes.annotate(text, (end, place), (4, 0), textcoords="offset points", va="center", fontsize=8)
            axes.set_xlim(0, max(1.4 * longest, axes.dataLim.x1 + 0.4 * longest))
            axes.locator_params(axis="x", nbins=4)
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
            axes.tick_params(axis="x", labelsize=8)
            axes.set_xlabel(MEASURES[name][0] if ranking is groups[-1][0] else "")
    caveats = _main_caveats(comparison)
    lines = "Lines are 95% intervals. " * any(row.seconds_ci for row in comparison.rows)
    cut = "The tables have more. " * (sum(len(rows) for _, rows in groups) < len(comparison.rows))
    caption = f"Green is the fastest or cheapest. In brackets, the ratio to {_reference(comparison)}. {lines}{cut}"
    figure.supxlabel(textwrap.fill(caption + "".join(f"{note}. " for note in caveats), int(15 * size[0])), fontsize=8)
    return figure


def _main_caveats(comparison: Comparison) -> list[str]:
    """Return the texts of the notes that a chart must carry: what its figures are, and what may have moved them."""
    notes = []
    for note in comparison.notes:
        remark = note.note if isinstance(note, OfSource) else note
        if isinstance(remark, (*MAIN_CAVEATS, *VOIDING, *SIZED)):
            notes.append(note)
    return [text.rstrip(".") for text in texts_of(notes)]
