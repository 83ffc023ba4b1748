"""The report's plots with their captions, and the choice of the one that stands beside the answer."""

import base64
from dataclasses import dataclass
from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.report import charts

DESCRIPTIONS = {
    "target": "Speedup to the target, beside the speedup of throughput and the ideal.",
    "throughput": "Throughput by count.",
    "speedup": "Speedup by count, against the ideal line.",
    "efficiency": "Efficiency by count.",
    "lost": "Points of efficiency lost at each count, by cause.",
    "ranks": "Each rank's step time, and the part of it that is its own computing and input.",
    "steps": "For each rank and timed step, the time that it spent on its input and its own work.",
    "learning": "Each run's learning curve, against samples and against steps.",
}
CAPTIONS = {
    "ranks": (
        "Ranks wait for one another, so their steps are alike. The gap above a bar is that rank's wait for its peers "
        "and the network. Each panel is one launch: the one whose ranks differed most."
    ),
    "steps": (
        "Each cell is a rank's input and own work in a step, without its wait for the others. A dark row is a slow "
        "rank, a dark column a stall on all ranks, and a dark spot a pause on one."
    ),
}


@dataclass(frozen=True)
class Plot:
    """An image for the page."""

    uri: str
    description: str  # For a reader who cannot see it.
    caption: str | None


def page_plots(summary: Summary, folder: Path) -> dict[str, Plot]:
    """Return the plots that have something to show, by name. Some are drawn here, and some read from the folder."""
    drawings = charts.report_charts(summary, folder)
    saved = ["target", "learning"]
    if sum(len(curve.points) for curve in summary.curves) > 1:
        saved.append("throughput")
    if "speedup" in drawings:
        saved.append("efficiency")
    for name in saved:
        path = folder / f"{name}.svg"
        if path.exists():
            drawings[name] = path.read_bytes()
    captions = dict(CAPTIONS)
    if len(summary.curves) > charts.MAX_PANELS:
        captions["ranks"] += " These are the first curves; summary.json has all."
    return {
        name: Plot(data_uri(drawing, "image/svg+xml"), DESCRIPTIONS[name], captions.get(name))
        for name, drawing in drawings.items()
    }


def main_plot_name(summary: Summary, plots: dict[str, Plot]) -> str | None:
    """Return the name of the plot that best shows the answer, or None if there is no plot."""
    preferred = ["target", "speedup", "throughput", "learning", "ranks"]
    if summary.fastest:  # Variants are judged by their rates. The slower one often has the better speedup.
        preferred.remove("speedup")
    return next((name for name in preferred if name in plots), None)


def data_uri(content: bytes, media_type: str) -> str:
    """Return a URI that holds the content itself, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
