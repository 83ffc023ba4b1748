"""An xlsx workbook's cells, as text."""

import datetime
import io
import warnings
import zipfile
from typing import Any

import openpyxl

from scaling.errors import UsageError, one_line
from scaling.sheets.grid import MOST_COLUMNS
from scaling.sheets.numbers import Exact
from scaling.sheets.text import InputFile, NotText

MOST_BYTES = 200_000_000  # unpacked
EXCEL_EPOCH = datetime.datetime(1899, 12, 31)


def read_sheets(file: InputFile) -> dict[str, list[tuple[int, list[str]]]]:
    """The rows of each sheet that is not hidden. A formula gives the value that was saved with it."""
    try:
        with file.open_bytes() as packed:
            content = io.BytesIO(packed.read(MOST_BYTES))
        size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        file.check_size(size // 10)  # its XML takes about that many times the room of CSV
        if size > MOST_BYTES:
            raise UsageError(f"{file.path} unpacks to over {MOST_BYTES // 10**6} MB. Save it as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it drops
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except UsageError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own
        raise NotText(f"{file.path} is a zip file, and no whole xlsx workbook ({one_line(error):.80}).") from error


def _rows(sheet: Any) -> list[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state them wrongly, and rows would be left out
    rows = enumerate(sheet.iter_rows(values_only=True), start=1)
    return [(number, [_text(value) for value in row[:MOST_COLUMNS]]) for number, row in rows if row]


def _text(value: Any) -> str:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(EXCEL_EPOCH, value)
    if isinstance(value, datetime.datetime) and value < datetime.datetime(1900, 2, 28):  # a time of over a day
        value -= EXCEL_EPOCH
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if type(value) in (int, float):
        return Exact(repr(value).removesuffix(".0"))
    return "" if value is None else str(value).strip()
