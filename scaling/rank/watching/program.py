"""What a watched job runs: its script, its arguments without their secrets, and the version of its code."""

import dataclasses
import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from scaling.record.code import code_hash, file_hashes, source_files
from scaling.record.model_kinds import SCRIPT_FUNCTION
from scaling.record.secret_patterns import hide_secrets_in_words
from scaling.record.secrets import clean_text
from scaling.record.serial import digest
from scaling.record.spec import ModelSpec
from scaling.record.watched.log import Program

SETTINGS = re.compile(r".*\.(yaml|yml|toml|gin|cfg|ini)|.*conf[^/]*\.json", re.IGNORECASE)
CHECKPOINT = re.compile(r"checkpoint|ckpt", re.IGNORECASE)
OUTPUT_FILE = re.compile(r"\.(pt|pth|ckpt|bin|safetensors|pkl|np[yz]|jsonl?|[ct]sv|txt|log|out|png)$")
# The variables in which `accelerate launch` hands on those of its flags that change the speed.
LAUNCHERS_SETTING = re.compile(r"(FSDP|ACCELERATE_(DEEPSPEED|DYNAMO|FP8|MIXED))_\w+(?<!_PATH)(?<!_FILE)")
MAX_BYTES = 1_000_000  # of a file that is hashed
MAX_FILES = 100
MAX_ARGUMENT_LENGTH = 2000


class ProgramWatch:
    """Describes the program of this process. It is made early, in case the script changes its arguments."""

    def __init__(self, started_unix_s: float) -> None:
        self._started_unix_s = started_unix_s
        self._folder = Path.cwd()
        self._arguments = [str(word) for word in sys.argv[1:]]
        self._launchers_settings = _launchers_settings()
        main = sys.modules["__main__"]
        main_spec = getattr(main, "__spec__", None)  # It has one under `python -m`.
        module_name = main_spec.name.removesuffix(".__main__") if main_spec else None
        self._is_module = module_name is not None
        self._target = module_name or getattr(main, "__file__", None) or "python"
        self._described: Program | None = None

    def describe(self, opened: Iterable[Path]) -> Program:
        """Return the program. The first call hashes its code, and the settings among the files that it has opened."""
        if self._described is None:
            self._described = Program(
                target=clean_text(self._target),
                is_module=self._is_module,
                arguments=_without_secrets(self._arguments),
                code_hash=self._code_hash(),
                read_files=self._settings_hashes(opened) | self._launchers_settings,
            )
        values = [word.rpartition("=")[2] for word in self._described.arguments]
        return dataclasses.replace(self._described, outputs=[value for value in values if self._is_output(value)])

    def _code_hash(self) -> str:
        """Return a hash of the script, and of the modules beside it that it imports."""
        command = shlex.join(["-m", self._target] if self._is_module else [self._target])
        model = ModelSpec("", f"{self._target}:{SCRIPT_FUNCTION}", {"command": command})
        return code_hash(model, source_files(model))

    def _settings_hashes(self, opened: Iterable[Path]) -> dict[str, str]:
        """Return the hashes of the user's settings files, by path: those that were opened, or are arguments."""
        named = {self._folder / word.rpartition("=")[2] for word in self._arguments}
        users = {path for path in opened if self._is_users(path)}
        settings = sorted(str(path) for path in named | users if self._is_settings(path))
        return {clean_text(path): version for path, version in file_hashes(settings[:MAX_FILES]).items()}

    def _is_users(self, path: Path) -> bool:
        """Return whether a file is in the working folder or the script's, and is neither hidden nor a library's."""
        for folder in (self._folder, Path(self._target).parent):
            if path.is_relative_to(folder):
                parts = path.relative_to(folder).parts
                return not any(part.startswith(".") or part.endswith("-packages") for part in parts)
        return False

    def _is_settings(self, path: Path) -> bool:
        """Return whether a file is small, is named like settings, and was there before the job began."""
        if not SETTINGS.fullmatch(path.name) or CHECKPOINT.search(path.parent.name):
            return False
        try:
            status = path.stat()
        except OSError:
            return False
        return status.st_size <= MAX_BYTES and status.st_mtime < self._started_unix_s

    def _is_output(self, value: str) -> bool:
        """Return whether a value names a file or a folder that the job has written to, or has yet to make."""
        if not value or value.startswith("-"):
            return False
        path = os.path.join(self._folder, os.path.expanduser(value))  # noqa: PTH111, PTH118 (these never raise)
        try:
            return Path(path).stat().st_mtime >= self._started_unix_s
        except FileNotFoundError:  # The name of a model on a hub has a slash too, and its first part is no folder.
            looks_like_a_path = "/" in value or OUTPUT_FILE.search(value)
            return bool(looks_like_a_path) and Path(path).parent.is_dir()
        except (OSError, ValueError):
            return False


def _launchers_settings() -> dict[str, str]:
    """Return a hash of each setting that a launcher has handed on, by its variable's name.

    They count as settings files do: two values set jobs apart, and one that a lone rank was not given does not.
    """
    return {name: digest(value) for name, value in os.environ.items() if LAUNCHERS_SETTING.fullmatch(name)}


def _without_secrets(arguments: list[str]) -> list[str]:
    """Return a command's arguments with stars in the place of each key or password, and cut to a bounded length."""
    starred = hide_secrets_in_words(arguments, lambda secret: "***")
    return [clean_text(word)[:MAX_ARGUMENT_LENGTH] for word in starred]
