"""Which studies the user came to see, and the links to their runs."""

import json
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError, one_line
from scaling.paths import DEFAULT_OUTPUT_DIR, last_study
from scaling.report.mlflow import links, location, store
from scaling.report.mlflow.experiments import find_experiment
from scaling.study_folders import is_study, studies_in

MAX_LINKS = 8
MAX_EXPERIMENTS = 1000
DEFAULT_EXPERIMENT_ID = "0"  # MLflow makes this one in every store


@dataclass(frozen=True)
class Studies:
    """The studies of one output folder, which also holds MLflow's store."""

    output_dir: Path
    names: list[str]  # The study that was asked for comes first, and then the most recently changed.


def studies_at(path: Path | None) -> Studies:
    """Return the studies of an output folder. `path` is that folder, or a study or a file directly inside it."""
    path = path or _default_path()
    is_inside = is_study(path) or path.is_file()
    output_dir = path.resolve().parent if is_inside else path
    folders = sorted(studies_in(output_dir), key=lambda folder: folder != path.resolve())
    return Studies(output_dir, [folder.name for folder in folders])


def _default_path() -> Path:
    """Return the study that was run last, or its copy in ./outputs if that has a store, or else ./outputs itself."""
    try:
        study = last_study()
    except UsageError:
        return DEFAULT_OUTPUT_DIR
    copy = DEFAULT_OUTPUT_DIR / study.name
    if is_study(copy) and (DEFAULT_OUTPUT_DIR / location.DATABASE_FILE).is_file():
        return copy
    return study


def links_on_own_server(url: str, studies: Studies) -> str:
    """Return lines with the links to the runs on our server at `url`: those of `studies`, and then any others."""
    ids_by_name = _newest_experiments(url)
    ours = [name for study in studies.names for name in ids_by_name if _is_experiment_of(name, study)]
    names = list(dict.fromkeys([*ours, *ids_by_name]))
    return _as_lines(url, {name: ids_by_name[name] for name in names[:MAX_LINKS]})


def _is_experiment_of(experiment_name: str, study_name: str) -> bool:
    """Return whether an experiment has a study's name, or the name that it gets once that experiment is deleted."""
    return re.fullmatch(rf"{re.escape(study_name)}( \(\d+\))?", experiment_name) is not None


def _newest_experiments(url: str) -> dict[str, str]:
    """Return the ids of the newest experiments on our server at `url`, by name, or {} if it cannot say."""
    query = urllib.parse.urlencode({"max_results": MAX_EXPERIMENTS, "order_by": "creation_time DESC"})
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(f"{url}/api/2.0/mlflow/experiments/search?{query}", timeout=60) as response:
            experiments = json.load(response).get("experiments", [])
    except (OSError, ValueError):
        return {}
    return {
        item["name"]: item["experiment_id"] for item in experiments if item["experiment_id"] != DEFAULT_EXPERIMENT_ID
    }


def links_on_tracking_server(uri: str, studies: Studies) -> str:
    """Return lines with the links to the runs of `studies` on the user's server. Raise UsageError if it is silent."""
    if not links.has_links(uri):
        return f"In {location.without_password(uri)}, open the experiment that has the study's name."
    try:
        with store.opened(uri) as client:
            ids_by_name = {name: find_experiment(client, name) for name in studies.names[:MAX_LINKS]}
    except Exception as error:  # MLflow and its HTTP client each raise their own
        problem = location.without_password(f"MLflow at {uri} did not answer ({one_line(error)})")
        raise UsageError(f"{problem:.300}. Start it, or unset MLFLOW_TRACKING_URI.") from error
    return _as_lines(uri, {name: found for name, found in ids_by_name.items() if found})


def _as_lines(server: str, ids_by_name: Mapping[str, str]) -> str:
    """Return a line for each experiment with the link to its runs or, if there is none, one for the list of all."""
    lines = [f"{name}: {links.runs_link(server, experiment_id)}" for name, experiment_id in ids_by_name.items()]
    return "\n".join(lines) or f"No study of this folder is in MLflow yet: {links.experiments_link(server)}"
