"""Finding the files that a manifest lists, also where the corpus has moved since the manifest was written."""

import os
from pathlib import Path
from typing import NamedTuple

from scaling.data.manifest_formats import ManifestEntry
from scaling.data.review import SourceFiles

MAX_REMEMBERED_FOLDERS = 100_000
MAX_PATH_PARTS = 100
MAX_HINT_SEARCHES = 9  # so that a manifest of missing files is not searched to its end
AUDIO_SUFFIXES = ("wav", "flac", "mp3", "ogg", "opus")


class _CandidateFolder(NamedTuple):
    """A folder in which a listed file may be."""

    folder: Path
    dropped_prefix: tuple[str, ...] | None  # the parts of the listed path that data.root stands for, if it is used


class FileLocator:
    """Turns a path as a manifest lists it into the path of the file on this machine.

    Under `root`, the file is at the longest end of the listed path that exists. A prefix that was dropped from one path
    is then dropped from all that start with it, or a missing clip could be taken for a namesake in a folder above.
    """

    def __init__(self, manifest: Path, root: Path | None, sources: SourceFiles) -> None:
        # Two folders, where the manifest is a link.
        self._manifest_folders = list(dict.fromkeys([manifest.parent, manifest.resolve().parent]))
        self._root = root
        self.sources = sources
        self._hint_searches = 0
        self._located_folders: dict[tuple[str, str], str] = {}  # by the stated root and the listed folder
        self._dropped_prefixes: set[tuple[str, ...]] = set()

    def locate(self, listed_path: str, stated_root: str) -> str:
        """Return the path of a listed file on this machine or, if it is missing, the path at which it was expected.

        `stated_root` is the folder at which the manifest says that its relative paths start, or "".

        Once a file is found, its folder is remembered for all paths that list the same folder.
        """
        folder, slash, name = listed_path.strip().replace("\\", "/").rpartition("/")
        key = (stated_root, folder + slash)
        if key not in self._located_folders:
            if len(self._located_folders) > MAX_REMEMBERED_FOLDERS:
                self._located_folders.clear()
            candidates = self._candidates(Path(stated_root.replace("\\", "/"), folder + slash))
            match = self._first_with_file(candidates, name, is_bare_name=not folder)
            if match is None:
                return str(self._expected_folder(candidates) / name)
            if match.dropped_prefix is not None:
                self._dropped_prefixes.add(match.dropped_prefix)
            self.sources.add(str(match.folder))  # it may be a link, which could be pointed elsewhere
            self._located_folders[key] = str(match.folder.resolve())
        return f"{self._located_folders[key]}/{name}"

    def other_format_hint(self, entry: ManifestEntry) -> str:
        """Return ", but PATH is there" if the entry's audio file exists only with another suffix, and otherwise "".

        The listed path is tried first, so that there is no hint if it exists. Only the first MAX_HINT_SEARCHES calls
        search, so that a manifest of missing files fails quickly.
        """
        self._hint_searches += 1
        stem, dot, listed_suffix = entry.audio.strip().rpartition(".")
        if not dot or self._hint_searches > MAX_HINT_SEARCHES:
            return ""
        alternatives = [f"{stem}.{suffix}" for suffix in AUDIO_SUFFIXES]
        for listed_path in [entry.audio, *alternatives]:
            path = self.locate(listed_path, entry.root)
            if os.path.isfile(path):  # noqa: PTH113
                is_listed_file = path.endswith(f".{listed_suffix}")
                return "" if is_listed_file else f", but {path} is there"
        return ""

    def _candidates(self, listed_folder: Path) -> list[_CandidateFolder]:
        """Return the folders on this machine that a folder listed in the manifest may refer to, in the order to try.

        First come those under data.root, where it replaces some leading part of the listed path. Then comes the path as
        it is written, relative to the manifest's folder.
        """
        starts_at_home = listed_folder.parts[:1] == ("~",)
        expanded = listed_folder.expanduser() if starts_at_home else listed_folder
        as_written = [_CandidateFolder(folder / expanded, dropped_prefix=None) for folder in self._manifest_folders]
        if self._root is None:
            return as_written
        parts = listed_folder.parts[:MAX_PATH_PARTS]
        under_root = [
            _CandidateFolder(self._root.joinpath(*parts[len(prefix) :]), prefix)
            for prefix in self._prefixes_to_drop(parts)
        ]
        return under_root + as_written

    def _prefixes_to_drop(self, parts: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Return the leading parts of a listed folder's path that data.root may replace, shortest first.

        data.root is the folder that the audio was moved to. For /old/wavs, it may stand for /, /old or /old/wavs. If
        replacing one of these found a file earlier, return only that prefix.
        """
        # A prefix must include any leading slash and every "..", or the rest of the path would lead out of data.root.
        min_length = 0
        for index, part in enumerate(parts):
            if part in ("/", "//", ".."):
                min_length = index + 1
        prefixes = [parts[:length] for length in range(min_length, len(parts) + 1)]
        for prefix in prefixes:
            if prefix in self._dropped_prefixes:
                return [prefix]
        return prefixes

    def _first_with_file(
        self, candidates: list[_CandidateFolder], name: str, *, is_bare_name: bool
    ) -> _CandidateFolder | None:
        """Return the first candidate folder that holds a file of this name, or None.

        Each path that is tried is added to `sources`, so that a file which appears there later invalidates the cache.
        """
        if is_bare_name:  # Common Voice lists names without a folder, and keeps the files in clips/
            in_clips = [_CandidateFolder(folder / "clips", prefix) for folder, prefix in candidates]
            candidates = candidates + in_clips
        for candidate in candidates:
            file_status = self.sources.add(str(candidate.folder / name))  # None if the file is missing
            if file_status is not None:
                return candidate
        return None

    def _expected_folder(self, candidates: list[_CandidateFolder]) -> Path:
        """Return the folder in which a missing file was expected, for the error message.

        That is the candidate under data.root if there is exactly one. Otherwise it is the last candidate, which is the
        path as the manifest lists it.
        """
        under_root = [candidate for candidate in candidates if candidate.dropped_prefix is not None]
        if len(under_root) == 1:
            return under_root[0].folder
        return candidates[-1].folder
