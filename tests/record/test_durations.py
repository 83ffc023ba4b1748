"""Lengths of time, as a user and as SLURM write them."""

import pytest

from scaling.record.durations import parse_clock, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("4min", 240), (" 1.5 hours ", 5400), ("2d", 172_800), ("12:00:00", 43_200), ("1-02:00:30", 93_630)],
)
def test_a_duration_has_a_unit_or_a_whole_clock(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "12:00", "1-12", "1:75:00", "5 weeks", "-1h", "1e99h"])
def test_what_could_be_misread_is_no_duration(text):
    assert parse_duration(text) is None


@pytest.mark.parametrize(
    ("text", "seconds"), [("30", 1800), ("30:15", 1815), ("2:00:00", 7200), ("1-12", 129_600), ("0-1:30", 5400)]
)
def test_a_clock_is_read_as_slurm_reads_it(text, seconds):
    assert parse_clock(text) == seconds


def test_a_short_clock_may_start_with_hours():
    assert parse_clock("1:30", short_starts_with_hours=True) == 5400
    assert parse_clock("90min") is None
