"""The MLflow experiment that a study goes into."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.record.store import Study
from scaling.report.mlflow import location
from scaling.report.mlflow.moves import ARTIFACTS_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment


def find_experiment(client: "MlflowClient", study_name: str) -> str | None:
    """Return the id of a study's MLflow experiment, or None if it has none."""
    _name, experiment = _first_usable_name(client, study_name)
    return str(experiment.experiment_id) if experiment else None


def experiment_of(client: "MlflowClient", study: Study, uri: str) -> str:
    """Return the id of the study's MLflow experiment, and create the experiment if there is none."""
    name, experiment = _first_usable_name(client, study.name)
    if experiment:
        return str(experiment.experiment_id)
    artifacts_uri = _artifacts_uri(name, uri, study.folder.parent)
    tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI asks what kind it is
    if artifacts_uri:
        tags[ARTIFACTS_TAG] = artifacts_uri
    return str(client.create_experiment(name, artifacts_uri, tags))


def _first_usable_name(client: "MlflowClient", study_name: str) -> tuple[str, "Experiment | None"]:
    """Return the name for a study's experiment, and the active experiment of that name, or None if there is none.

    The name is the first of `NAME`, `NAME (2)`, ... that no deleted experiment has. A deleted experiment keeps its
    name, and may be anybody's, so it is never restored.
    """
    name = study_name
    number = 1
    while True:
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage == "active":
            return name, experiment
        number += 1
        name = f"{study_name} ({number})"


def _artifacts_uri(experiment_name: str, tracking_uri: str, output_dir: Path) -> str | None:
    """Return the URI of the folder for an experiment's artifacts, or None if a server chooses it."""
    root = location.artifact_root(tracking_uri, output_dir)
    if root is None:
        return None
    folder_name = hashlib.sha256(experiment_name.encode()).hexdigest()[:12]
    return (root / folder_name).as_uri()
