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
from scaling.guard.overlay import OPEN_TO_WRITE, Overlay

# Those that take a path and change what is stored about it. The first ones follow a link unless they are told not to.
ALTERING = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
ALTERING_A_LINK = ("lchown",)
READING = ("getxattr", "listxattr", "statvfs")
CREATING = ("mkdir", "mkfifo", "mknod")


class Calls:
    """Each method stands in for the function of `os` that has its name."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._view = overlay.view

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        # A loader may come here for each sample. Paths of any other type take the long way.
        if type(path) is str and not flags & OPEN_TO_WRITE and dir_fd is None and self._view.is_untouched(path):
            try:
                return posix.open(path, flags | os.O_NOFOLLOW)
            except OSError:
                pass  # It may be a link to a file that the launch has changed.
        with _ErrorsNaming(path):
            return posix.open(self._overlay.location_to_open(self._text(path, dir_fd), flags), flags, mode)

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        if isinstance(path, int):
            return posix.stat(path)
        if dir_fd is None and self._view.is_untouched(os.fsdecode(path)):
            status = posix.lstat(path)
            if not follow_symlinks or not stat.S_ISLNK(status.st_mode):
                return status
        with _ErrorsNaming(path):
            location = self._location(path, dir_fd, follow_symlinks)
            return posix.stat(location, follow_symlinks=follow_symlinks)

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> os.stat_result:
        return self.stat(path, dir_fd=dir_fd, follow_symlinks=False)

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **options: Any) -> bool:
        try:
            location = self._location(path, dir_fd, options.get("follow_symlinks", True))
        except OSError:
            return False
        return posix.access(location, mode, **options)

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        with _ErrorsNaming(path):
            return _like(path, posix.readlink(self._location(path, dir_fd, follow=False)))

    def listdir(self, path: Any = None) -> list[Any]:
        path = "." if path is None else path
        if isinstance(path, int) and not stat.S_ISDIR(posix.stat(path).st_mode):
            return posix.listdir(path)  # which raises
        with _ErrorsNaming(path):
            names = self._view.names_in(self._view.find(self._text(path), follow=True))
        return [_like(path, name) for name in names]

    def scandir(self, path: Any = None) -> Any:
        path = "." if path is None else path
        with _ErrorsNaming(path):
            if not isinstance(path, int):
                path = os.fspath(path)
                if self._view.lists_as_it_is(self._text(path)):
                    return posix.scandir(path)
        return Listing([DirEntry(path, name) for name in self.listdir(path)])

    def getcwd(self) -> str:
        return self._view.working_folder()

    def getcwdb(self) -> bytes:
        return os.fsencode(self._view.working_folder())

    def chdir(self, path: Any) -> None:
        with _ErrorsNaming(path):
            posix.chdir(self._location(path, None, follow=True))
        self._view.forget_routes()

    def fchdir(self, fd: Any) -> None:
        posix.fchdir(fd)
        self._view.forget_routes()

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        with _ErrorsNaming(path):
            self._overlay.remove_file(self._text(path, dir_fd))

    remove = unlink

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        with _ErrorsNaming(path):
            self._overlay.remove_folder(self._text(path, dir_fd))

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        with _ErrorsNaming(src, dst):
            self._overlay.rename(self._text(src, src_dir_fd), self._text(dst, dst_dir_fd))

    replace = rename

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        existing = self._text(src, options.get("src_dir_fd"))
        with _ErrorsNaming(src, dst):
            self._overlay.link(existing, self._text(dst, options.get("dst_dir_fd")))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        with _ErrorsNaming(src, dst):
            posix.symlink(src, self._overlay.location_to_create(self._text(dst, dir_fd)))

    def fchmod(self, fd: int, mode: int) -> None:
        self.alter("chmod", fd, mode)

    def fchown(self, fd: int, uid: int, gid: int) -> None:
        self.alter("chown", fd, uid, gid)

    def create(self, name: str, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        """Call one of CREATING."""
        with _ErrorsNaming(path):
            getattr(posix, name)(self._overlay.location_to_create(self._text(path, dir_fd)), *args, **kwargs)

    def alter(self, name: str, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        """Call one of ALTERING or ALTERING_A_LINK."""
        follow = kwargs.get("follow_symlinks", name not in ALTERING_A_LINK)
        with _ErrorsNaming(path):
            if not isinstance(path, int) or self._is_users_file(path):
                path = self._overlay.location_to_alter(self._text(path, dir_fd), follow=follow)
            getattr(posix, name)(path, *args, **kwargs)

    def inspect(self, name: str, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Call one of READING."""
        with _ErrorsNaming(path):
            if not isinstance(path, int):
                path = self._location(path, None, kwargs.get("follow_symlinks", True))
            return getattr(posix, name)(path, *args, **kwargs)

    def _is_users_file(self, descriptor: int) -> bool:
        location = posix.readlink(f"/proc/self/fd/{descriptor}")
        has_name = location.startswith("/") and posix.stat(descriptor).st_nlink > 0
        return has_name and not self._view.policy.is_shared(location)

    def _location(self, path: Any, dir_fd: int | None, follow: bool) -> str:
        return self._view.find(self._text(path, dir_fd), follow=follow).location

    def _text(self, path: Any, dir_fd: int | None = None) -> str:
        """Return a path as text, also where it is an open file or lies in an open folder."""
        if isinstance(path, int):
            return self._view.scratch.seen_as(posix.readlink(f"/proc/self/fd/{path}"))
        if dir_fd is None:
            return os.fsdecode(path)
        return os.path.join(self._text(dir_fd), os.fsdecode(path))


