"""Writes to object stores and to other hosts. They cannot be diverted, so they stop the launch."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from scaling.guard import hooks
from scaling.guard.hooks import Parameter
from scaling.guard.scratch import Scratch

S3_CHANGES = ("Put", "Delete", "Copy", "Create", "Upload", "Complete")
S3_HARMLESS = ("CreateSession",)
# fsspec's file systems that have no store of their own, or that the overlay sees.
LOCAL_PROTOCOLS = {"file", "local", "memory", "dir", "zip", "tar", "simplecache", "filecache", "blockcache", "cached"}
# By method of a file system: the position of the path that it changes.
FSSPEC_CHANGES = {"rm": 0, "rm_file": 0, "mv": 0, "touch": 0, "pipe": 0, "pipe_file": 0}
FSSPEC_CHANGES |= {"put": 1, "put_file": 1, "copy": 1, "cp_file": 1}
MODE = Parameter(1, "mode")


def install(scratch: Scratch) -> None:
    hooks.wrap_when_imported("botocore.client", "BaseClient._make_api_call", functools.partial(_call_aws, scratch))
    hooks.wrap_when_imported("fsspec.spec", "_Cached.__call__", functools.partial(_new_file_system, scratch))


def stop_before_upload(scratch: Scratch, place: str) -> NoReturn:
    scratch.stop_launch(
        f"The launch was stopped before it could change {place}, which cannot be diverted. "
        "Point the script at {run_dir}, or allow that with guard.uploads=true."
    )


def _call_aws(scratch: Scratch, call: Callable[..., Any], /, client: Any, operation: str, params: Any) -> Any:
    is_s3 = client.meta.service_model.service_name == "s3"
    if is_s3 and operation.startswith(S3_CHANGES) and operation not in S3_HARMLESS:
        stop_before_upload(scratch, f"s3://{params.get('Bucket')}/{params.get('Key', '')}")
    return call(client, operation, params)


def _new_file_system(scratch: Scratch, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The instance is patched, since an asynchronous file system keeps its methods there."""
    system = make(*args, **kwargs)
    protocols = [system.protocol] if isinstance(system.protocol, str) else list(system.protocol)
    if LOCAL_PROTOCOLS.intersection(protocols) or vars(system).get("_is_guarded"):
        return system
    system._is_guarded = True

    def change(position: int, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NoReturn:
        path = args[position] if position < len(args) else kwargs
        stop_before_upload(scratch, str(path) if "://" in str(path) else f"{protocols[0]}://{path}")

    def open_file(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if set(MODE.value(args, kwargs, "rb")).intersection("wax+"):
            change(0, method, *args, **kwargs)
        return method(*args, **kwargs)

    for name, position in FSSPEC_CHANGES.items():
        hooks.wrap(system, name, functools.partial(change, position))
    hooks.wrap(system, "open", open_file)
    return system
