"""`open` and the file functions of `os`, as a guarded process has them. `pathlib` and `shutil` are built on these."""

import _io
import functools
import io
import os
import posix
import stat
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks
from scaling.guard.listing import DirEntry, Listing
from scaling.guard.overlay import WRITE_FLAGS, Overlay

# The functions of `os` that one method of `Calls` serves for each group. All take a path first.
ALTERING = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")  # By default, these follow a link.
ALTERING_A_LINK = ("lchown",)
READING = ("getxattr", "listxattr", "statvfs")
CREATING = ("mkdir", "mkfifo", "mknod")
NEW_FILE_MODE = 0o666  # what the built-in `open` asks for, before the umask


class Calls:
    """The guarded versions of the file functions of `os`, which work on the files as the launch sees them.

    A public method replaces the function of its name, except `create`, `alter` and `inspect`, which serve several.
    """

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._view = overlay.view

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        """Do `os.open` on the files as the launch sees them. A write to a file of the user's goes to a private copy."""
        # The fast path, for a read in an unchanged folder: a data loader may come here for each sample.
        is_plain_path = type(path) is str and dir_fd is None
        is_read = not flags & WRITE_FLAGS
        if is_plain_path and is_read and self._view.is_untouched(path):
            try:
                return posix.open(path, flags | os.O_NOFOLLOW)
            except OSError:
                pass  # It may be a link to a file that the launch has changed.
        with _ErrorsReportedAs(path):
            location = self._overlay.location_to_open(self._path_text(path, dir_fd), flags)
            return posix.open(location, flags, mode)

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        """Do `os.stat` on the launch's view of the files, with a fast path for a folder that it has not changed."""
        if isinstance(path, int):  # an open file's descriptor
            return posix.stat(path)
        if dir_fd is None and self._view.is_untouched(os.fsdecode(path)):
            status = posix.lstat(path)
            # A link that is to be followed may lead into a changed folder, so it needs the full lookup below.
            if not follow_symlinks or not stat.S_ISLNK(status.st_mode):
                return status
        with _ErrorsReportedAs(path):
            location = self._location(path, dir_fd, follow_symlinks)
            return posix.stat(location, follow_symlinks=follow_symlinks)

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> os.stat_result:
        return self.stat(path, dir_fd=dir_fd, follow_symlinks=False)

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **options: Any) -> bool:
        """Do `os.access` on the launch's view of the files."""
        try:
            location = self._location(path, dir_fd, options.get("follow_symlinks", True))
        except OSError:
            return False
        return posix.access(location, mode, **options)

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        """Do `os.readlink` on the launch's view of the files."""
        with _ErrorsReportedAs(path):
            location = self._location(path, dir_fd, follow=False)
            return _encode_like(path, posix.readlink(location))

    def listdir(self, path: Any = None) -> list[Any]:
        """Do `os.listdir` on the launch's view of the files."""
        path = "." if path is None else path
        if isinstance(path, int) and not stat.S_ISDIR(posix.stat(path).st_mode):
            return posix.listdir(path)  # It raises the system's own error.
        with _ErrorsReportedAs(path):
            folder = self._view.find(self._path_text(path), follow=True)
            names = self._view.names_in(folder)
        return [_encode_like(path, name) for name in names]

    def scandir(self, path: Any = None) -> Any:
        """Do `os.scandir` on the launch's view of the files. The system itself lists a folder that is unchanged."""
        path = "." if path is None else path
        with _ErrorsReportedAs(path):
            if not isinstance(path, int):
                path = os.fspath(path)
                if self._view.can_use_real_listing(self._path_text(path)):
                    return posix.scandir(path)
        return Listing([DirEntry(path, name) for name in self.listdir(path)])

    def getcwd(self) -> str:
        """Return the working folder as the script knows it, even if it is really inside the scratch folder."""
        return self._view.working_folder()

    def getcwdb(self) -> bytes:
        return os.fsencode(self._view.working_folder())

    def chdir(self, path: Any) -> None:
        """Do `os.chdir`, and drop the cache of resolved paths.

        A folder that the launch has made exists only in its scratch folder, so the process then changes to there.
        """
        with _ErrorsReportedAs(path):
            posix.chdir(self._location(path, dir_fd=None, follow=True))
        self._view.forget_routes()

    def fchdir(self, fd: Any) -> None:
        """Do `os.fchdir`, and drop the cache of resolved paths."""
        posix.fchdir(fd)
        self._view.forget_routes()

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        """Do `os.unlink` on the launch's view of the files, and leave the user's real files as they are."""
        with _ErrorsReportedAs(path):
            self._overlay.remove_file(self._path_text(path, dir_fd))

    remove = unlink

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        """Do `os.rmdir` on the launch's view of the files, and leave the user's real files as they are."""
        with _ErrorsReportedAs(path):
            self._overlay.remove_folder(self._path_text(path, dir_fd))

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        """Do `os.rename` on the launch's view of the files, and leave the user's real files as they are."""
        with _ErrorsReportedAs(src, dst):
            self._overlay.rename(self._path_text(src, src_dir_fd), self._path_text(dst, dst_dir_fd))

    replace = rename

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        """Do `os.link` on the launch's view of the files, and leave the user's real files as they are."""
        existing = self._path_text(src, options.get("src_dir_fd"))
        with _ErrorsReportedAs(src, dst):
            self._overlay.link(existing, self._path_text(dst, options.get("dst_dir_fd")))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        """Do `os.symlink` on the launch's view of the files, and leave the user's real files as they are."""
        with _ErrorsReportedAs(src, dst):
            location = self._overlay.location_to_create(self._path_text(dst, dir_fd))
            posix.symlink(src, location)

    def fchmod(self, fd: int, mode: int) -> None:
        self.alter("chmod", fd, mode)

    def fchown(self, fd: int, uid: int, gid: int) -> None:
        self.alter("chown", fd, uid, gid)

    def create(self, name: str, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        """Call the function `name` of `os`, such as `mkdir`, to create a path.

        Among the user's files, the path is created in the launch's scratch folder instead.
        """
        with _ErrorsReportedAs(path):
            location = self._overlay.location_to_create(self._path_text(path, dir_fd))
            getattr(posix, name)(location, *args, **kwargs)

    def alter(self, name: str, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        """Call the function `name` of `os`, such as `chmod`, on a path or a descriptor.

        A file of the user's is first copied to the launch's scratch folder, and only the copy is changed.
        """
        follows_by_default = name not in ALTERING_A_LINK  # `lchown` changes the link itself.
        follow = kwargs.get("follow_symlinks", follows_by_default)
        with _ErrorsReportedAs(path):
            is_safe_descriptor = isinstance(path, int) and not self._is_users_file(path)
            if not is_safe_descriptor:
                path = self._overlay.location_to_alter(self._path_text(path, dir_fd), follow=follow)
            getattr(posix, name)(path, *args, **kwargs)

    def inspect(self, name: str, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Call the function `name` of `os`, such as `getxattr`, on the file that the launch sees at a path."""
        with _ErrorsReportedAs(path):
            if not isinstance(path, int):
                path = self._location(path, dir_fd=None, follow=kwargs.get("follow_symlinks", True))
            return getattr(posix, name)(path, *args, **kwargs)

    def _is_users_file(self, descriptor: int) -> bool:
        """Return whether a descriptor is open on a file of the user's, which the launch must not change.

        Return False for a pipe, a deleted file, or a file that the launch may really change, such as one in a cache.
        """
        location = posix.readlink(f"/proc/self/fd/{descriptor}")
        has_name = location.startswith("/") and posix.stat(descriptor).st_nlink > 0
        return has_name and not self._view.policy.is_shared(location)

    def _location(self, path: Any, dir_fd: int | None, follow: bool) -> str:
        """Return where on the disk the file is that the launch sees at a path."""
        return self._view.find(self._path_text(path, dir_fd), follow=follow).location

    def _path_text(self, path: Any, dir_fd: int | None = None) -> str:
        """Return a path argument of `os` as a string. It may be a descriptor, or relative to the folder `dir_fd`."""
        if isinstance(path, int):
            return self._view.scratch.visible_path(posix.readlink(f"/proc/self/fd/{path}"))
        if dir_fd is None:
            return os.fsdecode(path)
        return os.path.join(self._path_text(dir_fd), os.fsdecode(path))


class Replacement(functools.partial[Any]):
    """A function that behaves as the built-in one that it replaces: it never becomes a method, and pickles by name."""

    __name__: str

    def __get__(self, instance: object, owner: type | None = None) -> "Replacement":
        """Return the function itself, so that it is not bound as a method when it is a class's attribute."""
        return self

    def __reduce__(self) -> str:
        """Return the function's name, so that pickle stores it as a reference to a global."""
        return self.__name__


def install(overlay: Overlay) -> None:
    """Replace `open` and the file functions of `os`, also in the modules that have already imported them by name."""
    calls = Calls(overlay)
    # Libraries look a function up in these sets, to learn which arguments it takes.
    feature_sets = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
    replacements = {}  # by the id of the original
    for name, function in _guarded_functions(calls).items():
        original = getattr(posix, name)
        replacement = _replacement(function, original, "os")
        replacements[id(original)] = replacement
        for feature_set in feature_sets:
            if original in feature_set:
                feature_set.add(replacement)

    opener = _opener(calls)
    replacements[id(_io.open)] = _replacement(_open_with(opener), _io.open, "io")
    io.FileIO = _file_io_with(opener)  # type: ignore[misc, assignment]
    hooks.rebind(replacements, spared=[posix, _io])


def _guarded_functions(calls: Calls) -> dict[str, Callable[..., Any]]:
    """Return the replacement for each file function of `os`, by that function's name.

    Most are the method of `calls` that has the same name. The others share the methods `create`, `alter` and `inspect`.
    """
    functions = {}
    for name in vars(Calls):
        if hasattr(posix, name) and not name.startswith("_"):
            functions[name] = getattr(calls, name)
    for name in CREATING:
        functions[name] = functools.partial(calls.create, name)
    for name in (*ALTERING, *ALTERING_A_LINK):
        functions[name] = functools.partial(calls.alter, name)
    for name in READING:
        functions[name] = functools.partial(calls.inspect, name)
    return functions


def _replacement(function: Callable[..., Any], original: Any, module: str) -> Replacement:
    """Return `function` with the name and the docstring of the built-in `original`, as a member of `module`."""
    replacement = Replacement(function)
    functools.update_wrapper(replacement, original)
    replacement.__module__ = module
    return replacement


def _opener(calls: Calls) -> Callable[[Any, int], int]:
    """Return a function for the `opener` argument of `open`, which opens files through the guard.

    An opener is used, and not a changed path, so that a file object keeps the name that the script gave.
    """

    def opener(path: Any, flags: int) -> int:
        return calls.open(path, flags, NEW_FILE_MODE)

    return opener


def _open_with(default_opener: Callable[[Any, int], int]) -> Callable[..., Any]:
    """Return a version of the built-in `open` that uses `default_opener` unless the caller gives an opener."""

    def guarded_open(
        file: Any,
        mode: Any = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Any = None,
    ) -> Any:
        """Do the built-in `open`, through the guard's opener unless the caller gives one."""
        return _io.open(file, mode, buffering, encoding, errors, newline, closefd, opener or default_opener)

    return guarded_open


def _file_io_with(default_opener: Callable[[Any, int], int]) -> type:
    """Return a subclass of `io.FileIO` that uses `default_opener` unless the caller gives an opener.

    The built-in `open` still makes objects of the original class, so `isinstance` accepts those for the subclass too.
    """

    class SameInstances(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            """Count each instance of the original `FileIO` as an instance of its stand-in too."""
            if cls is FileIO:
                return type.__instancecheck__(_io.FileIO, instance)
            return type.__instancecheck__(cls, instance)  # for a subclass

    class FileIO(_io.FileIO, metaclass=SameInstances):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or default_opener)

    return FileIO


class _ErrorsReportedAs:
    """A context manager that makes an OSError name the paths that the script gave, and not locations in a layer."""

    def __init__(self, path: Any, other_path: Any = None) -> None:
        self._path = path
        self._other_path = other_path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Put the script's own paths into an OSError that is passing through. The error is not suppressed."""
        if isinstance(error, OSError):
            error.filename = _as_filename(self._path)
            if self._other_path is not None:
                error.filename2 = _as_filename(self._other_path)


def _as_filename(path: Any) -> Any:
    """Return a path as an OSError holds it: as text or bytes, or unchanged if it is a descriptor or None."""
    if isinstance(path, int | None):
        return path
    return os.fspath(path)


def _encode_like(path: Any, text: str) -> Any:
    """Return `text` as bytes if `path` is bytes, and otherwise as it is, as the functions of `os` do."""
    if not isinstance(path, int) and isinstance(os.fspath(path), bytes):
        return os.fsencode(text)
    return text
