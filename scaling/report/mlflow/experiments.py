"""The MLflow experiment that a study goes into."""

import hashlib
import itertools
from typing import TYPE_CHECKING

from scaling.record.store import Study
from scaling.report.mlflow import location

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACTS_TAG = "scaling.artifacts"


def experiment_of(client: "MlflowClient", study: Study, uri: str) -> str:
    """Return the id of the study's experiment, which is made if need be.

    A deleted experiment keeps its name, and may be anybody's. It stays deleted, and the study goes to `NAME (2)`.
    """
    names = itertools.chain([study.name], (f"{study.name} ({number})" for number in itertools.count(2)))
    for name in names:
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage == "active":
            break
    root = location.artifact_root(uri, study.folder.parent)
    artifacts = (root / hashlib.sha256(name.encode()).hexdigest()[:12]).as_uri() if root else None
    if experiment:
        identifier = str(experiment.experiment_id)
        ours = ARTIFACTS_TAG in experiment.tags and location.sqlite_file(uri)
        if not ours or experiment.tags[ARTIFACTS_TAG] == artifacts:
            return identifier
        # The store was moved, and MLflow keeps absolute paths to plots. The old runs stay, under another name.
        client.rename_experiment(identifier, f"{name} (before move {identifier})")
    tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI asks what kind it is
    if artifacts:
        tags[ARTIFACTS_TAG] = artifacts
    return str(client.create_experiment(name, artifacts, tags))
