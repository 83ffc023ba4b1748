"""Addresses in MLflow's UI. Its front page leads to its views for language models, so a link names the runs."""

import urllib.parse

WORKFLOW = "workflowType=machine_learning"


def runs_link(server: str, experiment_id: str) -> str:
    """Return the address of an experiment's table of runs, on the server with that HTTP address."""
    return f"{_front_page(server)}#/experiments/{experiment_id}/runs?{WORKFLOW}"


def experiments_link(server: str) -> str:
    """Return the address of the list of all experiments, on the server with that HTTP address."""
    return f"{_front_page(server)}#/experiments?{WORKFLOW}"


def has_links(tracking_uri: str) -> bool:
    """Return whether a tracking URI is also the address of a UI."""
    return tracking_uri.startswith(("http://", "https://"))


def _front_page(server: str) -> str:
    """Return the address of a server's UI, without any user name or password."""
    parts = urllib.parse.urlsplit(server)
    host = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}/"
