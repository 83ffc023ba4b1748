"""Turns a table's lines into columns with one count of GPUs in each row, however the table gives its counts.

An upright table has a row for each count. A turned table has a column for each, as in `Model | 1 GPU | 8 GPUs`.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables.column import Column, Sheet
from scaling.importers.tables.headers import (
    COUNTS,
    MAX_HEADER_LENGTH,
    MEASURES,
    NAMING,
    TOTAL_COUNTS,
    Meaning,
    meaning_of,
    words_of,
)
from scaling.importers.tables.patterns import CHIPS
from scaling.importers.tables.values import MAX_CELL_LENGTH
from scaling.sheets.grid import MAX_COLUMNS, Line, filled_width
from scaling.sheets.numbers import readings

MAX_CURVES = 200
DERIVED_NAMES = ("its hardware", "its nodes", "its remark")  # of the columns that are cut out of a count's cells

# "2 nodes x 8 GPUs", "2n8g" or "2x8". The last has a `bare_times`, and needs a right side of at most 16: "2x4090"
# is two GPUs of a model.
_PRODUCT = re.compile(
    r"(?P<left>\d+) ?"
    r"(?:n(?:odes?)? ?[x\u00d7*]|n_?(?=\d+g\b)|(?P<bare_times>[x\u00d7*])(?= ?(?:1[0-6]|\d)\b))"
    r" ?(?P<right>\d+) ?(?:gpus?|g)?",
    re.IGNORECASE,
)
# A count inside a header: "2x8", "8x", "8-GPU", "2 nodes", "gpus=8".
_COUNT_IN_HEADER = re.compile(
    rf"(?i)(?<![\w.])(?:{_PRODUCT.pattern}\b|\d+ ?(?:[x\u00d7]|-?(?:{CHIPS}|node)s?\b)|gpus?=\d+)"
)
_AROUND_COUNT = re.compile(r"^\D+|-|[xX\u00d7]$")  # the "gpus=" of "gpus=8", the "-" of "8-GPU", the "x" of "8x"
_EMPTY_BRACKETS = re.compile(r"\(\W*\)")  # what is left of "(8 GPUs)" without its count
_NODE_COUNT = re.compile(r"(?i)(?P<nodes>\d+) ?nodes?")  # "2 nodes"
_COUNT_WITH_MODEL = re.compile(r"(?P<count>\d+)(?: ?[x\u00d7] ?| )(?P<model>(?=.*\d)[^\W\d].*)")  # "4x V100"
_COUNT_WITH_REMARK = re.compile(r"(?P<count>[^()]*[^() *†])[ *†]*(?:\((?P<remark>.*)\))?")  # "16* (2 nodes)"
_GPU_MODEL = re.compile(r"[A-Z]{1,3} ?\d{2,4}[A-Z]?\b")  # "H100", "RTX 4090"


class CountHeader(NamedTuple):
    """The parts of a header such as "img/s on 8 GPUs"."""

    gpus: str  # or nodes, as in "2 nodes"
    rest: str


class _CountCell(NamedTuple):
    """The parts of a cell such as "16 (2 nodes)". A part that it lacks is empty."""

    gpus: str
    nodes: str
    remark: str


def check_curve_limit(path: Path, curves: int, way_out: str) -> None:
    """Refuse a table that has more than `MAX_CURVES` curves."""
    if curves > MAX_CURVES:
        raise UsageError(f"{path} has {curves:,} curves, and the limit is {MAX_CURVES}. {way_out}.")


def counts_in_header(header: Sequence[str]) -> dict[int, CountHeader]:
    """Return, by index, the headers that each name a count of GPUs, such as "8 GPUs".

    Each is split into its count and the rest of its text. The result is empty unless the table has a column for each
    count, and at least two counts.
    """
    first, *others = header
    are_bare_counts = meaning_of(first).role in TOTAL_COUNTS and all(name.isdecimal() for name in others if name)
    if are_bare_counts:  # "GPUs | 1 | 8"
        counted = {index: CountHeader(name, rest="") for index, name in enumerate(others, start=1) if name}
    else:  # "Model | 1 GPU | 8 GPUs"
        has_column_of_counts = any(map(_is_count_column, header))
        if has_column_of_counts:
            return {}
        is_line_of_data = any(bool(readings(name)) for name in others)  # Some cell is a plain number.
        if is_line_of_data:
            return {}
        counted = _headers_with_count(header)
    distinct_counts = {parts.gpus for parts in counted.values()}
    return counted if len(distinct_counts) > 1 else {}


def _headers_with_count(header: Sequence[str]) -> dict[int, CountHeader]:
    """Return, by index, each header such as "img/s on 8 GPUs", split into its count and the rest of its text."""
    counted = {}
    for index, whole_name in enumerate(header):
        name = whole_name[:MAX_HEADER_LENGTH]
        match = _COUNT_IN_HEADER.search(name)
        if match:
            count = _AROUND_COUNT.sub("", match.group())  # "gpus=8" and "8x" become "8".
            counted[index] = CountHeader(count, rest=_COUNT_IN_HEADER.sub("", name))
    return counted


def _is_count_column(name: str) -> bool:
    """Return whether the header is surely that of a column of counts. `GPU` may be a model and `Workers` a setting."""
    return meaning_of(name).role in COUNTS and words_of(name) not in ("gpu", "workers")


def columns_of(sheet: Sheet, header: Line, lines: Sequence[Line]) -> list[Column]:
    """Return the table's columns, with a row for each count. A table with a column for each count is transposed."""
    header_number, cells = header
    names = cells[:MAX_COLUMNS]
    counted = counts_in_header(names)
    if counted:
        return _transposed_columns(sheet, (header_number, names), counted, lines)
    return _upright_columns(sheet, names, lines)


