"""Where MLflow's store is, and the settings under which MLflow is imported."""

import os
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.secrets import hidden

SQLITE = "sqlite:///"


def tracking_uri(output_dir: Path) -> str:
    if named := os.environ.get("MLFLOW_TRACKING_URI"):
        return named
    from sqlalchemy.engine import URL  # its releases differ in how they escape a path

    database = output_dir.resolve() / "mlflow.db"
    uri = URL.create("sqlite", database=str(database)).render_as_string()
    if sqlite_file(uri) != database.resolve():
        raise UsageError(f"This SQLAlchemy cannot open {database}. Rename the folder, or set MLFLOW_TRACKING_URI")
    return uri


def is_sqlite() -> bool:
    return (os.environ.get("MLFLOW_TRACKING_URI") or SQLITE).startswith(SQLITE)


def sqlite_file(uri: str) -> Path | None:
    from sqlalchemy.engine import make_url

    return Path(make_url(uri).database or "").resolve() if uri.startswith(SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def artifact_root(uri: str, output_dir: Path) -> Path | None:
    """A server chooses for itself. For a database, MLflow's own choice would depend on the working folder."""
    if is_server(uri):
        return None
    database = sqlite_file(uri)
    return (database.parent if database else output_dir.resolve()) / "mlartifacts"


def without_password(text: str) -> str:
    return str(hidden(text, lambda _: "***"))


def prepare_environment() -> None:
    """To be called before MLflow is imported."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")  # a list of language models, which it would download
    # By default, a dead server is tried for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
