"""The one writer of MLflow runs. It adds the runs that MLflow lacks, and updates or replaces those that have changed.

The study's folder is the record, so a failure here loses nothing, and the next summarize catches up.
"""

import re
import tempfile
from collections.abc import Iterable, Mapping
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
from scaling.report.mlflow import contents, location, store
from scaling.report.mlflow.contents import KIND_TAG, MAX_NAME_LENGTH, STUDY_TAG, fingerprint_of, key_of
from scaling.report.mlflow.experiments import experiment_of, find_experiment
from scaling.report.mlflow.runs import LaunchRun, RunDescription, SummaryRun
from scaling.report.mlflow.store import TagsByRun
from scaling.report.mlflow.study_files import FILE_NAMES
from scaling.report.mlflow.user_edits import PARENT_TAG, WRITTEN_TAG, Tags, hashes_of, with_user_edits
from scaling.report.mlflow.user_logs import artifacts_of, copy_user_logs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

KEY_TAG = "scaling.key"
FINGERPRINT_TAG = "scaling.version"  # set last, so that a run without it is known to be half written
FILES_TAG = "scaling.files"  # the fingerprint of a summary's artifacts
# The key of the study's last launch. A summary is known by it after the study's id has changed, as that of watched jobs
# does when the first is deleted.
LAST_LAUNCH_TAG = "scaling.last_launch"

# The lengths that every MLflow store takes.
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


def update_mlflow(
    study: Study, runs: Iterable[RunDescription], report_folder: Path, *, only_if_there: bool = False
) -> str | None:
    """Make the study's MLflow experiment hold these runs, and return its id. If that fails, warn and return None.

    `report_folder` is where the study's plots have just been written, so that they need not be drawn again. With
    `only_if_there`, do nothing and return None unless MLflow has runs of the study already.
    """
    output_dir = study.folder.parent
    uri = str(output_dir)  # for the warning, in case the real one cannot be made
    try:
        if only_if_there and not location.may_exist(output_dir):
            return None
        uri = location.tracking_uri(output_dir)
        with store.opened_for_writing(uri, output_dir) as client:
            if only_if_there and not _has_runs_of(client, study):
                return None
            experiment_id = experiment_of(client, study, uri)
            _Writer(client, experiment_id, study, report_folder).synchronise(runs)
    except Exception as error:  # MLflow, its database drivers and its HTTP client each raise their own
        warn(
            location.without_password(f"MLflow at {uri} was not updated ({clean_text(one_line(error)):.200}). ")
            + f"Nothing is lost. To try again: {summarize_command(study.folder)}"
        )
        return None
    return experiment_id


def _has_runs_of(client: "MlflowClient", study: Study) -> bool:
    """Return whether MLflow has a run for any launch of the study. Another study may have the same name."""
    experiment_id = find_experiment(client, study.name)
    if experiment_id is None:
        return False
    stored_keys = {tags.get(KEY_TAG) for tags in store.tags_by_run(client, experiment_id).values()}
    return not stored_keys.isdisjoint(_launch_keys(study))


def _launch_keys(study: Study) -> list[str]:
    return [launch.spec.origin.run_id for launch in study.launches]


