"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from scaling import __version__
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.forecast.predictions import Prediction, next_counts, predict, self_test
from scaling.analysis.remarks import having, texts_of
from scaling.record.serial import write_atomically
from scaling.record.spec import count_of
from scaling.report import charts, prose, sections, tables
from scaling.report.application import FIGURES
from scaling.report.convergence import convergence_section
from scaling.report.forecast_text import self_test_sentence
from scaling.report.jobs import jobs_section
from scaling.report.plan_parts import TargetParts

TEMPLATE = Path(__file__).with_name("page.html")
MAX_CURVES_PREDICTED = 3  # With more, the dashed lines of the predictions would hide the measurements.


def write_report(
    summary: Summary,
    folder: Path,
    application: Sequence[sections.Section],
    convergence: Convergence | None,
    target: TargetParts | None,
) -> None:
    """Write report.html into the folder. It embeds the plots and application.tex, so those must be there already."""
    predictions = []
    forecasts = []
    if len(summary.curves) <= MAX_CURVES_PREDICTED:
        for curve in summary.curves:
            predicted = _next_doubling(curve)
            predictions.append(predicted)
            forecasts += [_forecast_sentence(curve, prediction) for prediction in predicted]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        summary=summary,
        name=", ".join(dict.fromkeys(curve.source for curve in summary.curves)) or folder.name,
        caveats=texts_of(note for curve in summary.curves for note in having(curve.notes, *MAIN_CAVEATS)),
        images=_images(summary, folder, predictions),
        forecasts=forecasts,
        learned=convergence_section(convergence) if convergence else None,
        watched=jobs_section(summary.jobs) if summary.jobs else None,
        target=target,
        files=_downloads(folder) if summary.curves else {},
        application=application,
        latex=(folder / "application.tex").read_text(encoding="utf-8"),
        version=__version__,
        tables=tables,
        sections=sections,
        texts_of=texts_of,
        prose=prose,
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))


def _images(summary: Summary, folder: Path, predictions: Sequence[list[Prediction]]) -> dict[str, str]:
    """Return the page's plots as data URIs, by name. Some are drawn here, and the others are read from the folder."""
    drawings = {}
    if summary.curves:
        drawings = charts.report_charts(summary, predictions, folder)
        for name in ("throughput", "efficiency"):
            drawings[name] = (folder / f"{name}.svg").read_bytes()
    for name in ("target", "learning"):
        path = folder / f"{name}.svg"
        if path.exists():
            drawings[name] = path.read_bytes()
    return {name: data_uri(drawing, "image/svg+xml") for name, drawing in drawings.items()}


def _downloads(folder: Path) -> dict[str, str]:
    """Return the application's plots in the folder as data URIs, by file name. Each comes as PDF and as PNG."""
    downloads = {}
    for pdf in FIGURES:
        png = pdf.replace(".pdf", ".png")
        downloads[pdf] = data_uri((folder / pdf).read_bytes(), "application/pdf")
        downloads[png] = data_uri((folder / png).read_bytes(), "image/png")
    return downloads


def _next_doubling(curve: Curve) -> list[Prediction]:
    """Return a list with the prediction for twice the curve's largest count of GPUs, or [] if it has only one count.

    It goes no further, since the method has been tested only up to one doubling.
    """
    if len(curve.points) == 1:
        return []
    return [predict(curve, next_counts(curve)[0])]


def _forecast_sentence(curve: Curve, prediction: Prediction) -> str:
    """Return the predicted speedup in words, or the reason why there is no prediction.

    If possible, add the self-test, which says how well the same method predicts a count that was measured.
    """
    ranks = count_of(prediction.gpus, curve.device)
    if prediction.reason:
        return f"“{curve.label}” has no prediction for {ranks}. With python -m scaling.plan: {prediction.reason.text()}"
    interval = tables.span(prediction.speedup_interval)
    sentence = f"Predicted for “{curve.label}” on {ranks}: {prediction.speedup:.2f} ({interval}). "
    test = self_test(curve)
    if test:
        sentence += self_test_sentence(test, curve.device)
    return sentence


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
