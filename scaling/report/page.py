"""`report.html`: one file, with no script and nothing to fetch. It lays out the answer, and works out nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from scaling import __version__
from scaling.analysis.answer import Answer
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Summary
from scaling.analysis.phrases import as_sentence
from scaling.analysis.remarks import texts_of
from scaling.record.serial import write_atomically
from scaling.report import tables
from scaling.report.application import FIGURES
from scaling.report.convergence import convergence_section
from scaling.report.jobs import jobs_section
from scaling.report.page_plots import data_uri, main_plot_name, page_plots
from scaling.report.page_tables import column_roles
from scaling.report.plan_parts import TargetParts
from scaling.report.sections import Section, as_markdown
from scaling.wrapping import COMMAND

# The sections in their order: each one's macro in page_sections.html, and its title.
SECTION_TITLES = {
    "findings": "Findings",
    "to_target": "Time to the target",
    "jobs": "Watched jobs",
    "throughput": "Throughput",
    "training": "Work to the target",
    "lost": "Where the time went",
    "ranks": "Step times by rank",
    "resources": "Memory and energy",
    "notes": "Notes",
    "left_out": "Left out",
    "repeat": "To repeat the study",
    "for_application": "For an application",
}
MAX_UNBROKEN_ROWS = 20  # In print, a longer table may go on to the next page.
FLAG = re.compile(r"(?<!\S)(--?[a-z][a-z-]{0,24})")


@dataclass(frozen=True)
class PageSection:
    """A section of the page that has something in it."""

    anchor: str
    title: str
    html: str


def write_report(
    summary: Summary,
    folder: Path,
    application: Sequence[Section],
    convergence: Convergence | None,
    target: TargetParts | None,
) -> None:
    """Write report.html into the folder. It embeds the plots and application.tex, so those must be there already."""
    answer = summary.answer
    assert answer
    environment = _environment()
    plots = page_plots(summary, folder)
    main_plot = main_plot_name(summary, plots)
    learned = convergence_section(convergence) if convergence else None
    watched = jobs_section(summary.jobs) if summary.jobs else None
    macros: Any = environment.get_template("page_sections.html").make_module(
        {
            "summary": summary,
            "plots": plots,
            "main_plot": main_plot,
            "learned": learned,
            "watched": watched,
            "has_further_findings": _has_further_findings(summary, answer, watched),
            "target": target,
            "target_notes": _further_notes(target.counts, summary, answer) if target else [],
            "application": application,
            "markdown": as_markdown(application),
            "latex": (folder / "application.tex").read_text(encoding="utf-8"),
            "downloads": _downloads(folder) if summary.curves else {},
        }
    )
    sections = [PageSection(name, title, getattr(macros, name)()) for name, title in SECTION_TITLES.items()]
    page = environment.get_template("page.html").render(
        name=", ".join(dict.fromkeys(curve.source for curve in summary.curves)) or folder.name,
        answer=answer,
        text=macros.text,
        main_figure=macros.figure(main_plot) if main_plot else "",
        sections=[section for section in sections if section.html.strip()],
        learned=learned,
        version=__version__,
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))


def _environment() -> jinja2.Environment:
    """Return the Jinja environment of the page's templates. It escapes every text that goes into them."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        tables=tables,
        texts_of=texts_of,
        column_roles=column_roles,
        split_at_commands=COMMAND.split,
        split_at_flags=FLAG.split,
        max_unbroken_rows=MAX_UNBROKEN_ROWS,
    )
    return environment


def _has_further_findings(summary: Summary, answer: Answer, watched: Section | None) -> bool:
    """Return whether there is any finding that the answer does not quote."""
    findings = texts_of(finding for curve in summary.curves for finding in curve.findings)
    if watched:
        findings += watched.findings
    quoted = " ".join([*answer.parts().values(), *answer.caveats])
    return any(finding not in quoted for finding in findings)


def _further_notes(counts: Section, summary: Summary, answer: Answer) -> list[str]:
    """Return the notes on a plan's counts that are neither a curve's notes nor the answer's caveats."""
    of_curves = texts_of(note for curve in summary.curves for note in curve.notes)
    sentences = [as_sentence(note) for note in counts.notes if note not in of_curves]
    return [sentence for sentence in sentences if sentence not in answer.caveats]


def _downloads(folder: Path) -> dict[str, str]:
    """Return the application's plots in the folder as data URIs, by file name. Each comes as PDF and as PNG."""
    downloads = {}
    for pdf in FIGURES:
        png = pdf.replace(".pdf", ".png")
        downloads[pdf] = data_uri((folder / pdf).read_bytes(), "application/pdf")
        downloads[png] = data_uri((folder / png).read_bytes(), "image/png")
    return downloads
