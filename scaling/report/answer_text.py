"""Laying out the answer as text, and leaving out of the terminal what it says already or does not rest on."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from scaling.analysis.answer import Answer
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.report.sections import Section
from scaling.wrapping import width_of, wrapped

LABELS = tuple(label().text() for label in MAIN_CAVEATS)
TITLE_WIDTH = len("Verdict: ")


def answer_section(answer: Answer) -> Section:
    """Return the answer as a section, for Markdown and for a notebook."""
    return Section(_heading(answer), lines=[f"{title}: {text}" for title, text in _titled(answer)])


def print_answer(answer: Answer, console: Console) -> None:
    """Print the answer with its titles in one column, and its sentences beside them."""
    console.print(_heading(answer), style="bold")
    for title, text in _titled(answer):
        line = f"{title}:".ljust(TITLE_WIDTH) + text
        style = "yellow" if title == "Caveat" else None
        console.print(wrapped(line, width_of(console), indent=TITLE_WIDTH), style=style)


def beside_answer(sections: Sequence[Section], answer: Answer, *, with_notes: bool) -> list[Section]:
    """Return the sections without the remarks that the answer repeats word for word.

    Unless `with_notes`, the only notes that stay are the labels, which say what kind of figures a section has.
    """
    said = " ".join(text for _, text in _titled(answer)).casefold()

    def is_new(text: str) -> bool:
        return any(sentence not in said for sentence in text.casefold().split(". "))

    brief = []
    left_out: set[str] = set()
    for section in sections:
        notes = [note for note in section.notes if note.endswith(LABELS) or is_new(note)]
        if not with_notes:
            left_out.update(note for note in notes if not note.endswith(LABELS))
            notes = [note for note in notes if note.endswith(LABELS)]
        lines = list(filter(is_new, section.lines))
        shorter = replace(section, lines=lines, findings=list(filter(is_new, section.findings)), notes=notes)
        if shorter.tables_with_rows() or shorter.remarks():
            brief.append(shorter)
    if left_out and brief:
        count = "1 more note" if len(left_out) == 1 else f"{len(left_out)} more notes"
        brief.append(Section(lines=[f"For {count}, give --notes to scaling.summarize or scaling.plan."]))
    return brief


def _heading(answer: Answer) -> str:
    return f"The answer ({'; '.join(answer.labels)})" if answer.labels else "The answer"


def _titled(answer: Answer) -> list[tuple[str, str]]:
    return [*answer.parts().items(), *(("Caveat", caveat) for caveat in answer.caveats)]