def _upright_columns(sheet: Sheet, names: Sequence[str], lines: Sequence[Line]) -> list[Column]:
    """Return the columns of a table that has a row for each GPU count, and so needs no transposing.

    A column with no header is named by its position, as in "column 3". It is dropped if it is empty, or if it is a
    leading column of distinct integers, like the index that pandas writes.
    """
    line_numbers = [number for number, _ in lines]
    width = max(filled_width(names), 1)
    columns = []
    positions = []
    for index, name in enumerate(names[:width]):
        cells = [row[index] for _, row in lines]
        if not name:
            has_distinct_integers = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
            is_before_all_headers = not any(names[:index])
            is_row_index = has_distinct_integers and is_before_all_headers
            if is_row_index or not any(cells):
                continue
        position = f"column {index + 1}"
        positions.append(position)
        columns.append(Column(sheet, name or position, cells, line_numbers))
    return _with_distinct_names(columns, positions)


def _transposed_columns(
    sheet: Sheet, header: Line, counted: Mapping[int, CountHeader], lines: Sequence[Line]
) -> list[Column]:
    """Transpose a table that has a column for each count: return a column of counts, and one of figures for each line.

    `counted` has the headers that name a count, by index. If their other words differ, as in "1 GPU, FP32" and
    "1 GPU, AMP", each line gives a column for each of those variants.
    """
    header_number, names = header
    if len(lines) > MAX_CURVES:
        first_excess_line, _ = lines[MAX_CURVES]
        way_out = f"Split it, or say --skip-lines {first_excess_line}- if the first will do"
        check_curve_limit(sheet.path, len(lines), way_out)

    # The corner is the header above the lines' names, such as "Model" or "img/s".
    corner = _corner_index(names, counted)
    corner_role = meaning_of(names[corner]).role
    if corner_role in NAMING:
        sheet = sheet._replace(variant_role=corner_role)
    name_indices = _name_indices(names, counted, corner)
    measure = names[corner] if corner_role in MEASURES and corner in name_indices else ""  # such as "img/s"
    counts = list(dict.fromkeys(parts.gpus for parts in counted.values()))
    variants = list(dict.fromkeys(parts.rest for parts in counted.values()))

    count_name = "nodes" if corner_role == "nodes" else "GPUs"
    columns = [Column(sheet, count_name, counts, [header_number] * len(counts))]
    for number, cells in lines:
        # A bare number says little as a name, so it gets its header, as in "batch=64".
        words = [f"{names[i]}={cells[i]}" if cells[i].isdecimal() else cells[i] for i in name_indices]
        for variant in variants:
            name = _column_name([*words, variant.strip(" -:,@"), measure])
            by_count = {parts.gpus: cells[index] for index, parts in counted.items() if parts.rest == variant}
            figures = [by_count.get(count, "") for count in counts]
            columns.append(Column(sheet, name, figures, [number] * len(counts)))
    return _with_distinct_names(columns, [f"line {column.lines[0]}" for column in columns])


def _corner_index(names: Sequence[str], counted: Mapping[int, CountHeader]) -> int:
    """Return the index of the header above the rows' names, in a table such as "Model | 1 GPU | 8 GPUs".

    That is the first header that is not in `counted`, the headers that name a number of GPUs. An empty header qualifies
    only at index 0, which is also the default.
    """
    for index, name in enumerate(names):
        if index not in counted and (name or index == 0):
            return index
    return 0


