"""The summary's files."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure

from scaling.analysis.curves.summary import Summary
from scaling.analysis.forecast.planning import Plan
from scaling.errors import UsageError
from scaling.record.serial import write_atomically
from scaling.report import exports, latex, plots, prose, tables
from scaling.report.application import FIGURES, application_sections
from scaling.report.convergence import convergence_section, learning_chart, target_chart
from scaling.report.page import write_report
from scaling.report.sections import Section, as_markdown, plain


def all_sections(summary: Summary) -> list[Section]:
    return [
        *tables.summary_sections(summary),
        *([convergence_section(summary.convergence)] if summary.convergence else []),
    ]


def _save_learning(summary: Summary, plan: Plan | None, folder: Path) -> None:
    learned = plan.convergence if plan and plan.convergence else summary.convergence
    with plots.style():
        charts = {
            "target": plan and plan.convergence and target_chart(plan),
            "learning": learned and learning_chart(learned),
        }
        for (name, chart), suffix in itertools.product(charts.items(), plots.FORMATS):
            if isinstance(chart, Figure):
                write_atomically(folder / f"{name}.{suffix}", plots.render(chart, suffix))
            else:
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def write_summary(summary: Summary, folder: Path, plan: Plan | None = None) -> Path | None:
    """Returns the speedup plot, where there is a curve to draw."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "summary.json", exports.as_json(summary))
        write_atomically(folder / "summary.csv", exports.as_csv(exports.point_rows(summary), exports.FIRST_COLUMNS))
        write_atomically(folder / "summary.md", as_markdown(all_sections(summary)))
        write_atomically(folder / "summary.tex", latex.as_latex(summary))
        application, figures = application_sections(summary, plan), FIGURES if summary.curves else {}
        write_atomically(folder / "application.md", as_markdown(application))
        write_atomically(folder / "application.tex", latex.as_document(application, figures))
        write_atomically(folder / "methods.md", "".join(f"{plain(prose.methods(one))}\n\n" for one in summary.curves))
        if summary.curves:
            plots.save_plots(summary, folder)
        _save_learning(summary, plan, folder)
        write_report(summary, folder, application, plan)
        if summary.curves:
            return folder / "speedup.png"
        for name in plots.NAMES:  # they would show launches that are gone
            for suffix in (*plots.FORMATS, "pdf"):
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)
        return folder / "learning.png" if (folder / "learning.png").exists() else None
    except OSError as error:
        raise UsageError(
            f"The summary cannot be written to {folder}: {error.strerror}. Choose another folder with --out DIR, as "
            "in: python -m scaling.summarize STUDY_DIR --out DIR"
        ) from error
