"""A light MLflow UI on the runs, on this machine's loopback address."""

import contextlib
import getpass
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

from scaling.console import say, tell
from scaling.errors import UsageError
from scaling.execution.process_tree import ProcessTree
from scaling.execution.signals import Stop, stop_on_signals
from scaling.report.mlflow import location
from scaling.report.mlflow.moves import follow_move
from scaling.ui.studies import Studies, links_on_own_server, links_on_tracking_server, studies_at

HOST = "127.0.0.1"  # the UI has no login, and MLflow answers 403 to a cluster's host name
PORTS = range(5000, 5100)


def ui(path: Path | None = None, port: int | None = None) -> None:
    """Serve the MLflow UI on the store of a study or an output folder, until a signal stops it."""
    studies = studies_at(path)
    uri = location.tracking_uri(studies.output_dir)
    if location.is_server(uri):
        tell("The runs are on a server with a UI of its own.")
        tell(links_on_tracking_server(uri, studies))
        return
    database = location.sqlite_file(uri)
    if database:
        _prepare_database(database)
    with stop_on_signals() as stop:
        _serve(uri, _free_port(port), studies, stop)


def _prepare_database(database: Path) -> None:
    """Make a SQLite store ready to be served from where it is now. Raise UsageError if it cannot be."""
    if not database.is_file():
        raise UsageError(f"There is no {database}. Make it from a study with: python -m scaling.summarize STUDY_DIR")
    try:
        follow_move(database)
    except sqlite3.Error as error:
        raise UsageError(
            f"{database} was moved or copied, and the new place of its plots cannot be written into it ({error}). "
            "Copy its folder to a place where you may write, and name the copy."
        ) from error


def _free_port(asked: int | None) -> int:
    """Return `asked` if that port is free, or for None the first free one of PORTS. Raise UsageError if none is."""
    candidates = PORTS if asked is None else [asked]
    for port in candidates:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((HOST, port)) as server:
            return int(server.getsockname()[1])  # For port 0, the system has chosen one.
    raise UsageError(f"Port {candidates[0]} is taken or not allowed. Choose one with --port N.")


def _serve(uri: str, port: int, studies: Studies, stop: Stop) -> None:
    """Run MLflow's server until `stop` is requested. Raise a UsageError if the server ends by itself."""
    say("Starting MLflow...")
    with tempfile.TemporaryFile() as log:
        process = _start_server(uri, port, log)
        tree = ProcessTree(process.pid)
        announced = False
        try:
            while process.poll() is None and not stop.requested():
                time.sleep(0.25)
                if not announced and _listens(port):
                    tree.refresh()  # Note the server's child processes now, so that they are ended with it.
                    _announce(port, studies)
                    announced = True
        finally:
            tree.end()
            process.wait()
        if not stop.requested():
            problem = f"MLflow stopped ({_last_line(log):.300}). If the store at {uri} is damaged, "
            remedy = "move it away and make it again with: python -m scaling.summarize STUDY_DIR"
            raise UsageError(location.without_password(problem) + remedy)


def _start_server(uri: str, port: int, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start MLflow's server on the store at `uri`, with its output going to `log`.

    With one worker and no job runner it has 2 processes, where MLflow's defaults start 16.
    """
    server_settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # It may hold a password, so it stays off the command line.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    # Later ones win: the user's environment overrides our defaults, but not our fixed settings.
    environment = location.DEFAULT_SETTINGS | os.environ | location.SETTINGS | server_settings
    return subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _last_line(log: IO[bytes]) -> str:
    """Return the last line of a log file, or "no message" if it is empty."""
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "no message"


def _listens(port: int) -> bool:
    """Return whether a server accepts connections on this port of the loopback address."""
    with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False


def _announce(port: int, studies: Studies) -> None:
    """Print a link to the runs of each recent study, and the SSH command that reaches them from elsewhere."""
    tell(links_on_own_server(f"http://{HOST}:{port}", studies))
    login = socket.gethostname()
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        login = f"{getpass.getuser()}@{login}"
    tell(f"From another computer, first run there: ssh -N -L {port}:{HOST}:{port} {login}")
    say("Ctrl-C stops the UI.")
