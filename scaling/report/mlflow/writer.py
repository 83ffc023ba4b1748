"""The one writer of MLflow runs. It adds the runs that MLflow lacks, and replaces those that have changed.

The study's folder is the record, so a failure here loses nothing, and the next summarize catches up.
"""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import url2pathname

from scaling.console import warn
from scaling.errors import one_line
from scaling.paths import summarize_command
from scaling.record.keys import as_typed_value
from scaling.record.secrets import clean_text
from scaling.record.store import Study
from scaling.report.mlflow import location, store
from scaling.report.mlflow.contents import STUDY_TAG, contents_of, fingerprint_of, key_of, write_artifacts
from scaling.report.mlflow.experiments import experiment_of
from scaling.report.mlflow.runs import LaunchRun, RunDescription

if TYPE_CHECKING:
    from mlflow import MlflowClient

KEY_TAG = "scaling.key"
FINGERPRINT_TAG = "scaling.version"  # set last, so that a run without it is known to be half written
PARENT_TAG = "mlflow.parentRunId"

# The lengths that every MLflow store takes.
MAX_NAME_LENGTH = 250
MAX_PARAM_LENGTH = 500
MAX_TAG_LENGTH = 5000

ILLEGAL_IN_NAME = re.compile(
    r"""
    [^A-Za-z0-9_\-./ ]    # a character that MLflow does not allow
    | ^[./] | [./]$       # a dot or a slash at either end
    | (?<=[./])[./]       # a dot or a slash after another, as in "../"
    """,
    re.VERBOSE,
)


def update_mlflow(study: Study, runs: Iterable[RunDescription], report_folder: Path) -> bool:
    """Make the study's MLflow experiment hold these runs. Return whether that worked, and warn if it did not.

    `report_folder` is where the study's plots have just been written, so that they need not be drawn again.
    """
    output_dir = study.folder.parent
    uri = str(output_dir)  # for the warning, in case the real one cannot be made
    try:
        uri = location.tracking_uri(output_dir)
        with store.opened_for_writing(uri, output_dir) as client:
            _Writer(client, experiment_of(client, study, uri), study, report_folder).synchronise(runs)
    except Exception as error:  # MLflow, its database drivers and its HTTP client each raise their own
        warn(
            location.without_password(f"MLflow at {uri} was not updated ({clean_text(one_line(error)):.200}). ")
            + f"Nothing is lost. To try again: {summarize_command(study.folder)}"
        )
        return False
    return True


@dataclass(frozen=True)
class _Writer:
    """Writes the runs of one study into one MLflow experiment."""

    client: "MlflowClient"
    experiment_id: str
    study: Study
    report_folder: Path

    def synchronise(self, runs: Iterable[RunDescription]) -> None:
        """Add the runs that the experiment lacks, restore deleted artifacts, and delete our runs that are outdated."""
        wanted = {key_of(run, self.study): run for run in runs}
        run_ids, outdated_ids = self._match_stored_runs(wanted)
        artifacts_folder = self._local_artifacts_folder()
        for key, run in wanted.items():
            if key not in run_ids:
                run_ids[key] = self._create_run(key, run, self._parent_tags(run, run_ids))
            elif artifacts_folder and not (artifacts_folder / run_ids[key]).is_dir():  # Its artifacts were deleted.
                self._log_artifacts(run_ids[key], run)
        for run_id in outdated_ids:
            self.client.delete_run(run_id)

    def _match_stored_runs(self, wanted: dict[str, RunDescription]) -> tuple[dict[str, str], list[str]]:
        """Return the ids of the stored runs that are up to date, by key, and the ids of those that are outdated.

        A run is outdated if it has changed, is half written, is a duplicate, or sums up something that the study no
        longer has. A run that somebody else made is in neither result.
        """
        study_ids = {launch.spec.origin.study_id for launch in self.study.launches}
        current_ids: dict[str, str] = {}
        outdated_ids = []
        for run_id, tags in store.tags_by_run(self.client, self.experiment_id).items():
            key = tags.get(KEY_TAG, "")
            is_up_to_date = key in wanted and tags.get(FINGERPRINT_TAG) == fingerprint_of(wanted[key])
            is_ours = key in wanted or tags.get(STUDY_TAG) in study_ids
            if is_up_to_date and key not in current_ids:
                current_ids[key] = run_id
            elif is_ours:
                outdated_ids.append(run_id)
        return current_ids, outdated_ids

    def _local_artifacts_folder(self) -> Path | None:
        """Return the folder with the experiment's artifacts, or None if a server keeps them."""
        uri = self.client.get_experiment(self.experiment_id).artifact_location
        if not uri.startswith("file://"):
            return None
        return Path(url2pathname(uri.removeprefix("file://")))

    def _parent_tags(self, run: RunDescription, run_ids: dict[str, str]) -> dict[str, str]:
        """Return the tag that nests a run under its parent, if it has one. `run_ids` has MLflow's ids, by key."""
        if isinstance(run, LaunchRun) and run.parent:
            return {PARENT_TAG: run_ids[key_of(run.parent, self.study)]}
        return {}

    def _create_run(self, key: str, run: RunDescription, more_tags: dict[str, str]) -> str:
        """Write a new MLflow run and return its id. Names and values are cut to the lengths that MLflow takes.

        The fingerprint of its contents is set last, so that a run without one is known to be half written.
        """
        from mlflow.entities import Metric, Param

        contents = contents_of(run, self.study)
        start_ms = round(contents.start_unix_s * 1000)
        end_ms = round(contents.end_unix_s * 1000)
        tags = {name: value[:MAX_TAG_LENGTH] for name, value in contents.tags.items() if value}
        tags |= {**more_tags, KEY_TAG: key}
        params = {_legal_name(name): as_typed_value(value) for name, value in contents.params.items()}

        run_id = self.client.create_run(self.experiment_id, start_ms, tags, contents.name[:MAX_NAME_LENGTH]).info.run_id
        # The client cuts a large batch into the sizes that the server takes.
        self.client.log_batch(
            run_id,
            metrics=[Metric(_legal_name(name), value, end_ms, step) for name, value, step in contents.metrics],
            params=[Param(name, value[:MAX_PARAM_LENGTH]) for name, value in params.items()],
            synchronous=True,
        )
        self._log_artifacts(run_id, run)
        self.client.set_terminated(run_id, contents.status, end_ms)
        self.client.set_tag(run_id, FINGERPRINT_TAG, fingerprint_of(run), synchronous=True)
        return str(run_id)

    def _log_artifacts(self, run_id: str, run: RunDescription) -> None:
        """Write a run's files into a temporary folder, and store them as the artifacts of that MLflow run."""
        with tempfile.TemporaryDirectory() as folder:
            write_artifacts(run, Path(folder), self.report_folder)
            self.client.log_artifacts(run_id, folder)


def _legal_name(name: str) -> str:
    """Return the name of a metric or param as MLflow takes it: short enough, and with "_" for what it refuses."""
    return ILLEGAL_IN_NAME.sub("_", name)[:MAX_NAME_LENGTH]
