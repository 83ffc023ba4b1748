"""The subset last chosen from a corpus, which stands for as long as no file that it was made from has changed."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from scaling import __version__
from scaling.data.clips import Clip
from scaling.data.review import Sources
from scaling.data.subset import Subset
from scaling.record.serial import digest, write_atomically

RECIPE = 3  # raise it when the same files would give another subset
IN_A_LINE = 2000


class Snapshot:
    def __init__(self, corpus: object, request: object, cache: Path) -> None:
        """Both are known by their repr."""
        self._file = cache / "index" / f"{digest(repr(corpus))}.jsonl"
        self._key = digest([RECIPE, __version__, repr(corpus), repr(request)])

    def load(self) -> Subset | None:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, StopIteration), self._file.open() as file:
            lines = map(json.loads, file)
            if (head := next(lines))["key"] != self._key:
                return None
            stamp = 0
            while paths := next(lines):
                stamp = Sources.stamp_of(paths, stamp)
            if stamp == head["stamp"]:
                clips = [Clip(*fields) for line in lines for fields in line]
                return Subset(clips, **head["subset"]) if len(clips) == head["clips"] else None
        return None

    def save(self, subset: Subset, sources: Sources) -> None:
        with contextlib.suppress(OSError):  # without a cache, the next start is slower and no less right
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file, (json.dumps(line) + "\n" for line in self._lines(subset, sources)))

    def _lines(self, subset: Subset, sources: Sources) -> Iterator[object]:
        yield {"key": self._key, "stamp": sources.stamp, "clips": len(subset.clips), "subset": subset.but_clips()}
        for start in range(0, len(sources.paths), IN_A_LINE):
            yield sources.paths[start : start + IN_A_LINE]
        yield []
        for start in range(0, len(subset.clips), IN_A_LINE):
            yield [(c.name, c.path, c.samples, c.text, c.start) for c in subset.clips[start : start + IN_A_LINE]]
