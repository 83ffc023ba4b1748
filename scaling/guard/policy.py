"""Which paths a launch really writes to. These are called shared, and all others are guarded."""

import getpass
import os
import re
from collections.abc import Iterator

from scaling.guard.settings import Settings

SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# The Hugging Face Hub's entries in a cache, such as `models--openai--whisper-tiny` and `.locks`.
HUB_ENTRIES = r"(models|datasets|spaces)--[^/]+|\.locks"
# Entries that are named by a hash of 40 or more characters, as compiled kernels are.
HASHES = r"[\w-]{40,}"
# The variables that name a cache, each with a pattern for the names of the entries that its tool makes there.
# People also point these variables at their whole scratch space, so the folder is shared only if its name says that it
# is a cache. Otherwise only the tool's entries are shared, and with an empty pattern nothing is.
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "huggingface|torch|torch_extensions|matplotlib|scaling",
    "HF_HOME": "hub|datasets|modules|xet|assets",
    "TORCH_HOME": "hub",
    "TRITON_HOME": r"\.triton",
    **dict.fromkeys(("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"), HUB_ENTRIES),
    "SENTENCE_TRANSFORMERS_HOME": HUB_ENTRIES,
    "HF_DATASETS_CACHE": r"[^/]+___[^/]+|[^/]+\.lock",  # as in `openslr___librispeech_asr`
    # Inductor sorts its kernels into folders such as `k7`, by two characters of their hash.
    "TORCHINDUCTOR_CACHE_DIR": "[a-z2-7]{2}|triton|locks|cache|fxgraph|aotautograd|precompiled_headers",
    **dict.fromkeys(("TRITON_CACHE_DIR", "TIKTOKEN_CACHE_DIR", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR"), HASHES),
    **dict.fromkeys(("HF_MODULES_CACHE", "HF_XET_CACHE", "NLTK_DATA", "TFDS_DATA_DIR", "MPLCONFIGDIR"), ""),
    **dict.fromkeys(("TORCH_EXTENSIONS_DIR", "PYTHONPYCACHEPREFIX", "SCALING_CACHE_DIR"), ""),
}
CACHES_AT_HOME = (".triton", ".nv", ".cupy", "nltk_data", "tensorflow_datasets")
# Where trackers keep their runs until these are uploaded, if the user asked for them.
TRACKER_FOLDERS = ("wandb", "mlruns", "mlflow.db", ".neptune", ".cometml-runs")
# A name with a telling word in it (`my_cache`), or one that ends with a tool's name (`hf`, `shared-torch_home`).
NAME_OF_A_CACHE = re.compile(
    r"(?i).*(cache|huggingface|triton|inductor|kernels|extensions|tiktoken|nltk|numba|cupy|matplotlib).*"
    r"|(.*[\W_])?(hf|hub|xdg|xet|torch|transformers|tfds|mpl)([\W_]?(home|hub|datasets|models|modules))?"
)
NAME_OF_A_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")  # as in `base_checkpoints` and `last.ckpt`
MATCHES_NOTHING = "(?!)"


class Policy:
    """Decides whether a path is shared, so that writes reach the real file, or guarded, so that they are diverted.

    Where both shared and guarded folders hold a path, the innermost of them decides.
    """

    def __init__(self, settings: Settings) -> None:
        self.allows_uploads = settings.uploads
        self.hook = settings.hook
        self._settings = settings
        self._scratch_component = f"/{os.path.basename(settings.scratch)}/"
        self._run_folder = os.path.dirname(settings.scratch)
        self._start_folder = os.getcwd()
        self._added_caches: list[str] = []
        # These folders have no links in them, and each ends in a slash.
        self._shared: tuple[str, ...] = ()
        self._guarded: tuple[str, ...] = ()
        self._general_caches: tuple[str, ...] = ()  # those for any program, such as ~/.cache
        self._cache_entries = re.compile(MATCHES_NOTHING)  # matches tools' own subfolders, such as `$HF_HOME/hub/`
        self._is_stale = True  # so that the first call of `is_shared` fills in the four above

    def is_shared(self, path: str) -> bool:
        """Return whether the launch may really write to a path, which is absolute and has no links or `..`.

        Such a path is called shared: a cache, the run's folder, or what the user made writable. All others are guarded,
        and writes to them are diverted. Where shared and guarded folders both hold the path, the innermost decides.
        """
        if self._is_stale:
            self._read_environment()
        as_folder = path + "/"
        if self._scratch_component in as_folder:  # It is inside one of the launch's scratch folders.
            return True
        if path == self._run_folder:  # What is in it is shared, but the folder itself must stay where it is.
            return False

        # A tool's own subfolder, such as `$HF_HOME/hub/`, is shared even if the folder around it is not.
        cache_entry = self._cache_entries.match(as_folder)
        is_in_shared_folder = cache_entry or as_folder.startswith(self._shared)
        if not is_in_shared_folder:
            return False
        shared_folders = [folder for folder in self._shared if as_folder.startswith(folder)]
        if cache_entry:
            shared_folders.append(cache_entry.group())
        innermost = max(shared_folders, key=len)

        is_in_guarded_subfolder = any(
            as_folder.startswith(folder) and len(folder) >= len(innermost) for folder in self._guarded
        )
        if is_in_guarded_subfolder:
            return False
        if innermost in self._general_caches:  # Some projects keep their checkpoints under ~/.cache. Guard those.
            path_in_cache = path[len(innermost) :]
            return not NAME_OF_A_CHECKPOINT.search(path_in_cache)
        return True

    def share(self, cache: str) -> None:
        """Let this process really write to one more folder, as it may to a cache."""
        self._added_caches.append(cache)
        self._is_stale = True

    def mark_stale(self) -> None:
        """Make the next call of `is_shared` read the environment again. Call this when a cache variable changes."""
        self._is_stale = True

    def _read_environment(self) -> None:
        """Work out the shared folders, which the launch may really change, and the guarded ones, which it may not.

        They come from the settings and the environment variables.
        """
        self._is_stale = False  # This comes first, since resolving a path asks the policy too.
        settings = self._settings
        general_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        hub_home = os.environ.get("HF_HOME") or f"{general_cache}/huggingface"
        hub_logins = [f"{hub_home}/token", f"{hub_home}/stored_tokens"]

        writable = _resolved([*settings.writable, *self._tracker_folders()])
        always_shared = _resolved([self._run_folder, f"{self._run_folder}/ranks", *SYSTEM_FOLDERS])

        # These hold the user's own files, even if a variable names one of them as a cache.
        never_caches = _resolved([self._start_folder, "~", "/", *temporary_folders()])
        caches = _resolved([*_caches(), *self._added_caches])
        caches = [cache for cache in caches if cache not in never_caches]

        # These stay guarded even inside a shared folder, unless they are themselves a cache or were made writable.
        guarded = _resolved([*settings.guarded, *settings.hidden, *hub_logins])
        guarded = [folder for folder in guarded if folder not in caches and folder not in always_shared]
        guarded = [folder for folder in guarded if not folder.startswith(tuple(writable))]

        self._guarded = (*guarded, "/dev/shm/")  # Unlike the rest of /dev, it holds ordinary files.
        # In the caches that any program uses, `is_shared` still guards what is named like a checkpoint.
        self._general_caches = tuple(set(_resolved([general_cache, "~/.cache"])).difference(writable))
        self._shared = (*caches, *writable, *always_shared)
        self._cache_entries = re.compile("|".join(_cache_entry_patterns()) or MATCHES_NOTHING)

    def _tracker_folders(self) -> list[str]:
        """Return the local folders of experiment trackers if uploads are allowed, and otherwise an empty list."""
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
    if name in ("datasets", "models", "modules"):  # A project may have these too, so the parent's name decides.
        name = os.path.basename(parent)
    return bool(NAME_OF_A_CACHE.fullmatch(name))


def _cache_entry_patterns() -> Iterator[str]:
    """Yield a regular expression for each cache variable that is set, such as HF_HOME.

    It matches the paths that the variable's tool makes in that folder, such as `$HF_HOME/hub/`, and not any other files
    that the user keeps there.
    """
    for variable, names in CACHE_VARIABLES.items():
        if names and os.environ.get(variable):
            (folder,) = _resolved([os.environ[variable]])
            yield f"{re.escape(folder)}(?:{names})/"


def _caches() -> Iterator[str]:
    """Yield the cache folders, to which a launch may really write.

    They hold models, data sets and compiled kernels, and our own list of running ranks.
    """
    for variable in CACHE_VARIABLES:
        folder = os.environ.get(variable)
        if folder and is_named_as_a_cache(folder):
            yield folder
    for name in CACHES_AT_HOME:
        yield f"~/{name}"
    yield "~/.cache/"
    # Under ~/.cache, paths that are named like checkpoints stay guarded. Listing these two exempts them from that.
    yield "~/.cache/huggingface"
    yield "~/.cache/torch"
    for folder in temporary_folders():
        yield f"{folder}/torchinductor_{_user_name()}"
        yield f"{folder}/data-gym-cache"  # tiktoken's
        yield f"{folder}/scaling-{os.getuid()}-{os.uname().nodename}"


def _user_name() -> str:
    """Return the user's name as torch puts it into the name of its Inductor cache."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # in a container that has no entry for the user
        return f"uid_{os.getuid()}"


def _resolved(paths: list[str]) -> list[str]:
    """Return the paths without links, each with a slash at its end."""
    return [os.path.realpath(os.path.expanduser(path)).rstrip("/") + "/" for path in paths]
