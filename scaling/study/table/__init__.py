"""Timings measured elsewhere: a table with a count of GPUs, and a rate, a time or a speedup."""

from scaling.study.table.columns import TableOptions
from scaling.study.table.headers import MEASURES
from scaling.study.table.reader import MAX_BYTES, Row, TimingTable, read_table

__all__ = ["MAX_BYTES", "MEASURES", "Row", "TableOptions", "TimingTable", "read_table"]
