"""Write the summary's files: its tables, its plots, the application and the report."""

from collections.abc import Sequence
from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.errors import UsageError
from scaling.record.serial import write_atomically
from scaling.report import exports, latex, plots, prose, tables
from scaling.report.answer_text import answer_section
from scaling.report.application import FIGURES, application_sections
from scaling.report.convergence import convergence_section, learning_chart
from scaling.report.jobs import jobs_section
from scaling.report.page import write_report
from scaling.report.plan_parts import PlanParts
from scaling.report.sections import Section, as_markdown, plain


def all_sections(summary: Summary) -> list[Section]:
    """Return the sections of the summary: its watched jobs, its curves and its training runs."""
    sections = list(tables.summary_sections(summary))
    if summary.jobs:
        sections.insert(0, jobs_section(summary.jobs))
    if summary.convergence:
        sections.append(convergence_section(summary.convergence))
    return sections


def write_summary(summary: Summary, folder: Path, plan: PlanParts | None = None) -> Path | None:
    """Write all of the summary's files into the folder, and return the path of its main plot.

    That is the plot of the speedup or, if the summary has no scaling curve, that of the training runs' learning curves.
    Return None if there is neither.
    """
    try:
        _write_files(summary, folder, plan)
        if summary.curves:
            return folder / "speedup.png"
        learning = folder / "learning.png"
        return learning if learning.exists() else None
    except OSError as error:
        raise UsageError(
            f"The summary cannot be written to {folder}: {error.strerror}. Choose another folder with --out DIR, as "
            "in: python -m scaling.summarize STUDY_DIR --out DIR"
        ) from error


def write_request(application: Sequence[Section], summary: Summary, folder: Path) -> None:
    """Write the application for a request of several kinds of run, with the plots of the summary's curves."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write_application(summary, application, folder)
        plots.save_plots(summary, folder)
    except OSError as error:
        raise UsageError(
            f"The application cannot be written to {folder}: {error.strerror}. Choose another folder with --out DIR."
        ) from error


def _write_files(summary: Summary, folder: Path, plan: PlanParts | None) -> None:
    """Write a summary's tables, its section for an application for compute time, its plots and its HTML report.

    The report comes last, since it embeds some of the other files. A plot that has nothing to show any more is deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _write_tables(summary, folder)
    application = application_sections(summary, plan.kind if plan else None)
    _write_application(summary, application, folder)
    if summary.curves:
        plots.save_plots(summary, folder)
    else:
        _delete_curve_plots(folder)

    target = plan.target if plan else None  # Only a plan that goes by the time to reach a target loss has this.
    convergence = target.convergence if target else summary.convergence
    if target:
        plots.save(folder, "target", plots.FORMATS, target.draw_chart)
    else:
        plots.delete(folder, "target", plots.FORMATS)
    if convergence:
        plots.save(folder, "learning", plots.FORMATS, learning_chart, convergence)
    else:
        plots.delete(folder, "learning", plots.FORMATS)
    write_report(summary, folder, application, convergence, target)


def _write_tables(summary: Summary, folder: Path) -> None:
    """Write the summary as JSON, CSV, Markdown and LaTeX."""
    write_atomically(folder / "summary.json", exports.as_json(summary))
    write_atomically(folder / "summary.csv", exports.as_csv(exports.point_rows(summary), exports.FIRST_COLUMNS))
    answer = [answer_section(summary.answer)] if summary.answer else []
    write_atomically(folder / "summary.md", as_markdown([*answer, *all_sections(summary)]))
    write_atomically(folder / "summary.tex", latex.as_latex(summary))


def _write_application(summary: Summary, application: Sequence[Section], folder: Path) -> None:
    """Write the sections of an application for compute time as Markdown and LaTeX, and each curve's method."""
    figures = FIGURES if summary.curves else {}
    write_atomically(folder / "application.md", as_markdown(application))
    write_atomically(folder / "application.tex", latex.as_document(application, figures))
    paragraphs = [f"{plain(prose.methods(curve))}\n\n" for curve in summary.curves]
    write_atomically(folder / "methods.md", "".join(paragraphs))


def _delete_curve_plots(folder: Path) -> None:
    """Delete the plots that an earlier summary drew of its curves. They would show launches that are gone."""
    for name in plots.NAMES:
        plots.delete(folder, name, (*plots.FORMATS, "pdf"))