class Replacement(functools.partial[Any]):
    """A function that behaves as the built-in one that it replaces: it never becomes a method, and pickles by name."""

    __name__: str

    def __get__(self, instance: object, owner: type | None = None) -> "Replacement":
        return self

    def __reduce__(self) -> str:
        return self.__name__


def install(overlay: Overlay) -> None:
    """Replace the functions, also in the modules that have already copied them."""
    calls = Calls(overlay)
    functions = {name: getattr(calls, name) for name in vars(Calls) if hasattr(posix, name) and name[0] != "_"}
    functions |= {name: functools.partial(calls.create, name) for name in CREATING}
    functions |= {name: functools.partial(calls.alter, name) for name in (*ALTERING, *ALTERING_A_LINK)}
    functions |= {name: functools.partial(calls.inspect, name) for name in READING}
    replacements = {}
    for name, function in functions.items():
        original = getattr(posix, name)
        replacements[id(original)] = replacement = _replacement(function, original, "os")
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in abilities:
                abilities.add(replacement)
    opener = _opener(calls)
    replacements[id(_io.open)] = _replacement(_open_with(opener), _io.open, "io")
    io.FileIO = _file_io_with(opener)  # type: ignore[misc, assignment]
    hooks.rebind(replacements, spared=[posix, _io])


def _replacement(function: Callable[..., Any], original: Any, module: str) -> Replacement:
    replacement = Replacement(function)
    functools.update_wrapper(replacement, original)
    replacement.__module__ = module
    return replacement


def _opener(calls: Calls) -> Callable[[Any, int], int]:
    """With an opener, a file object still has the name that the script gave."""

    def opener(path: Any, flags: int) -> int:
        return calls.open(path, flags, 0o666)

    return opener


def _open_with(our_opener: Callable[[Any, int], int]) -> Callable[..., Any]:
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
        return _io.open(file, mode, buffering, encoding, errors, newline, closefd, opener or our_opener)

    return guarded_open


def _file_io_with(our_opener: Callable[[Any, int], int]) -> type:
    class SameInstances(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return type.__instancecheck__(_io.FileIO if cls is FileIO else cls, instance)

    class FileIO(_io.FileIO, metaclass=SameInstances):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or our_opener)

    return FileIO


class _ErrorsNaming:
    """In this context, an error names the script's own paths, and not the places in a layer."""

    def __init__(self, path: Any, other_path: Any = None) -> None:
        self._paths = path, other_path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            first, second = (path if isinstance(path, int | None) else os.fspath(path) for path in self._paths)
            error.filename = first
            if second is not None:
                error.filename2 = second


def _like(path: Any, text: str) -> Any:
    """Return the text as bytes if the path is bytes."""
    if not isinstance(path, int) and isinstance(os.fspath(path), bytes):
        return os.fsencode(text)
    return text
