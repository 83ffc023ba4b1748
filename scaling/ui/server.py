"""A light MLflow UI on the runs, on this machine's loopback address."""

import contextlib
import getpass
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import IO

from scaling.console import say, tell
from scaling.errors import UsageError
from scaling.execution.process_tree import ProcessTree
from scaling.execution.signals import Stop, stop_on_signals
from scaling.paths import DEFAULT_OUTPUT_DIR, last_study
from scaling.report.mlflow import location

HOST = "127.0.0.1"  # the UI has no login, and MLflow answers 403 to a cluster's host name
PORTS = range(5000, 5100)
MAX_LINKS = 8
DEFAULT_EXPERIMENT_ID = "0"  # MLflow makes this one in every store


def ui(output_dir: Path | None = None, port: int | None = None) -> None:
    """Serve the MLflow UI on the store in `output_dir`, until a signal stops it."""
    uri = location.tracking_uri(_output_dir(output_dir))
    if location.is_server(uri):
        tell(f"The runs are on a server with a UI of its own: {location.without_password(uri)}")
        return
    database = location.sqlite_file(uri)
    if database and not database.is_file():
        raise UsageError(f"There is no {database}. Make it from a study with: python -m scaling.summarize STUDY_DIR")
    with stop_on_signals() as stop:
        _serve(uri, _free_port(port), stop)


def _output_dir(given: Path | None) -> Path:
    """Return the folder that holds MLflow's store, which is also the folder that holds the studies.

    `given` may be that folder, or a study or a file directly inside it. For None, take the folder of the study that was
    run last, or else the default one.
    """
    if given is None:
        try:
            return last_study().parent
        except UsageError:
            return DEFAULT_OUTPUT_DIR
    is_study = (given / "runs").is_dir()
    if is_study or given.is_file():
        return given.resolve().parent
    return given


def _free_port(asked: int | None) -> int:
    """Return `asked` if that port is free, or for None the first free one of PORTS. Raise UsageError if none is."""
    candidates = PORTS if asked is None else [asked]
    for port in candidates:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((HOST, port)) as server:
            return int(server.getsockname()[1])  # For port 0, the system has chosen one.
    raise UsageError(f"Port {candidates[0]} is taken or not allowed. Choose one with --port N.")


def _serve(uri: str, port: int, stop: Stop) -> None:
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
                    _announce(port)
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


def _newest_experiments(url: str) -> dict[str, str]:
    """Return the ids of the newest experiments on the MLflow server at `url`, by name, or {} if it cannot say."""
    query = urllib.parse.urlencode({"max_results": MAX_LINKS, "order_by": "creation_time DESC"})
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(f"{url}/api/2.0/mlflow/experiments/search?{query}", timeout=60) as response:
            experiments = json.load(response).get("experiments", [])
    except (OSError, ValueError):
        return {}
    return {
        item["name"]: item["experiment_id"] for item in experiments if item["experiment_id"] != DEFAULT_EXPERIMENT_ID
    }


def _announce(port: int) -> None:
    """Print the UI's address, a link to each recent study, and the SSH command that reaches it from elsewhere.

    The links are needed because MLflow's front page leads to its views for language models.
    """
    url = f"http://{HOST}:{port}"
    experiments = _newest_experiments(url)
    tell(f"MLflow UI: {url} (Ctrl-C stops it)")
    for name, experiment_id in experiments.items():
        tell(f"  {name}: {url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning")
    login = socket.gethostname()
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        login = f"{getpass.getuser()}@{login}"
    tell(f"From another computer, first run there: ssh -N -L {port}:{HOST}:{port} {login}")
