"""`prepare`: download, verify and index speech data, and describe the subset."""

import math
import re

from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from scaling.config.compose import Config, compose
from scaling.config.data import cache_audio, describe, load_subset, read_data
from scaling.console import say, stderr, tell
from scaling.data.decoded import decoding_rate
from scaling.data.download import fetch_split
from scaling.data.librispeech import corpus_dir, is_split
from scaling.data.subset import Subset, histogram
from scaling.errors import UsageError, suggest
from scaling.record.keys import Keys

BAR_WIDTH = 40
TIME_STRIDE = 2  # ds2's, for whose frames the transcripts are checked
MIRROR_URL = re.compile(r"(https?://[^\s/]|file:///)\S*")


def prepare(argv: list[str]) -> None:
    """Download, index and describe the speech data that these KEY=VALUE overrides name."""
    for config in compose("prepare", argv):
        _prepare(config)


def _prepare(config: Config) -> None:
    """Download the LibriSpeech splits that one config names and lacks, then index its data and print a description."""
    keys = Keys(config)
    data = read_data(keys.section("data"), TIME_STRIDE)
    mirror = keys.text("mirror")
    keep_archives = keys.flag("keep_archives")
    checksums = keys.section("sha256")
    keys.refuse_unread()
    if not MIRROR_URL.fullmatch(mirror):
        keys.refuse("mirror", "it must be a URL without spaces that starts with https://, http:// or file:///.")

    if data.name == "librispeech" and data.root and not is_split(data.root):
        corpus = corpus_dir(data.root)
        missing = [split for split in data.splits or () if not is_split(corpus / split)]
        for split in missing:
            if split not in config["sha256"]:
                raise UsageError(f"LibriSpeech has no split {split}. {suggest(split, config['sha256'])}")
        for split in missing:
            say(f"Fetching {split} into {corpus}")
            with _ProgressBar() as bar:
                fetch_split(split, corpus, mirror, checksums.text(split), keep_archives, bar.report)

    subset = load_subset(data)
    tell(describe(data, subset))
    _print_histogram(subset)
    cache_audio(data, subset)
    tell(f"One core here decodes {decoding_rate(subset.clips):,.0f} audio seconds a second.")


class _ProgressBar(Progress):
    """Shows a download's progress: as a bar on a terminal, and as a line for each tenth in a log file."""

    def __init__(self) -> None:
        columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn())
        super().__init__(*columns, TimeRemainingColumn(), console=stderr, disable=not stderr.is_terminal)
        self._stage: str | None = None
        self._tenths = 0

    def report(self, stage: str, done_bytes: int, total_bytes: int | None) -> None:
        """Show how many bytes of a stage, such as "Downloading", are done. Each stage gets its own bar."""
        is_new_stage = stage != self._stage
        if is_new_stage:
            self.add_task(stage, total=total_bytes, completed=done_bytes)
        self.update(self.task_ids[-1], completed=done_bytes, total=total_bytes)
        tenths = 10 * done_bytes // total_bytes if total_bytes else 0
        bar_is_hidden = self.disable  # as it is outside a terminal. A line is then printed at every 10%.
        if bar_is_hidden and (is_new_stage or tenths != self._tenths):
            say(f"{stage}: {10 * tenths}%" if tenths else stage)
        self._stage = stage
        self._tenths = tenths


def _print_histogram(subset: Subset) -> None:
    """Print a histogram of the durations of the subset's clips, with bars of # signs."""
    bins = histogram(subset.clips)
    max_clips = max(duration_bin.clips for duration_bin in bins)
    for from_s, to_s, clips in bins:
        bar = "#" * math.ceil(BAR_WIDTH * clips / max_clips)
        tell(f"{from_s:5.1f} to {to_s:4.1f} s {clips:>7,} {bar}".rstrip())
