"""The summary's files."""

from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.analysis.forecast.planning import Plan
from scaling.errors import UsageError
from scaling.record.serial import write_atomically
from scaling.report import exports, latex, plots, prose, tables
from scaling.report.application import FIGURES, application_sections
from scaling.report.page import write_report
from scaling.report.sections import as_markdown, plain


def write_summary(summary: Summary, folder: Path, plan: Plan | None = None) -> Path | None:
    """Returns the speedup plot, where there is a curve to draw."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "summary.json", exports.as_json(summary))
        write_atomically(folder / "summary.csv", exports.as_csv(exports.point_rows(summary), exports.FIRST_COLUMNS))
        write_atomically(folder / "summary.md", as_markdown(tables.summary_sections(summary)))
        write_atomically(folder / "summary.tex", latex.as_latex(summary))
        application, figures = application_sections(summary, plan), FIGURES if summary.curves else {}
        write_atomically(folder / "application.md", as_markdown(application))
        write_atomically(folder / "application.tex", latex.as_document(application, figures))
        write_atomically(folder / "methods.md", "".join(f"{plain(prose.methods(one))}\n\n" for one in summary.curves))
        if summary.curves:
            plots.save_plots(summary, folder)
        write_report(summary, folder, application)
        if summary.curves:
            return folder / "speedup.png"
        for name in plots.NAMES:  # they would show launches that are gone
            for suffix in (*plots.FORMATS, "pdf"):
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)
        return None
    except OSError as error:
        raise UsageError(
            f"The summary cannot be written to {folder}: {error.strerror}. Choose another folder with --out DIR, as "
            "in: python -m scaling.summarize STUDY_DIR --out DIR"
        ) from error
