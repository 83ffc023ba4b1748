"""Which paths a launch really writes to. These are called shared, and all others are guarded."""

import getpass
import os
import re
from collections.abc import Iterator

from scaling.guard.settings import Settings

SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# Each of these variables names one tool's cache.
CACHE_VARIABLES = (
    *("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE"),
    *("TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME", "TIKTOKEN_CACHE_DIR", "NLTK_DATA", "TFDS_DATA_DIR"),
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR"),
    *("NUMBA_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH", "PYTHONPYCACHEPREFIX", "MPLCONFIGDIR", "SCALING_CACHE_DIR"),
)
# Each of these holds several caches. People also point them at their whole scratch space, so the folder itself is
# shared only if its name says that it is a cache.
CACHE_HOMES = {
    "XDG_CACHE_HOME": ("huggingface", "torch", "torch_extensions", "matplotlib", "scaling"),
    "HF_HOME": ("hub", "datasets", "modules", "xet", "assets"),
    "TORCH_HOME": ("hub",),
    "TRITON_HOME": (".triton",),
}
CACHES_AT_HOME = (".triton", ".nv", ".cupy", "nltk_data", "tensorflow_datasets")
# Where trackers keep their runs until these are uploaded, if the user asked for them.
TRACKER_FOLDERS = ("wandb", "mlruns", "mlflow.db", ".neptune", ".cometml-runs")
NAME_OF_A_CACHE = re.compile(r"(?i)cache|huggingface|(^|[\W_])(hf|xdg|torch)([\W_]?home)?$")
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
        self._is_stale = True

    def is_shared(self, path: str) -> bool:
        """Return whether a write to the path goes to the real file. The path has no links and no `..` in it."""
        if self._is_stale:
            self._read_environment()
        inside = path + "/"
        if self._in_scratch in inside:
            return True
        if not inside.startswith(self._shared) or path == self._run_folder:
            return False
        shared = max((folder for folder in self._shared if inside.startswith(folder)), key=len)
        if any(inside.startswith(folder) and len(folder) >= len(shared) for folder in self._guarded):
            return False
        # Some projects keep their checkpoints under ~/.cache.
        return not (shared in self._general_caches and NAME_OF_A_CHECKPOINT.search(path, len(shared)))

    def share(self, cache: str) -> None:
        """Add a cache that this process has come to know of."""
        self._added.append(cache)
        self._is_stale = True

    def notice(self, variable: str) -> None:
        """Take note that a variable is being set. Scripts often choose their caches that way."""
        if variable in CACHE_VARIABLES or variable in CACHE_HOMES:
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

    def _tracker_folders(self) -> list[str]:
        if not self.allows_uploads:
            return []
        folders = [f"{self._start_folder}/{name}" for name in TRACKER_FOLDERS]
        return [*folders, os.path.join(os.environ.get("WANDB_DIR", self._start_folder), "wandb")]


def temporary_folders() -> list[str]:
    """Return the folders in which programs make their temporary files."""
    named = [os.environ[name] for name in ("TMPDIR", "TEMP", "TMP") if os.environ.get(name)]
    return [*named, *TEMPORARY_FOLDERS]


def _caches() -> Iterator[str]:
    """Yield the folders that hold models, data sets and compiled kernels, and our own list of running ranks."""
    yield from (os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name))
    yield from (f"~/{name}" for name in CACHES_AT_HOME)
    homes = [(os.environ[name], inner) for name, inner in CACHE_HOMES.items() if os.environ.get(name)]
    for home, inner_names in [*homes, ("~/.cache", CACHE_HOMES["XDG_CACHE_HOME"])]:
        yield from (f"{home}/{name}" for name in inner_names)
        if NAME_OF_A_CACHE.search(os.path.basename(home.rstrip("/"))):
            yield home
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
