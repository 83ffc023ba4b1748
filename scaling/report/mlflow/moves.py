"""Points a SQLite store that was moved or copied at the artifacts that came with it.

MLflow keeps the absolute address of each run's artifacts, and its client cannot change one.
"""

import contextlib
import sqlite3
from pathlib import Path

from scaling.report.mlflow import location

ARTIFACTS_TAG = "scaling.artifacts"  # marks an experiment that we made, and says where its artifacts are
OUR_EXPERIMENTS = "SELECT experiment_id, value FROM experiment_tags WHERE key = ?"
UPDATES = (
    """UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1)
       WHERE experiment_id = :id AND substr(artifact_uri, 1, length(:old)) = :old""",
    "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id",
    "UPDATE experiment_tags SET value = :new WHERE experiment_id = :id AND key = :tag",
)


def follow_move(database: Path) -> None:
    """Make our experiments in a SQLite store use the artifacts beside it. Other experiments are left as they are.

    Nothing is written unless the store has moved. Raise sqlite3.Error if it has moved and cannot be written.
    """
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:  # one transaction
        for experiment_id, old_uri in _our_experiments(connection):
            folder_name = old_uri.rpartition("/")[2]
            new_uri = (database.parent / location.ARTIFACTS_FOLDER / folder_name).as_uri()
            if new_uri != old_uri:
                values = {"id": experiment_id, "old": old_uri, "new": new_uri, "tag": ARTIFACTS_TAG}
                for update in UPDATES:
                    connection.execute(update, values)


def _our_experiments(connection: sqlite3.Connection) -> list[tuple[int, str]]:
    """Return the id of each experiment that we made, with the URI of its artifacts. Return [] for a damaged store."""
    try:
        return connection.execute(OUR_EXPERIMENTS, [ARTIFACTS_TAG]).fetchall()
    except sqlite3.Error:  # MLflow will say what is wrong with it.
        return []
