"""Runs small jobs with and without watching, each in a fork of one process that has imported torch.

`python -m tests.watch.forks MODULE FOLDER [NAME...]` prints how each of the module's `JOBS` went, as JSON.
"""

import atexit
import compileall
import importlib
import json
import os
import runpy
import shutil
import signal
import sys
import traceback
from pathlib import Path

import torch
import torch._dynamo  # once, and not in each fork

from scaling.record.watched.log import ID_VARIABLE, WatchSettings
from scaling.watch.session import open_session

MAX_JOB_S = 120


def begin_watching(hook):
    """Do what a job's Python does as it starts, and as it imports torch."""
    runpy.run_path(str(hook / "sitecustomize.py"))
    sys.meta_path.pop(0).callback(torch)


def run_in_fork(job, folder, session):
    """Run a job in that folder, with a copy of the session's study if there is one. Return how it went."""
    folder.mkdir(parents=True)
    study = folder / "study"
    if session:
        shutil.copytree(session.study_dir, study)
    child = os.fork()
    if not child:
        _be_the_job(job, folder, session and study / session.hook.relative_to(session.study_dir))
    _, status = os.waitpid(child, 0)
    logs = [json.loads(file.read_text()) for file in study.glob("watched/*/0.json")]
    logs.sort(key=lambda log: log["began_unix_s"])
    return {
        "exit_code": os.waitstatus_to_exitcode(status),
        "stdout": (folder / "stdout").read_text(),
        "stderr": (folder / "stderr").read_text(),
        "steps": [log["position"]["steps_done"] for log in logs],
        "study": str(study),
    }


def _be_the_job(job, folder, hook):
    """Run a job and the exit handlers that it adds, and end the process."""
    exit_code = 0
    try:
        os.chdir(folder)
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), descriptor)
        signal.alarm(MAX_JOB_S)
        atexit._clear()
        torch.manual_seed(0)
        if hook:
            os.environ[ID_VARIABLE] = "test"
            begin_watching(hook)
        job()
    except BaseException as error:
        sys.last_value = error
        traceback.print_exc()
        exit_code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_code)


def main(module_name, folder, *names):
    module = importlib.import_module(module_name)
    folder = Path(folder).resolve()
    session = open_session(folder / "template", WatchSettings())
    compileall.compile_dir(session.hook, quiet=2)
    outcomes = {}
    unwatched = {}  # by function, since many jobs may share one
    for name in names or module.JOBS:
        job = module.JOBS[name]
        plain_job = getattr(module, "UNWATCHED", job)
        if plain_job not in unwatched:
            unwatched[plain_job] = run_in_fork(plain_job, folder / name / "unwatched", None)
        outcomes[name] = {
            "unwatched": unwatched[plain_job],
            "watched": run_in_fork(job, folder / name / "watched", session),
            "expected_steps": getattr(job, "steps", None),
        }
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
