"""The summary on standard output."""

from rich import box
from rich.table import Table
from rich.text import Text

from scaling.analysis.curves.summary import Summary
from scaling.console import stdout
from scaling.report import tables


def print_summary(summary: Summary) -> None:
    for curve in (*summary.curves, *summary.published):
        stdout.print()
        stdout.print(tables.heading(curve), style="bold")
        if description := tables.description(curve):
            stdout.print(description)
        print_table(*tables.table(curve))
        header, rows = tables.lost_table(curve)
        if rows:
            stdout.print()
            print_table(header, rows)
        for finding in curve.findings:
            stdout.print(Text(f"Finding: {finding.message}", style="yellow"))
        for note in curve.notes:
            stdout.print(f"Note: {note}")
    if summary.excluded:
        stdout.print("\nLeft out", style="bold")
        for line in tables.left_out(summary):
            stdout.print(line)
    stdout.print()


def print_table(header: list[str], rows: list[list[str]], text_columns: int = 0) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(name, justify="left" if place < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    # At its full width: on a narrow terminal, rich would cut digits off.
    table.width = stdout.measure(table, options=stdout.options.update_width(1000)).maximum
    stdout.print(table, crop=False)
