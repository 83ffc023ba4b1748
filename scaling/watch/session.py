"""One use of `scaling.watch`: its study, its hook's folder, and the variables that lead a job's Python there."""

import dataclasses
import json
import shlex
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scaling.hook.folder import install_hook, python_path_with
from scaling.paths import remember_study
from scaling.record.serial import FORMAT_VERSION
from scaling.record.watched.log import ID_VARIABLE, SETTINGS_FILE, WatchSettings, trace_path


@dataclass(frozen=True)
class Session:
    """A study that is ready to record the jobs of one command or one batch script."""

    study_dir: Path
    hook: Path
    watch_id: str

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of an environment in which each Python that trains is recorded."""
        python_path = python_path_with(self.hook, environment.get("PYTHONPATH", ""))
        return {**environment, "PYTHONPATH": python_path, ID_VARIABLE: self.watch_id}

    def export_lines(self) -> str:
        """Return the lines with which a shell sets those variables. They keep whatever PYTHONPATH it has then."""
        python_path = shlex.quote(str(self.hook)) + '"${PYTHONPATH:+:$PYTHONPATH}"'
        return f"export PYTHONPATH={python_path}\nexport {ID_VARIABLE}={self.watch_id}\n"

    def note_exit(self) -> None:
        """Note that the command has exited, so that a job that was killed is known to be over."""
        try:
            trace_path(self.study_dir, self.watch_id, "exited").write_text(str(time.time()))
        except OSError:  # The job then counts as over once it has been silent for a minute.
            return


def open_session(study_dir: Path, settings: WatchSettings) -> Session:
    """Make the study's folders and its hook for these settings, unless they exist, and return a new session."""
    watch_id = uuid.uuid4().hex[:12]
    (study_dir / "runs").mkdir(parents=True, exist_ok=True)  # This makes the folder a study.
    trace_path(study_dir, watch_id, "").parent.mkdir(parents=True, exist_ok=True)
    settings_text = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(settings)})
    hook = install_hook(study_dir, {SETTINGS_FILE: settings_text})
    remember_study(study_dir)
    return Session(study_dir, hook, watch_id)