def _name_indices(names: Sequence[str], counted: Mapping[int, CountHeader], corner: int) -> list[int]:
    """Return the indices of the columns that name each line, in a table such as "Model | 1 GPU | 8 GPUs".

    There, that is the column "Model". `names` are all the headers, `counted` has those that name a number of GPUs, by
    index, and `corner` is the index of the first other header, whose column counts as one of names.
    """
    last_table_index = max(corner, *counted.keys())
    indices = []
    for index, name in enumerate(names):
        if index in counted:
            continue
        role = meaning_of(name).role
        if index == corner:
            holds_names = True
        elif index > last_table_index:  # Such a column is mostly computed, so its header must say that it holds names.
            holds_names = role in NAMING
        else:
            holds_names = role not in (*MEASURES, "ignore")
        if holds_names:
            indices.append(index)
    return indices


def _column_name(parts: Sequence[str]) -> str:
    """Join the parts of a name, without empty brackets and extra spaces. Return "figures" if nothing is left."""
    text = _EMPTY_BRACKETS.sub("", " ".join(parts))
    return " ".join(text.split()) or "figures"


def _with_distinct_names(columns: Sequence[Column], positions: Sequence[str]) -> list[Column]:
    """Add its position to a name that several columns share, so that --column can tell them apart."""
    uses = Counter(tuple(column.name.casefold().split()) for column in columns)
    named = []
    for column, position in zip(columns, positions, strict=True):
        if uses[tuple(column.name.casefold().split())] > 1:
            column = column._replace(name=f"{column.name} ({position})")
        named.append(column)
    return named


def split_count_column(column: Column, all_columns: Sequence[Column]) -> list[Column]:
    """Split a column of counts into the plain counts, and a column for each other thing that its cells say.

    "4x V100" beside "8x A100" gives a column of hardware. "2 nodes x 8 GPUs" and "16 (2 nodes)" give one of nodes,
    unless the table has one. Any other remark in brackets gives a column of remarks.
    """

    def derived(name: str, cells: list[str], role: str) -> Column:
        return Column(column.sheet, name, cells, column.lines, Meaning(role))

    parts = [_split_count_cell(cell) for cell in column.cells]
    counts = [part.gpus for part in parts]
    count_role = "nodes" if all(map(_NODE_COUNT.fullmatch, counts)) else "gpus"
    columns = []

    with_model = [match for match in map(_COUNT_WITH_MODEL.fullmatch, counts) if match]
    models = [match["model"] for match in with_model]
    all_name_a_model = len(models) == len(counts)
    models_differ = len(set(map(str.casefold, models))) > 1
    if all_name_a_model and models_differ:
        counts = [match["count"] for match in with_model]
        columns.append(derived("its hardware", models, "hardware"))
    columns.append(column._replace(cells=counts, meaning=Meaning(count_role)))

    if any(part.nodes for part in parts) and all(other.role != "nodes" for other in all_columns):
        columns.append(derived("its nodes", [part.nodes or "1" for part in parts], "nodes"))
    remarks = [part.remark for part in parts]
    if any(remarks):
        remark_role = "hardware" if all(map(_GPU_MODEL.match, remarks)) else "unknown"
        columns.append(derived("its remark", remarks, remark_role))
    return columns


def _split_count_cell(cell: str) -> _CountCell:
    """Split a cell such as "2 nodes x 8 GPUs", "16 (2 nodes)" or "8 (old)" into its count, its nodes and a remark."""
    count = cell
    remark = ""
    match = _COUNT_WITH_REMARK.fullmatch(cell) if len(cell) < MAX_CELL_LENGTH else None
    if match:
        count = match["count"]
        remark = match["remark"] or ""

    if product := _PRODUCT.fullmatch(count):
        gpus = int(product["left"]) * int(product["right"])
        return _CountCell(str(gpus), _nodes_in(product), remark)
    if product := _PRODUCT.fullmatch(remark):
        return _CountCell(count, _nodes_in(product), remark="")
    if node_count := _NODE_COUNT.fullmatch(remark):
        return _CountCell(count, node_count["nodes"], remark="")
    return _CountCell(count, nodes="", remark=remark)


def _nodes_in(product: re.Match[str]) -> str:
    """Return the number of nodes in a match of "2 nodes x 8", or "" for "2x8", where either factor may be the nodes."""
    return "" if product["bare_times"] else product["left"]
