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

from scaling.console import say, tell
from scaling.errors import UsageError
from scaling.execution.process_tree import ProcessTree
from scaling.execution.signals import Stop, stop_on_signals
from scaling.paths import DEFAULT_OUTPUT_DIR, last_study
from scaling.report.mlflow import location

HOST = "127.0.0.1"  # the UI has no login, and MLflow answers 403 to a cluster's host name
PORTS = range(5000, 5100)
MOST_LINKS = 8


def ui(output_dir: Path | None = None, port: int | None = None) -> None:
    """Until a signal stops it."""
    uri = location.tracking_uri(_output_dir(output_dir))
    if location.is_server(uri):
        tell(f"The runs are on a server with a UI of its own: {location.without_password(uri)}")
        return
    if (database := location.sqlite_file(uri)) and not database.is_file():
        raise UsageError(f"There is no {database}. Make it from a study with: python -m scaling.summarize STUDY_DIR")
    with stop_on_signals() as stop:
        _serve(uri, _free_port(port), stop)


def _output_dir(named: Path | None) -> Path:
    if named:
        return named.resolve().parent if (named / "runs").is_dir() or named.is_file() else named
    with contextlib.suppress(UsageError):
        return last_study().parent
    return DEFAULT_OUTPUT_DIR


def _free_port(asked: int | None) -> int:
    for port in PORTS if asked is None else [asked]:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((HOST, port)) as server:
            return int(server.getsockname()[1])
    raise UsageError(f"Port {PORTS[0] if asked is None else asked} is taken or not allowed. Choose one with --port N.")


def _serve(uri: str, port: int, stop: Stop) -> None:
    # One worker and no job runner: 2 processes, where MLflow's defaults start 16. The URI may hold a password, so it
    # stays off the command line.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    settings["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    say("Starting MLflow...")
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"],
            env=location.DEFAULT_SETTINGS | os.environ | location.SETTINGS | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        tree, announced = ProcessTree(process.pid), False
        try:
            while process.poll() is None and not stop.requested():
                time.sleep(0.25)
                if not announced and _listens(port):
                    tree.refresh()
                    _announce(port)
                    announced = True
        finally:
            tree.end()
            process.wait()
        if not stop.requested():
            log.seek(0)
            last_line = (log.read().decode(errors="replace").strip().splitlines() or ["no message"])[-1]
            raise UsageError(
                location.without_password(f"MLflow stopped ({last_line:.300}). If the store at {uri} is damaged, ")
                + "move it away and make it again with: python -m scaling.summarize STUDY_DIR"
            )


def _listens(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False


def _studies(url: str) -> dict[str, str]:
    """The newest experiments' ids, by name."""
    query = urllib.parse.urlencode({"max_results": MOST_LINKS, "order_by": "creation_time DESC"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/api/2.0/mlflow/experiments/search?{query}", timeout=60) as response:
            experiments = json.load(response).get("experiments", [])
    except (OSError, ValueError):
        return {}
    return {item["name"]: item["experiment_id"] for item in experiments if item["experiment_id"] != "0"}


def _announce(port: int) -> None:
    url = f"http://{HOST}:{port}"
    studies = _studies(url)
    tell(f"MLflow UI: {url} (Ctrl-C stops it)")
    for name, identifier in studies.items():  # MLflow's front page leads to its views for language models
        tell(f"  {name}: {url}/#/experiments/{identifier}/runs?workflowType=machine_learning")
    login = socket.gethostname()
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        login = f"{getpass.getuser()}@{login}"
    tell(f"From another computer, first run there: ssh -N -L {port}:{HOST}:{port} {login}")
