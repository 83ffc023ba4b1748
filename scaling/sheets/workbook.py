"""An xlsx workbook's cells, as text."""

import datetime
import io
import warnings
import zipfile
from typing import Any

import openpyxl

from scaling.errors import UsageError, one_line
from scaling.sheets.numbers import Exact
from scaling.sheets.text import InputFile, NotText

MAX_UNPACKED_BYTES = 200_000_000
XML_BYTES_PER_CSV_BYTE = 10  # roughly, for the same cells
EXCEL_EPOCH = datetime.datetime(1899, 12, 31)
FIRST_REAL_DATE = datetime.datetime(1900, 2, 28)  # An earlier one is a duration, which Excel counts from its epoch.


def read_sheets(file: InputFile, max_columns: int) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the lines of each sheet that is not hidden, by its name. A formula gives the value saved with it."""
    try:
        with file.open_bytes() as packed:
            content = io.BytesIO(packed.read(MAX_UNPACKED_BYTES))
        size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        file.check_size(size // XML_BYTES_PER_CSV_BYTE)  # The file's limit is meant for the same cells as CSV.
        if size > MAX_UNPACKED_BYTES:
            raise UsageError(f"{file.path} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it drops
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _sheet_lines(sheet, max_columns) for sheet in visible}
    except UsageError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own
        raise NotText(f"{file.path} is a zip file, and no whole xlsx workbook ({one_line(error):.80}).") from error


def _sheet_lines(sheet: Any, max_columns: int) -> list[tuple[int, list[str]]]:
    """Return each row of an openpyxl sheet as its number and the text of its cells."""
    sheet.reset_dimensions()  # some programs state them wrongly, and rows would be left out
    lines = []
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        if row:
            lines.append((number, [_cell_text(value) for value in row[:max_columns]]))
    return lines


def _cell_text(value: Any) -> str:
    """Return a cell's value as text: a duration as h:mm:ss, and no value as an empty string.

    A number becomes an `Exact`, which is a string that is known to have a point as its decimal mark.
    """
    # Excel stores a duration as a time of day, or as a date just after its epoch. Turn both into a timedelta.
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(EXCEL_EPOCH, value)
    if isinstance(value, datetime.datetime) and value < FIRST_REAL_DATE:
        value -= EXCEL_EPOCH
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if type(value) in (int, float):  # but not a bool
        return Exact(repr(value).removesuffix(".0"))
    return "" if value is None else str(value).strip()
