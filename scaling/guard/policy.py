"""Which paths a launch really writes to. These are called shared, and all others are guarded."""

import getpass
import os
import re
from collections.abc import Iterator

from scaling.guard.settings import Settings

SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
HUB_ENTRIES = r"(models|datasets|spaces)--[^/]+|\.locks"
HASHES = r"[\w-]{40,}"
# The variables that name a cache. People also point them at their whole scratch space, so the folder is shared only if
# its name says that it is a cache. Otherwise only these entries are, which are the tool's own.
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "huggingface|torch|torch_extensions|matplotlib|scaling",
    "HF_HOME": "hub|datasets|modules|xet|assets",
    "TORCH_HOME": "hub",
    "TRITON_HOME": r"\.triton",
    **dict.fromkeys(("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"), HUB_ENTRIES),
    "SENTENCE_TRANSFORMERS_HOME": HUB_ENTRIES,
    "HF_DATASETS_CACHE": r"[^/]+___[^/]+|[^/]+\.lock",
    "TORCHINDUCTOR_CACHE_DIR": "[a-z2-7]{2}|triton|locks|cache|fxgraph|aotautograd|precompiled_headers",
    **dict.fromkeys(("TRITON_CACHE_DIR", "TIKTOKEN_CACHE_DIR", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR"), HASHES),
    **dict.fromkeys(("HF_MODULES_CACHE", "HF_XET_CACHE", "NLTK_DATA", "TFDS_DATA_DIR", "MPLCONFIGDIR"), ""),
    **dict.fromkeys(("TORCH_EXTENSIONS_DIR", "PYTHONPYCACHEPREFIX", "SCALING_CACHE_DIR"), ""),
}
CACHES_AT_HOME = (".triton", ".nv", ".cupy", "nltk_data", "tensorflow_datasets")
# Where trackers keep their runs until these are uploaded, if the user asked for them.
TRACKER_FOLDERS = ("wandb", "mlruns", "mlflow.db", ".neptune", ".cometml-runs")
NAME_OF_A_CACHE = re.compile(
    r"(?i).*(cache|huggingface|triton|inductor|kernels|extensions|tiktoken|nltk|numba|cupy|matplotlib).*"
    r"|(.*[\W_])?(hf|hub|xdg|xet|torch|transformers|tfds|mpl)([\W_]?(home|hub|datasets|models|modules))?"
)
NAME_OF_A_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")


class Policy:
    """Of the shared and the guarded folders that hold a path, the innermost decides."""

    def __init__(self, settings: Settings) -> None:
        self.allows_uploads = settings.uploads
        self._settings = settings
        self._in_scratch = f"/{os.path.basename(settings.scratch)}/"
        self._run_folder = os.path.dirname(settings.scratch)
        self._start_folder = os.getcwd()
        self._added: list[str] = []
        self._shared: tuple[str, ...] = ()  # each ends in a slash, as do the guarded
        self._guarded: tuple[str, ...] = ()
        self._general_caches: tuple[str, ...] = ()
        self._cache_entries = re.compile("(?!)")  # in the folders that are not shared as a whole
        self._is_stale = True

    def is_shared(self, path: str) -> bool:
        """Return whether a write to the path goes to the real file. The path has no links and no `..` in it."""
        if self._is_stale:
            self._read_environment()
        inside = path + "/"
        if self._in_scratch in inside:
            return True
        cache_entry = self._cache_entries.match(inside)
        if path == self._run_folder or not (cache_entry or inside.startswith(self._shared)):
            return False
        around = [folder for folder in self._shared if inside.startswith(folder)]
        shared = max([*around, cache_entry[0] if cache_entry else ""], key=len)
        if any(inside.startswith(folder) and len(folder) >= len(shared) for folder in self._guarded):
            return False
        # Some projects keep their checkpoints under ~/.cache.
        return not (shared in self._general_caches and NAME_OF_A_CHECKPOINT.search(path, len(shared)))

    def share(self, cache: str) -> None:
        """Add a cache that this process has come to know of."""
        self._added.append(cache)
        self._is_stale = True

    def read_environment_again(self) -> None:
        """Take note that one of CACHE_VARIABLES has changed. Scripts often choose their caches that way."""
        self._is_stale = True

    def _read_environment(self) -> None:
        self._is_stale = False  # first, since resolving a path asks the policy too
        settings = self._settings
        general_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        hub_home = os.environ.get("HF_HOME") or f"{general_cache}/huggingface"
        asked_for = _resolved([*settings.writable, *self._tracker_folders()])
        caches = _resolved([*_caches(), *self._added])
        never_caches = _resolved([self._start_folder, "~", "/", *temporary_folders()])
        caches = [cache for cache in caches if cache not in never_caches]
        guarded = _resolved([*settings.guarded, *settings.hidden, f"{hub_home}/token", f"{hub_home}/stored_tokens"])
        guarded = [folder for folder in guarded if folder not in caches and not folder.startswith(tuple(asked_for))]
        own = _resolved([self._run_folder, f"{self._run_folder}/ranks", *SYSTEM_FOLDERS])
        self._guarded = (*(folder for folder in guarded if folder not in own), "/dev/shm/")
        self._general_caches = tuple(set(_resolved([general_cache, "~/.cache"])).difference(asked_for))
        self._shared = (*caches, *asked_for, *own)
        self._cache_entries = re.compile("|".join(_cache_entries()) or "(?!)")

    def _tracker_folders(self) -> list[str]:
        if not self.allows_uploads:
            return []
        folders = [f"{self._start_folder}/{name}" for name in TRACKER_FOLDERS]
        return [*folders, os.path.join(os.environ.get("WANDB_DIR", self._start_folder), "wandb")]


def temporary_folders() -> list[str]:
    """Return the folders in which programs make their temporary files."""
    named = [os.environ[name] for name in ("TMPDIR", "TEMP", "TMP") if os.environ.get(name)]
    return [*named, *TEMPORARY_FOLDERS]


def is_named_as_a_cache(folder: str) -> bool:
    """Return whether a folder's name says that it is a cache, as do `hf_home` and `huggingface/datasets`."""
    parent, name = os.path.split(folder.rstrip("/"))
    if name in ("datasets", "models", "modules"):
        name = os.path.basename(parent)
    return bool(NAME_OF_A_CACHE.fullmatch(name))


def _cache_entries() -> Iterator[str]:
    """Yield a pattern for the paths of each tool's own entries in the folder that its variable names."""
    for variable, names in CACHE_VARIABLES.items():
        if names and os.environ.get(variable):
            (folder,) = _resolved([os.environ[variable]])
            yield f"{re.escape(folder)}(?:{names})/"


def _caches() -> Iterator[str]:
    """Yield the folders that hold models, data sets and compiled kernels, and our own list of running ranks."""
    yield from filter(is_named_as_a_cache, (os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)))
    yield from (f"~/{name}" for name in CACHES_AT_HOME)
    yield from (f"~/.cache/{name}" for name in ("", "huggingface", "torch"))
    for folder in temporary_folders():
        yield f"{folder}/torchinductor_{_user_name()}"
        yield f"{folder}/data-gym-cache"  # tiktoken's
        yield f"{folder}/scaling-{os.getuid()}-{os.uname().nodename}"


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # in a container that has no entry for the user
        return f"uid_{os.getuid()}"


def _resolved(paths: list[str]) -> list[str]:
    """Return the paths without links, each with a slash at its end."""
    return [os.path.realpath(os.path.expanduser(path)).rstrip("/") + "/" for path in paths]
