"""Running a program under the guard alone, without a launch."""

import atexit
import compileall
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from scaling.execution.cleanup import clean_up, create_scratch
from scaling.execution.guarding import guard_settings, refusal_in
from scaling.hook.folder import install_launch_hook
from scaling.record.spec import GuardSpec
from scaling.record.store import RunFiles

PYTHON = os.environ.get("SCALING_TEST_PYTHON", sys.executable)


def snapshot(folder=".", without=("outputs",)):
    """Everything under a folder, by path: its permissions, a file's time and content, and a link's target."""
    entries = {}
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            folders[:] = [name for name in folders if name not in without]
        for path in (Path(parent, name) for name in (*folders, *files)):
            status = path.lstat()
            entries[str(path)] = [status.st_mode]
            if path.is_symlink():
                entries[str(path)] += [path.readlink()]
            elif path.is_file():
                entries[str(path)] += [
                    status.st_mtime_ns,
                    status.st_nlink,
                    hashlib.sha256(path.read_bytes()).hexdigest(),
                ]
    return entries


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@functools.cache
def shared_hook():
    """One compiled hook for all of these tests, which any user may read."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    hook = install_launch_hook(folder, with_package=False)
    compileall.compile_dir(hook / "_scaling" / "guard", quiet=2)
    return hook


def guarded(code, *arguments, prefix=(), **guard):
    """Runs the code as a launch would, and cleans up. `refusal` and `discarded` are added to what it returns."""
    run = RunFiles(Path("outputs/default/runs/one").absolute())
    run.ranks.mkdir(parents=True, exist_ok=True)
    run.discarded.unlink(missing_ok=True)
    scratch = create_scratch(run.folder)
    if prefix:  # another user
        subprocess.run(["chmod", "-R", "a+rwX", run.folder], check=True)
    environment = guard_settings(scratch, shared_hook(), [], GuardSpec(**guard), run).added_to(os.environ)
    program = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    command = [*(prefix or [PYTHON]), *program, *map(str, arguments)]
    environment["RUN_DIR"] = str(run.folder)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    done.refusal = refusal_in(scratch)
    clean_up(run, [])
    done.discarded = run.discarded.read_text().splitlines() if run.discarded.exists() else []
    return done


def output_of(code, *arguments, **guard):
    """As `guarded`, for code that must end well and change none of the user's files."""
    before = snapshot()
    done = guarded(code, *arguments, **guard)
    assert done.returncode == 0, done.stderr[-3000:]
    assert snapshot() == before
    return done.stdout
