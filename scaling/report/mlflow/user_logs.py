"""Keeps the metrics, params and files that a user logged to a launch's run, when we replace that run."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository


def artifacts_of(client: "MlflowClient", run: "Run") -> "ArtifactRepository":
    """Return the store of a run's files. The client would remember where they were before a move."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(run.info.artifact_uri, tracking_uri=client.tracking_uri)


def copy_user_logs(client: "MlflowClient", old_id: str, new_id: str) -> None:
    """Copy each metric, param and file that the old run has, and the new one lacks, to the new one."""
    from mlflow.entities import Param

    old = client.get_run(old_id)
    new = client.get_run(new_id)
    metrics = []
    for name in old.data.metrics.keys() - new.data.metrics.keys():
        metrics += client.get_metric_history(old_id, name)
    params = [Param(name, value) for name, value in old.data.params.items() if name not in new.data.params]
    client.log_batch(new_id, metrics=metrics, params=params, synchronous=True)

    old_files = artifacts_of(client, old)
    new_files = artifacts_of(client, new)
    missing = {file.path for file in old_files.list_artifacts()} - {file.path for file in new_files.list_artifacts()}
    with tempfile.TemporaryDirectory() as folder:
        for path in missing:
            old_files.download_artifacts(path, folder)
        if any(Path(folder).iterdir()):
            new_files.log_artifacts(folder)
