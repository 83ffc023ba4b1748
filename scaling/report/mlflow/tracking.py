"""Brings MLflow up to date with a study. The study's folder is the record, so a failure here loses nothing."""

import contextlib
import dataclasses
import logging
import re
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import url2pathname

from filelock import FileLock

from scaling.analysis.curves.summary import Curve, Summary
from scaling.console import warn
from scaling.errors import one_line
from scaling.paths import summarize_command
from scaling.record.keys import as_typed_value
from scaling.record.secrets import clean_text
from scaling.record.store import Study
from scaling.report.mlflow import location
from scaling.report.mlflow.experiments import experiment_of
from scaling.report.mlflow.runs import WantedRun, launch_run

if TYPE_CHECKING:
    import mlflow.entities
    from mlflow import MlflowClient

KEY_TAG = "scaling.key"
VERSION_TAG = "scaling.version"  # set last, so that a run without it is known to be half written
LOCK_TIMEOUT_S = 300
MAX_TAG_LENGTH = 5000
MADE_WITH_ROWS = ("alembic_version", "workspaces", "sqlite_sequence")


def update_mlflow(study: Study, summaries: Iterable[WantedRun], summary: Summary) -> bool:
    """With a run for each launch that has ended, and the summaries. Returns whether it worked."""
    output_dir = study.folder.parent
    uri = str(output_dir)
    try:
        uri = location.tracking_uri(output_dir)
        with _sole_writer(uri, output_dir), location.our_settings(), _quiet():
            client = _connect(uri)
            _synchronise(client, experiment_of(client, study, uri), study, summaries, summary.curves)
    except Exception as error:  # MLflow, its database drivers and its HTTP client each raise their own
        warn(
            location.without_password(f"MLflow at {uri} was not updated ({clean_text(one_line(error)):.200}). ")
            + f"Nothing is lost. To try again: {summarize_command(study.folder)}"
        )
        return False
    return True


@contextlib.contextmanager
def _sole_writer(uri: str, output_dir: Path) -> Iterator[None]:
    """Two processes crash when they create one SQLite store, and would import a launch twice into any store."""
    database = location.sqlite_file(uri) or output_dir / "mlflow"
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock"), timeout=LOCK_TIMEOUT_S):
        yield


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keep MLflow's remarks, and its list of a new store's migrations, out of the output and the caller's logs."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _connect(uri: str) -> "MlflowClient":
    if database := location.sqlite_file(uri):
        _empty_if_half_made(database)
    import mlflow.store.db.utils

    retries = mlflow.store.db.utils.MAX_RETRY_COUNT
    mlflow.store.db.utils.MAX_RETRY_COUNT = 2  # a dead database is otherwise tried for 100 s
    try:
        return mlflow.MlflowClient(uri)
    finally:
        mlflow.store.db.utils.MAX_RETRY_COUNT = retries


def _empty_if_half_made(database: Path) -> None:
    """MLflow cannot go on with a store whose making was interrupted. It adds its first experiment last of all."""
    with contextlib.suppress(sqlite3.Error):  # whatever else the file is, it is left alone
        with contextlib.closing(sqlite3.connect(database)) as connection:
            tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            rows = (connection.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone() for name in tables)
            is_used = any(row for name, row in zip(tables, rows, strict=True) if name not in MADE_WITH_ROWS)
        if not is_used:
            database.write_bytes(b"")


