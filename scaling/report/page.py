"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from scaling import __version__
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.forecast.planning import Plan
from scaling.analysis.forecast.predictions import Prediction, next_counts, predict, self_test
from scaling.analysis.remarks import having, texts_of
from scaling.record.serial import write_atomically
from scaling.record.spec import count_of
from scaling.report import charts, plots, prose, sections, tables
from scaling.report.application import FIGURES
from scaling.report.convergence import convergence_section
from scaling.report.plan_text import plan_sections, self_test_sentence

TEMPLATE = Path(__file__).with_name("page.html")
MOST_CURVES_PREDICTED = 3  # with more, the dashes would hide the measurements


def write_report(summary: Summary, folder: Path, application: Sequence[sections.Section], plan: Plan | None) -> None:
    """After the plots and the application's files."""
    predicted = (
        [_predictions(curve) for curve in summary.curves] if len(summary.curves) <= MOST_CURVES_PREDICTED else []
    )
    images, files = {}, {}
    if summary.curves:
        with plots.style():
            figures = {
                "speedup": plots.draw(summary, "speedup", predicted),
                "lost": charts.lost_chart(summary.curves),
                "ranks": charts.ranks_chart(summary.curves),
                "steps": charts.steps_chart(summary.curves),
            }
            drawings = {name: plots.render(figure, "svg") for name, figure in figures.items() if figure}
        drawings |= {name: (folder / f"{name}.svg").read_bytes() for name in ("throughput", "efficiency")}
        images = {name: data_uri(drawing, "image/svg+xml") for name, drawing in drawings.items()}
        for name in FIGURES:
            files[name] = data_uri((folder / name).read_bytes(), "application/pdf")
            png = name.replace(".pdf", ".png")
            files[png] = data_uri((folder / png).read_bytes(), "image/png")
    for name in ("target", "learning"):
        if (path := folder / f"{name}.svg").exists():
            images[name] = data_uri(path.read_bytes(), "image/svg+xml")
    learned = plan.convergence if plan and plan.convergence else summary.convergence
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        summary=summary,
        name=", ".join(dict.fromkeys(curve.source for curve in summary.curves)) or folder.name,
        caveats=texts_of(note for curve in summary.curves for note in having(curve.notes, *MAIN_CAVEATS)),
        images=images,
        forecasts=[line for pair in zip(summary.curves, predicted, strict=False) for line in _forecast_lines(*pair)],
        learned=learned and convergence_section(learned),
        planned=plan_sections(plan, narrow=True) if plan and plan.convergence else None,
        stops_paying=plan and plan.stops_paying and plan.stops_paying.text(),
        tables=tables,
        sections=sections,
        texts_of=texts_of,
        files=files,
        application=application,
        latex=(folder / "application.tex").read_text(encoding="utf-8"),
        prose=prose,
        version=__version__,
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))


def _predictions(curve: Curve) -> list[Prediction]:
    """One doubling, which is as far as the method has been tested."""
    return [predict(curve, next_counts(curve)[0])] if len(curve.points) > 1 else []


def _forecast_lines(curve: Curve, predictions: Sequence[Prediction]) -> list[str]:
    lines = []
    for one in predictions:
        ranks = count_of(one.gpus, curve.device)
        if one.reason:
            lines.append(
                f"“{curve.label}” has no prediction for {ranks}. With python -m scaling.plan: {one.reason.text()}"
            )
        else:
            test = self_test(curve)
            lines.append(
                f"Predicted for “{curve.label}” on {ranks}: {one.speedup:.2f} ({tables.span(one.speedup_interval)}). "
                + (self_test_sentence(test, curve.device) if test else "")
            )
    return lines


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