@dataclass(frozen=True)
class _Writer:
    """Writes the runs of one study into one MLflow experiment."""

    client: "MlflowClient"
    experiment_id: str
    study: Study
    report_folder: Path

    def synchronise(self, runs: Iterable[RunDescription]) -> None:
        """Add the runs that the experiment lacks, update the others, and delete our runs that are outdated."""
        wanted = {key_of(run, self.study): run for run in runs}
        stored = store.tags_by_run(self.client, self.experiment_id)
        run_ids, outdated_ids = self._match_stored_runs(wanted, stored)
        replaced: dict[str | None, list[Tags]] = {}  # the tags of the outdated runs, by their successor's key
        for run_id in outdated_ids:
            replaced.setdefault(_successor(stored[run_id], wanted), []).append(stored[run_id])
        artifacts_folder = self._local_artifacts_folder()
        for key, run in wanted.items():
            if key in run_ids:
                run_id = run_ids[key]
                were_deleted = artifacts_folder is not None and not (artifacts_folder / run_id).is_dir()
                self._update_artifacts(run_id, run, {} if were_deleted else stored[run_id])
                self._update_text(run_id, run, stored[run_id], replaced.get(key, []))
            else:
                run_ids[key] = self._create_run(key, run, self._parent_tags(run, run_ids), replaced.get(key, []))
        for run_id in outdated_ids:
            key = stored[run_id].get(KEY_TAG, "")
            if isinstance(wanted.get(key), LaunchRun):  # What a summary had and now lacks may be a figure of ours.
                copy_user_logs(self.client, run_id, run_ids[key])
            self.client.delete_run(run_id)

    def _match_stored_runs(
        self, wanted: dict[str, RunDescription], stored: TagsByRun
    ) -> tuple[dict[str, str], list[str]]:
        """Return the ids of the stored runs whose figures are up to date, by key, and the ids of the outdated ones.

        A run is outdated if it has changed, is half written, is a duplicate, or sums up something that the study no
        longer has. A run that somebody else made is in neither result.
        """
        study_ids = {launch.spec.origin.study_id for launch in self.study.launches}
        launch_keys = set(_launch_keys(self.study))
        current_ids: dict[str, str] = {}
        outdated_ids = []
        for run_id, tags in stored.items():
            key = tags.get(KEY_TAG, "")
            is_up_to_date = key in wanted and tags.get(FINGERPRINT_TAG) == fingerprint_of(wanted[key])
            is_ours = key in wanted or tags.get(STUDY_TAG) in study_ids or tags.get(LAST_LAUNCH_TAG) in launch_keys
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

    def _create_run(self, key: str, run: RunDescription, more_tags: Tags, replaced: list[Tags]) -> str:
        """Write a new MLflow run and return its id. Names and values are cut to the lengths that MLflow takes.

        It gets what users added to the runs that it replaces, whose tags are in `replaced`. The fingerprint of its
        contents is set last, so that a run without one is known to be half written.
        """
        from mlflow.entities import Metric, Param

        held = contents.contents_of(run, self.study)
        start_ms = round(held.start_unix_s * 1000)
        end_ms = round(held.end_unix_s * 1000)
        tags = with_user_edits(contents.name_of(run), contents.description_of(run), replaced)
        tags |= {name: value[:MAX_TAG_LENGTH] for name, value in held.tags.items() if value}
        tags |= {**more_tags, KEY_TAG: key}
        params = {_legal_name(name): as_typed_value(value) for name, value in held.params.items()}

        created = self.client.create_run(self.experiment_id, start_ms, tags)
        run_id = str(created.info.run_id)
        # The client cuts a large batch into the sizes that the server takes.
        self.client.log_batch(
            run_id,
            metrics=[Metric(_legal_name(name), value, end_ms, step) for name, value, step in held.metrics],
            params=[Param(name, value[:MAX_PARAM_LENGTH]) for name, value in params.items()],
            synchronous=True,
        )
        self._log_artifacts(created, run)
        self.client.set_terminated(run_id, held.status, end_ms)
        self._set_tags(run_id, self._artifact_tags(run) | {FINGERPRINT_TAG: fingerprint_of(run)})
        return run_id

    def _update_text(self, run_id: str, run: RunDescription, stored: Tags, replaced: list[Tags]) -> None:
        """Give a stored run our present name and description, and what users added to the runs that it replaces."""
        name = contents.name_of(run)
        lines = contents.description_of(run)
        if replaced or stored.get(WRITTEN_TAG) != hashes_of(name, lines):
            self._set_tags(run_id, with_user_edits(name, lines, [stored, *replaced]))

    def _update_artifacts(self, run_id: str, run: RunDescription, stored: Tags) -> None:
        """Write a stored run's artifacts again, unless its tags in `stored` say that they are up to date."""
        tags = self._artifact_tags(run)
        if stored and tags.items() <= stored.items():
            return
        self._log_artifacts(self.client.get_run(run_id), run)
        self._set_tags(run_id, tags)

    def _artifact_tags(self, run: RunDescription) -> dict[str, str]:
        """Return the tags that say which state of the study a run's artifacts show. A launch's never change."""
        if isinstance(run, LaunchRun):
            return {}
        return {FILES_TAG: contents.files_fingerprint_of(run), LAST_LAUNCH_TAG: _launch_keys(self.study)[-1]}

    def _log_artifacts(self, stored: "Run", run: RunDescription) -> None:
        """Give a stored run its files, and delete any plot there that the study no longer has."""
        repository = artifacts_of(self.client, stored)
        with tempfile.TemporaryDirectory() as folder:
            contents.write_artifacts(run, Path(folder), self.report_folder)
            repository.log_artifacts(folder)
            if isinstance(run, SummaryRun):
                for file in repository.list_artifacts():
                    if file.path in FILE_NAMES and not Path(folder, file.path).exists():
                        repository.delete_artifacts(file.path)

    def _set_tags(self, run_id: str, tags: Tags) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(run_id, tags=[RunTag(name, value) for name, value in tags.items()], synchronous=True)


def _successor(outdated: Tags, wanted: Mapping[str, RunDescription]) -> str | None:
    """Return the key of the run that takes the place of an outdated one, or None if there is none.

    A new job can make one curve part of another. The first run of the same kind then takes its place.
    """
    if outdated.get(KEY_TAG) in wanted:
        return outdated[KEY_TAG]
    return next((key for key, run in wanted.items() if run.kind == outdated.get(KIND_TAG)), None)


def _legal_name(name: str) -> str:
    """Return the name of a metric or param as MLflow takes it: short enough, and with "_" for what it refuses."""
    return ILLEGAL_IN_NAME.sub("_", name)[:MAX_NAME_LENGTH]
