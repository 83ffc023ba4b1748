"""Opens MLflow's store, and reads which runs it has."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from scaling.report.mlflow import location
from scaling.report.mlflow.moves import follow_move

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCK_TIMEOUT_S = 300
TABLES_MADE_WITH_ROWS = ("alembic_version", "workspaces", "sqlite_sequence")
TAGS_QUERY = """
    SELECT run_uuid, key, value FROM tags JOIN runs USING (run_uuid)
    WHERE experiment_id = ? AND lifecycle_stage = 'active' ORDER BY start_time DESC, run_uuid
"""

TagsByRun = dict[str, dict[str, str]]


@contextlib.contextmanager
def opened_for_writing(uri: str, output_dir: Path) -> Iterator["MlflowClient"]:
    """Yield a client of the MLflow store at `uri`, and meanwhile keep our other processes from writing to it."""
    with _write_lock(uri, output_dir), opened(uri) as client:
        yield client


@contextlib.contextmanager
def opened(uri: str) -> Iterator["MlflowClient"]:
    """Yield a client of the store at `uri`. Meanwhile, MLflow has our environment variables and logs only errors."""
    with location.our_settings(), _only_errors_logged():
        yield _connect(uri)


@contextlib.contextmanager
def _write_lock(uri: str, output_dir: Path) -> Iterator[None]:
    """Hold a file lock, so that one of our processes at a time writes to the MLflow store.

    Two processes crash when they create one SQLite store, and would import a launch twice into any store.
    """
    database = location.sqlite_file(uri) or output_dir / "mlflow"
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock"), timeout=LOCK_TIMEOUT_S):
        yield


@contextlib.contextmanager
def _only_errors_logged() -> Iterator[None]:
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
    """Return a client of the MLflow store at `uri`. Give up soon if its database does not answer."""
    database = location.sqlite_file(uri)
    if database:
        _empty_if_half_made(database)
        follow_move(database)
    import mlflow.store.db.utils

    retries = mlflow.store.db.utils.MAX_RETRY_COUNT
    mlflow.store.db.utils.MAX_RETRY_COUNT = 2  # a dead database is otherwise tried for 100 s
    try:
        return mlflow.MlflowClient(uri)
    finally:
        mlflow.store.db.utils.MAX_RETRY_COUNT = retries


def _empty_if_half_made(database: Path) -> None:
    """Empty the file of a SQLite store whose creation was interrupted, because MLflow cannot go on with it.

    MLflow adds its first experiment last of all, so a store without any data is one that was never finished. A file
    that SQLite cannot read is left alone.
    """
    with contextlib.suppress(sqlite3.Error):
        if not _holds_data(database):
            database.write_bytes(b"")


def _holds_data(database: Path) -> bool:
    """Return whether any table of a SQLite store has a row, apart from the tables that are created with rows."""
    with contextlib.closing(sqlite3.connect(database)) as connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            has_row = connection.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchone()
            if has_row and table not in TABLES_MADE_WITH_ROWS:
                return True
    return False


def tags_by_run(client: "MlflowClient", experiment_id: str) -> TagsByRun:
    """Return the tags of each run of the experiment that is not deleted, by the run's id, the newest run first.

    A SQLite store is read directly: the client fetches every param and metric too, which takes seconds for a thousand
    runs.
    """
    database = location.sqlite_file(client.tracking_uri)
    if database:
        with contextlib.suppress(sqlite3.Error):  # Another release of MLflow may have other tables.
            return _tags_from_sqlite(database, experiment_id)
    return _tags_from_client(client, experiment_id)


def _tags_from_sqlite(database: Path, experiment_id: str) -> TagsByRun:
    """Return the tags of an experiment's active runs, by run id, read straight from MLflow's SQLite file."""
    tags: TagsByRun = {}
    read_only_uri = f"{database.absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(read_only_uri, uri=True)) as connection:
        for run_id, name, value in connection.execute(TAGS_QUERY, [int(experiment_id)]):
            tags.setdefault(run_id, {})[name] = value
    return tags


def _tags_from_client(client: "MlflowClient", experiment_id: str) -> TagsByRun:
    """Return the tags of an experiment's active runs, by run id, fetched page by page through MLflow's client."""
    tags: TagsByRun = {}
    page_token = None
    while True:
        page = client.search_runs([experiment_id], max_results=1000, page_token=page_token)
        tags |= {run.info.run_id: run.data.tags for run in page}
        page_token = page.token
        if not page_token:
            return tags
