"""The subset last chosen from a corpus, which stands for as long as no file that it was made from has changed."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scaling import __version__
from scaling.data.clips import Clip
from scaling.data.review import SourceFiles
from scaling.data.subset import Subset
from scaling.record.serial import digest, write_atomically

RECIPE_VERSION = 3  # raise it when the same files would give another subset
ITEMS_PER_LINE = 2000


class Snapshot:
    """A cache of the one subset that was last chosen from a corpus, as a file of JSON lines."""

    def __init__(self, corpus: object, request: object, cache: Path) -> None:
        """Set up the cache in the folder `cache`, with one file for each `corpus`.

        `request` has the settings by which the subset is chosen, and a subset that was saved under others is not
        loaded. Both arguments are compared by their repr.
        """
        self._file = cache / "index" / f"{digest(repr(corpus))}.jsonl"
        self._key = digest([RECIPE_VERSION, __version__, repr(corpus), repr(request)])

    def load(self) -> Subset | None:
        """Return the cached subset, or None if there is none for this request or a source file has changed since."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, StopIteration), self._file.open() as file:
            return self._from_lines(map(json.loads, file))
        return None

    def save(self, subset: Subset, sources: SourceFiles) -> None:
        """Write the subset to the cache, with the paths and the state of the files that it was made from."""
        with contextlib.suppress(OSError):  # without a cache, the next start is slower and no less right
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file, (json.dumps(line) + "\n" for line in self._to_lines(subset, sources)))

    def _from_lines(self, lines: Iterator[Any]) -> Subset | None:
        """Return the subset in a snapshot's parsed lines, or None if it is out of date or cut short.

        The lines are a header, lists of the corpus's paths, an empty list, and lists of clips. The stamp is a hash of
        the sizes and times of the files at those paths, and so changes when one of them does.
        """
        header = next(lines)
        if header["key"] != self._key:
            return None
        stamp = 0
        while paths := next(lines):  # an empty list ends them
            stamp = SourceFiles.stamp_of(paths, stamp)
        if stamp != header["stamp"]:
            return None
        clips = [Clip(*fields) for fields in itertools.chain.from_iterable(lines)]
        if len(clips) != header["clips"]:
            return None
        return Subset(clips, **header["subset"])

    def _to_lines(self, subset: Subset, sources: SourceFiles) -> Iterator[object]:
        """Yield the value of each JSON line: a header, lists of source paths, an empty list, and lists of clips."""
        yield {
            "key": self._key,
            "stamp": sources.stamp,
            "clips": len(subset.clips),
            "subset": subset.fields_but_clips(),
        }
        for start in range(0, len(sources.paths), ITEMS_PER_LINE):
            yield sources.paths[start : start + ITEMS_PER_LINE]
        yield []
        for start in range(0, len(subset.clips), ITEMS_PER_LINE):
            clips = subset.clips[start : start + ITEMS_PER_LINE]
            yield [(clip.name, clip.path, clip.samples, clip.text, clip.start) for clip in clips]
