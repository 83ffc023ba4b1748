"""Where MLflow's store is, and the settings under which MLflow is imported."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.secret_patterns import hide_secrets

SQLITE = "sqlite:///"
DATABASE_FILE = "mlflow.db"
ARTIFACTS_FOLDER = "mlartifacts"
# Environment variables for MLflow. The user may override the defaults, but not these first ones.
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",  # That would close the log files of a program that calls us.
}
DEFAULT_SETTINGS = {
    "MLFLOW_MODEL_CATALOG_URI": "",  # a list of language models, which it would download
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # By default, a dead server is tried for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def tracking_uri(output_dir: Path) -> str:
    """Return the URI of MLflow's store: MLFLOW_TRACKING_URI if it is set, or else `mlflow.db` in `output_dir`."""
    users_uri = os.environ.get("MLFLOW_TRACKING_URI")
    if users_uri:
        return users_uri
    from sqlalchemy.engine import URL  # its releases differ in how they escape a path

    database = output_dir.resolve() / DATABASE_FILE
    uri = URL.create("sqlite", database=str(database)).render_as_string()
    if sqlite_file(uri) != database.resolve():  # SQLAlchemy 2.0 has no way to write a "?" in a path.
        raise UsageError(f"This SQLAlchemy cannot open {database}. Rename the folder, or set MLFLOW_TRACKING_URI")
    return uri


def may_exist(output_dir: Path) -> bool:
    """Return whether there may be a store for the studies in `output_dir`, without the wait for MLflow's imports."""
    users_uri = os.environ.get("MLFLOW_TRACKING_URI")
    database = sqlite_file(users_uri) if users_uri else output_dir / DATABASE_FILE
    return database is None or database.is_file()


def is_sqlite() -> bool:
    """Return whether MLflow's store is a SQLite file, as it is by default."""
    return (os.environ.get("MLFLOW_TRACKING_URI") or SQLITE).startswith(SQLITE)


def sqlite_file(uri: str) -> Path | None:
    """Return the file that a SQLite URI names, or None for any other URI."""
    from sqlalchemy.engine import make_url

    if not uri.startswith(SQLITE):
        return None
    return Path(make_url(uri).database or "").resolve()


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def artifact_root(uri: str, output_dir: Path) -> Path | None:
    """Return the folder for MLflow's artifacts, or None for a server, which chooses for itself.

    We name the folder because MLflow's own choice would depend on the working folder.
    """
    if is_server(uri):
        return None
    database = sqlite_file(uri)
    parent = database.parent if database else output_dir.resolve()
    return parent / ARTIFACTS_FOLDER


def without_password(text: str) -> str:
    """Return the text with "***" in place of each password or token, such as one in a URI."""
    return str(hide_secrets(text, lambda _: "***"))


@contextlib.contextmanager
def our_settings() -> Iterator[None]:
    """Set MLflow's environment variables for the length of the block, and then restore the caller's."""
    before = {name: os.environ.get(name) for name in (*SETTINGS, *DEFAULT_SETTINGS)}
    for name, default in DEFAULT_SETTINGS.items():
        os.environ[name] = before[name] or default
    os.environ.update(SETTINGS)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
