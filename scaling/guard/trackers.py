"""Keeping a launch out of the user's experiment trackers and off the model hub, while its script runs on.

The variables switch each tracker off. A script's own arguments would overrule them, so those are replaced too.
TensorBoard only writes files, which the overlay diverts.
"""

import concurrent.futures
import functools
import os
import pathlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from scaling.guard import hooks
from scaling.guard.hooks import Parameter
from scaling.guard.scratch import Scratch

OFFLINE_VARIABLES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# These name things on the real server.
DROPPED_VARIABLES = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI", "MLFLOW_TRACE_STORE_URI")
# A module, a function in it, a parameter of that function, and the value that it always gets.
FORCED_ARGUMENTS = [
    ("wandb.sdk.wandb_init", "init", Parameter(None, "mode"), "disabled"),
    ("comet_ml", "Experiment.__init__", Parameter(None, "disabled"), True),
    ("comet_ml", "start", Parameter(None, "online"), False),
    ("neptune.metadata_containers.run", "Run.__init__", Parameter(None, "mode"), "debug"),
    ("neptune.metadata_containers.model", "Model.__init__", Parameter(None, "mode"), "debug"),
    ("neptune.metadata_containers.model_version", "ModelVersion.__init__", Parameter(None, "mode"), "debug"),
    ("neptune.metadata_containers.project", "Project.__init__", Parameter(None, "mode"), "debug"),
    ("neptune_scale.api.run", "Run.__init__", Parameter(None, "mode"), "disabled"),
]
LOGINS = [("wandb.sdk.wandb_login", "login"), ("comet_ml", "login")]
# The methods of `HfApi` that change something start like this.
HUB_CHANGES = (
    *("create_", "upload_", "preupload_", "update_", "delete_", "permanently_", "move_", "duplicate_", "add_"),
    *("merge_", "super_squash_", "copy_files", "batch_bucket_", "sync_"),
)
HUB_REPOSITORY = Parameter(1, "repo_id")
MLFLOW_STORE = Parameter(1, "store_uri")
MLFLOW_ARTIFACT_LOCATION = Parameter(2, "artifact_location")
# The methods through which MLflow opens a store, each with its module.
MLFLOW_STORE_GETTERS = [
    ("mlflow.tracking._tracking_service.registry", "TrackingStoreRegistry.get_store"),
    ("mlflow.tracking._model_registry.registry", "ModelRegistryStoreRegistry.get_store"),
]


def install(scratch: Scratch) -> None:
    """Switch the trackers off, point MLflow at the scratch folder, and have changes to the model hub skipped."""
    os.environ.update(OFFLINE_VARIABLES)
    for name in DROPPED_VARIABLES:
        os.environ.pop(name, None)
    for module, name, parameter, value in FORCED_ARGUMENTS:
        hooks.wrap_when_imported(module, name, functools.partial(_with_argument, parameter, value))
    for module, name in LOGINS:
        hooks.wrap_when_imported(module, name, _skip_login)
    _divert_mlflow(scratch)
    hooks.when_imported("huggingface_hub.hf_api", functools.partial(_skip_hub_changes, scratch))


def _skip_login(*args: Any, **kwargs: Any) -> bool:
    """Report that a login to a tracker has succeeded, without making it."""
    return True


def _divert_mlflow(scratch: Scratch) -> None:
    """Make MLflow log to a store in the scratch folder, whichever server the script names."""
    store_uri = pathlib.Path(scratch.folder, "mlruns").as_uri()
    os.environ["MLFLOW_TRACKING_URI"] = store_uri
    for module, name in MLFLOW_STORE_GETTERS:
        hooks.wrap_when_imported(module, name, functools.partial(_with_argument, MLFLOW_STORE, store_uri))
    # An experiment may name a server of its own for its artifacts.
    without_artifact_location = functools.partial(_with_argument, MLFLOW_ARTIFACT_LOCATION, None)
    hooks.wrap_when_imported(
        "mlflow.store.tracking.file_store", "FileStore.create_experiment", without_artifact_location
    )


def _with_argument(parameter: Parameter, value: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function with one parameter set to `value`, whatever the caller gave for it."""
    new_args, kwargs = parameter.set(args, kwargs, value)
    return function(*new_args, **kwargs)


def _skip_hub_changes(scratch: Scratch, module: ModuleType) -> None:
    """Patch the module `huggingface_hub.hf_api`, so that calls that would change something on the hub do nothing."""

    def skip(name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Record a call to the hub as skipped, and return just enough of an answer for the script to carry on."""
        repository = str(kwargs.get("repo_id") or HUB_REPOSITORY.value(args, kwargs, "unknown"))
        scratch.add_to_journal("skipped", f"{name} on the hub's {repository}")
        answer = None
        if name == "create_repo":  # Scripts use its result, which needs an id of the form OWNER/NAME.
            answer = module.RepoUrl(repository if "/" in repository else f"nobody/{repository}")
        if not kwargs.get("run_as_future"):
            return answer
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_result(answer)
        return future

    changing_methods = [name for name in vars(module.HfApi) if name.startswith(HUB_CHANGES)]
    for name in changing_methods:
        hooks.wrap(module.HfApi, name, functools.partial(skip, name))
        # The module has each method again as a function, bound to its client `api` before the method was replaced.
        if hasattr(module, name):
            setattr(module, name, getattr(module.api, name))
