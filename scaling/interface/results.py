"""A command's result, with its forms: JSON, text, HTML and a data frame."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rich.console import Console

from scaling.analysis.answer import Answer
from scaling.console import new_console
from scaling.report.answer_text import answer_section, beside_answer, print_answer
from scaling.report.exports import Record, flat_row, to_plain_data
from scaling.report.sections import Section, as_html, print_sections

if TYPE_CHECKING:
    import pandas

PLOT_WIDTH_PX = 560


class CommandResult(SimpleNamespace):
    """What a command's function returns. Its attributes are the fields of the command's JSON.

    `value` is the dataclass or dict that the JSON is made from, `sections` are what the command prints, and `rows` are
    those of the data frame. `scaling.api` gives its callers a typed view of this.
    """

    def __init__(self, value: Any, sections: Sequence[Section], rows: Iterable[Record]) -> None:
        """Make each item of `value`, a dict or a dataclass, an attribute of the result.

        `sections` are what is printed, and `rows` are the rows of the data frame.
        """
        if isinstance(value, dict):
            super().__init__(**value)
        else:
            nested_namespaces = to_plain_data(value, record=SimpleNamespace)
            super().__init__(**vars(nested_namespaces))
        self._value = value
        self._rows = list(rows)
        self.sections = sections
        self.closing: Answer | None = getattr(value, "answer", None)  # It is printed last.
        self.failed = False  # whether a launch failed
        self.plot: bytes | None = None  # as PNG

    def as_json(self) -> dict[str, Any]:
        """Return what the command prints under --json, as `json.loads` would give it."""
        return dict(to_plain_data(self._value))

    def to_frame(self) -> "pandas.DataFrame":
        """Return the rows as a data frame, with two columns for an interval and NaN for an unknown value."""
        import pandas

        if not self._rows:
            return pandas.DataFrame([])
        rows = [flat_row(row) for row in self._rows]
        # pandas fills in NaN for a missing value. A None would give its column the type `object`.
        known_values = [{name: value for name, value in row.items() if value is not None} for row in rows]
        return pandas.DataFrame(known_values, columns=list(rows[0]))

    def print_details(self, console: Console, *, with_notes: bool = False) -> None:
        """Print the tables and findings. A result with an answer prints its other notes only `with_notes`."""
        sections = self.sections
        if self.closing:
            sections = beside_answer(sections, self.closing, with_notes=with_notes)
        print_sections(sections, console)

    def print_closing(self, console: Console) -> None:
        """Print the answer, if the result has one."""
        if self.closing:
            print_answer(self.closing, console)

    def as_text(self) -> str:
        """Return the tables, the findings and the answer as the command prints them."""
        text = io.StringIO()
        console = new_console(file=text)
        self.print_details(console)
        self.print_closing(console)
        return text.getvalue().strip("\n")

    def as_html(self) -> str:
        """Return the answer, tables, findings and notes as HTML for a notebook, with the plot if there is one."""
        sections = self.sections
        if self.closing:
            sections = [answer_section(self.closing), *beside_answer(sections, self.closing, with_notes=True)]
        html = as_html(sections)
        if self.plot:
            png = b64encode(self.plot).decode()
            html += f'<img width="{PLOT_WIDTH_PX}" alt="Plot" src="data:image/png;base64,{png}">'
        # These classes keep a notebook from setting the text between two $ signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

    def __reduce__(self) -> tuple[Any, ...]:
        """Tell pickle the constructor's arguments. SimpleNamespace would have it call the constructor with none."""
        return type(self), (self._value, self.sections, self._rows), vars(self)


# A function that shows a result. It is called before any file is written, so the result is seen even if writing fails.
Show = Callable[[CommandResult], object]