def _synchronise(
    client: "MlflowClient", experiment: str, study: Study, summaries: Iterable[WantedRun], curves: Sequence[Curve]
) -> None:
    stored = _stored_tags(client, experiment)
    held = {(tags.get(KEY_TAG, ""), tags.get(VERSION_TAG, "")) for _, tags in stored}
    ended = {run.spec.origin.run_id: run for run in study.runs if run.result.status != "running"}
    versions = {key: run.result.status for key, run in ended.items()}
    labels = {name: one.label for one in curves if len(curves) > 1 for point in one.points for name in point.runs}
    missing = {
        key: launch_run(run, labels.get(run.name)) for key, run in ended.items() if (key, versions[key]) not in held
    }
    missing |= {run.key: run for run in summaries}
    versions |= {key: run.version for key, run in missing.items()}
    place = client.get_experiment(experiment).artifact_location
    artifacts = Path(url2pathname(place.removeprefix("file://"))) if place.startswith("file://") else None
    study_ids, current, outdated = {run.spec.origin.study_id for run in study.launches}, dict[str, str](), []
    for run_id, tags in stored:
        key = tags.get(KEY_TAG, "")
        if key in versions and key not in current and tags.get(VERSION_TAG) == versions[key]:
            current[key] = run_id
            wanted = missing.pop(key, None)
            if artifacts and not (artifacts / run_id).is_dir():  # they were deleted
                _log_artifacts(client, run_id, wanted or launch_run(ended[key], None))
        elif key in versions or tags.get("scaling.study_id") in study_ids:  # never a run of somebody else's
            outdated.append(run_id)
    for wanted in missing.values():
        parent = {"mlflow.parentRunId": current[wanted.parent]} if wanted.parent else {}
        current[wanted.key] = _write(client, experiment, dataclasses.replace(wanted, tags=wanted.tags | parent))
    for run_id in outdated:
        client.delete_run(run_id)


def _stored_tags(client: "MlflowClient", experiment: str) -> list[tuple[str, dict[str, str]]]:
    """By run. The client fetches every param and metric too, which for a thousand runs takes seconds."""
    if database := location.sqlite_file(client.tracking_uri):
        query = "SELECT run_uuid, key, value FROM tags JOIN runs USING (run_uuid) "
        query += "WHERE experiment_id = ? AND lifecycle_stage = 'active' ORDER BY start_time DESC, run_uuid"
        tags: defaultdict[str, dict[str, str]] = defaultdict(dict)
        with contextlib.suppress(sqlite3.Error):  # another release's tables: then the client it is
            with contextlib.closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
                for run_id, key, value in connection.execute(query, [int(experiment)]):
                    tags[run_id][key] = value
            return list(tags.items())
    return [(run.info.run_id, run.data.tags) for run in _stored_runs(client, experiment)]


def _stored_runs(client: "MlflowClient", experiment: str) -> Iterator["mlflow.entities.Run"]:
    token = None
    while True:
        page = client.search_runs([experiment], max_results=1000, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _write(client: "MlflowClient", experiment: str, run: WantedRun) -> str:
    from mlflow.entities import Metric, Param

    start_ms, end_ms = round(run.start_unix_s * 1000), round(run.end_unix_s * 1000)
    tags = {name: value[:MAX_TAG_LENGTH] for name, value in run.tags.items() if value}
    run_id = client.create_run(experiment, start_ms, {**tags, KEY_TAG: run.key}, run.name[:250]).info.run_id
    # The client cuts a large batch into the sizes that the server takes.
    client.log_batch(
        run_id,
        metrics=[Metric(_legal(name), value, end_ms, step) for name, value, step in run.metrics],
        params=[
            Param(*pair)
            for pair in {_legal(name): as_typed_value(value)[:500] for name, value in run.params.items()}.items()
        ],
        synchronous=True,
    )
    _log_artifacts(client, run_id, run)
    client.set_terminated(run_id, run.status, end_ms)
    client.set_tag(run_id, VERSION_TAG, run.version, synchronous=True)
    return str(run_id)


def _log_artifacts(client: "MlflowClient", run_id: str, run: WantedRun) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run.write_artifacts(Path(folder))
        client.log_artifacts(run_id, folder)


def _legal(name: str) -> str:
    """MLflow allows few signs in a name, and none that would make it an odd path."""
    return re.sub(r"[^A-Za-z0-9_\-./ ]|^[./]|[./]$|(?<=[./])[./]", "_", name)[:250]
