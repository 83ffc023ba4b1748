"""Why a watched command recorded no job, and the line that mends it.

Its processes leave a trace when they import torch, and when they make an optimizer. If they left none, only the command
can tell what stood in the way.
"""

import contextlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from scaling.record.watched.log import TRACES, WATCHED, trace_path

MAX_SCRIPT_BYTES = 100_000
SUBMITTERS = ("sbatch", "qsub", "bsub")
# By a pattern in the command or its shell script: the cause, and the way out. {study} and {hook} are folders.
OBSTACLES = {
    r"\b(apptainer|singularity)\b": (
        "The container cleans the environment, sets a PYTHONPATH of its own, or does not see the study's folder. "
        "Add after its exec or run: --bind {study} --env PYTHONPATH={hook} (and then :FOLDER for each that its own has)"
    ),
    r"\b(docker|podman(-hpc)?)\b": (
        "The container gets neither the environment nor the study's folder. "
        "Add after its run: -v {study}:{study} -e PYTHONPATH={hook}"
    ),
    r"\b(shifter|enroot)\b|--container-image|--environment[= ]": (
        "The container sets a PYTHONPATH of its own, or does not see the study's folder. "
        "Mount {study} at the same path, and put before its Python: env PYTHONPATH={hook}"
    ),
    r"\bpython[\d.]* +(-\w+ +)*-[a-zA-Z]*[IES]": "Python's flags -I, -E and -S keep us out. Leave them out.",
    r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)": (
        'The command sets PYTHONPATH anew. Keep what it had, first, as in: PYTHONPATH="$PYTHONPATH:src"'
    ),
    r"\benv +(-i|--ignore-environment)|--export[= ]NONE|\bunset +PYTHONPATH|\b(sudo|ssh|mpirun|mpiexec)\b": (
        "The environment does not reach the ranks. Put before their Python: env PYTHONPATH={hook}"
    ),
}
NO_OPTIMIZER = "nothing was recorded. A Python imported torch, and made no optimizer of torch.optim."
NO_KNOWN_OBSTACLE = (
    "No Python in it imported torch with our folder on its path. If it trains in a container, or in a cleaned "
    "environment, let that see {study}, and put before its Python: env PYTHONPATH={hook}"
)


def why_nothing_was_recorded(study_dir: Path, watch_id: str, hook: Path, command: Sequence[str]) -> str:
    """Return the sentences that say why the command with that id has recorded no job, and what to do."""
    if command and Path(command[0]).name in SUBMITTERS:
        return (
            "the job has only been submitted. If its script keeps this environment, it is recorded when it runs. "
            "To be sure, put scaling.watch, or the lines of its --env, inside that script."
        )
    with contextlib.suppress(OSError):
        reason = trace_path(study_dir, watch_id, "refused").read_text(errors="replace")
        return f"nothing was recorded, since {reason}."
    if trace_path(study_dir, watch_id, "optimizer").exists():
        return (
            "nothing was recorded. The job made an optimizer and ended no step, which is a backward pass and then "
            "step() on a torch.optim optimizer."
        )
    imported_torch = trace_path(study_dir, watch_id, "torch").exists()
    has_been_let_in = any(f"PYTHONPATH={hook}" in word for word in command)
    if imported_torch and has_been_let_in:
        return NO_OPTIMIZER
    folders = {"study": shlex.quote(str(study_dir.resolve())), "hook": shlex.quote(str(hook))}
    text = _text_of(command)
    for pattern, advice in OBSTACLES.items():
        if re.search(pattern, text):
            return f"nothing was recorded. {advice.format(**folders)}"
    if imported_torch:
        return NO_OPTIMIZER
    return f"nothing was recorded. {NO_KNOWN_OBSTACLE.format(**folders)}"


def why_the_study_is_empty(study_dir: Path) -> str | None:
    """Return why a study that was prepared for watching has no job, or None if it was not prepared for that."""
    hooks = sorted(study_dir.glob("hooks/*/watch.json"), key=lambda path: path.stat().st_mtime)
    if not hooks:
        return None
    traces = sorted(study_dir.glob(f"{WATCHED}/{TRACES}/*"), key=lambda path: path.stat().st_mtime)
    newest_id = traces[-1].stem if traces else ""
    return why_nothing_was_recorded(study_dir, newest_id, hooks[-1].parent, command=[])


def _text_of(command: Sequence[str]) -> str:
    """Return a command as one text, followed by the lines of each shell script in it that are no comments."""
    texts = [" ".join(command)]
    for word in command:
        with contextlib.suppress(OSError, ValueError):
            path = Path(word)
            if path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES and path.suffix != ".py":
                lines = path.read_text(errors="replace").splitlines()
                texts += [line for line in lines if not line.lstrip().startswith("#")]
    return "\n".join(texts)
