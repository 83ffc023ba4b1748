"""Marks up the report's tables, so that its style sheet can fold a wide one to a phone's width.

On a phone, the main columns stay columns. A row's name stands on a line above them, and its other cells on a line
below, each after its column's title. So nothing is hidden, and nothing needs sideways scrolling.
"""

from scaling.report.sections import Table
from scaling.report.tables import ranks_name

MAX_MAIN_COLUMNS = 4
COUNT_TITLES = (ranks_name("cuda"), ranks_name("cpu"))
RATE = "a rate"  # Stands for any title such as "Tokens/s".
# The columns that a reader looks for first, with the most wanted at the front.
MAIN_TITLES = (
    "Efficiency",
    "Efficiency to target",
    "Speedup",
    "To target",
    RATE,
    "Seconds",
    "Node-hours",
    "Wall time",
    "Time to solution",
    "Points lost",
    "Peak memory",
    "Step",
    "Steps",
    "Runs",
    "Epochs",
    "Samples",
    "Tokens",
)


def column_roles(table: Table) -> list[str]:
    """Return the role of each column: "name" for the text at the left, and "main" or "minor" for a figure."""
    figures = list(range(table.text_columns, len(table.header)))
    main = figures
    if len(figures) > MAX_MAIN_COLUMNS:
        main = _main_columns(table.header, figures)
    return ["name"] * table.text_columns + ["main" if column in main else "minor" for column in figures]


def _main_columns(header: list[str], figures: list[int]) -> list[int]:
    """Return the column of the count, or else the first column of figures, and the most wanted of the others."""
    first = next((column for column in figures if header[column] in COUNT_TITLES), figures[0])
    others = [column for column in figures if column != first]
    titles = {column: header[column] for column in others}
    rates = [column for column in others if header[column].endswith("/s")]
    if rates:
        titles[rates[0]] = RATE
    wanted = [column for column in others if titles[column] in MAIN_TITLES]
    wanted.sort(key=lambda column: MAIN_TITLES.index(titles[column]))
    return [first, *(wanted or others)][:MAX_MAIN_COLUMNS]
