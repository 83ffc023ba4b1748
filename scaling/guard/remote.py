"""Writes to object stores and to other hosts. They cannot be diverted, so they stop the launch."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from scaling.guard import hooks
from scaling.guard.hooks import Parameter
from scaling.guard.scratch import Scratch

# The names of the S3 operations that change something start like this, as does `PutObject`.
S3_CHANGES = ("Put", "Delete", "Copy", "Create", "Upload", "Complete")
S3_HARMLESS = ("CreateSession",)
# fsspec's file systems that have no store of their own, or that the overlay sees.
LOCAL_PROTOCOLS = {"file", "local", "memory", "dir", "zip", "tar", "simplecache", "filecache", "blockcache", "cached"}
# By method of a file system: the position of the path that it changes.
FSSPEC_CHANGES = {
    **dict.fromkeys(("rm", "rm_file", "mv", "touch", "pipe", "pipe_file"), 0),
    **dict.fromkeys(("put", "put_file", "copy", "cp_file"), 1),
}
MODE = Parameter(1, "mode")  # of a file system's `open`


def install(scratch: Scratch) -> None:
    """Wrap botocore and fsspec, as soon as they are imported, so that a remote write stops the launch."""
    hooks.wrap_when_imported("botocore.client", "BaseClient._make_api_call", functools.partial(_call_aws, scratch))
    hooks.wrap_when_imported("fsspec.spec", "_Cached.__call__", functools.partial(_new_file_system, scratch))


def stop_before_upload(scratch: Scratch, destination: str) -> NoReturn:
    """Stop the launch, with a message that names the remote destination that it was about to change."""
    scratch.stop_launch(
        f"The launch was stopped before it could change {destination}, which cannot be diverted. "
        "Point the script at {run_dir}, or allow that with guard.uploads=true."
    )


def _call_aws(scratch: Scratch, call: Callable[..., Any], /, client: Any, operation: str, params: Any) -> Any:
    """Make a botocore client's call to AWS, or stop the launch if the call would change something in S3."""
    is_s3 = client.meta.service_model.service_name == "s3"
    is_change = operation.startswith(S3_CHANGES) and operation not in S3_HARMLESS
    if is_s3 and is_change:
        stop_before_upload(scratch, f"s3://{params.get('Bucket')}/{params.get('Key', '')}")
    return call(client, operation, params)


def _new_file_system(scratch: Scratch, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make an fsspec file system. If it is remote, wrap its methods so that a write stops the launch.

    The instance is patched, and not its class, since an asynchronous file system keeps its methods on the instance.
    """
    file_system = make(*args, **kwargs)
    protocols = [file_system.protocol] if isinstance(file_system.protocol, str) else list(file_system.protocol)
    is_local = not LOCAL_PROTOCOLS.isdisjoint(protocols)
    is_wrapped_already = vars(file_system).get("_is_guarded")  # fsspec hands out cached instances again.
    if is_local or is_wrapped_already:
        return file_system
    file_system._is_guarded = True
    for name, position in FSSPEC_CHANGES.items():
        hooks.wrap(file_system, name, functools.partial(_stop_before_change, scratch, protocols[0], position))
    hooks.wrap(file_system, "open", functools.partial(_open_only_to_read, scratch, protocols[0]))
    return file_system


def _stop_before_change(
    scratch: Scratch, protocol: str, position: int, method: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> NoReturn:
    """Stop the launch instead of calling a method of a remote file system. The argument at `position` is the path."""
    # Where the path was given by name, the message shows all the keyword arguments.
    destination = str(args[position] if position < len(args) else kwargs)
    if "://" not in destination:
        destination = f"{protocol}://{destination}"
    stop_before_upload(scratch, destination)


def _open_only_to_read(
    scratch: Scratch, protocol: str, open_file: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call the `open` of a remote file system, or stop the launch if the mode is one that writes."""
    mode = MODE.value(args, kwargs, "rb")
    if set(mode).intersection("wax+"):
        path_position = 0
        _stop_before_change(scratch, protocol, path_position, open_file, *args, **kwargs)
    return open_file(*args, **kwargs)
