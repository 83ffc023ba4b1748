"""What the functions return."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from scaling.console import new_console
from scaling.report.exports import Record, flat_row, worded
from scaling.report.sections import Section, as_html, print_sections

if TYPE_CHECKING:
    import pandas


class Result(SimpleNamespace):
    """Its attributes are the fields of the command's JSON. It prints as the command does."""

    def __init__(self, value: Any, sections: Sequence[Section], rows: Iterable[Record]) -> None:
        super().__init__(**(value if isinstance(value, dict) else vars(worded(value, SimpleNamespace))))
        self._value, self._rows, self.sections = value, list(rows), sections
        self.failed = False  # a launch did
        self.plot: bytes | None = None  # as PNG

    def as_json(self) -> dict[str, Any]:
        """What the command prints under --json, as `json.loads` would give it."""
        return dict(worded(self._value))

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each point, count or hardware. What is unknown is NaN."""
        import pandas

        rows = [{name: value for name, value in flat_row(row).items() if value is not None} for row in self._rows]
        return pandas.DataFrame(rows, columns=list(flat_row(self._rows[0])) if rows else None)

    def __repr__(self) -> str:
        print_sections(self.sections, new_console(file=(text := io.StringIO())))
        return text.getvalue().strip("\n")

    def _repr_html_(self) -> str:
        image = (
            self.plot and f'<img width="560" alt="Plot" src="data:image/png;base64,{b64encode(self.plot).decode()}">'
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{as_html(self.sections)}{image or ""}</div>'  # $ stays text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._value, self.sections, self._rows), vars(self)


# Is given a result before any file is written, so that it is seen even where none can be.
Show = Callable[[Result], object]
