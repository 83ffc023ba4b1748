"""A launch's changes to files. Each is made in a layer, and fails where it would have failed on the real files."""

import contextlib
import errno
import os
import posix
import stat
import threading

from scaling.guard import disk
from scaling.guard.view import MOVED, Entry, Folder, Origin, View

MAX_COPY_BYTES = 2 * 10**9  # A larger file that is opened for writing is most likely a data set.
OPEN_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Overlay:
    def __init__(self, view: View) -> None:
        self.view = view
        self.scratch = view.scratch

    def location_to_open(self, path: str, flags: int) -> str:
        """Return the place on the disk that `os.open` should open with these flags."""
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = self.view.find(path, follow=not (exclusive or flags & os.O_NOFOLLOW))
        if not flags & OPEN_TO_WRITE:
            return entry.location
        if entry.status is None:
            return self._vacancy(entry) if flags & os.O_CREAT else entry.location
        if exclusive:
            raise disk.error(errno.EEXIST, path)
        if entry.origin is Origin.SHARED or not stat.S_ISREG(entry.status.st_mode):
            return entry.location  # A pipe or a device keeps nothing, and the system refuses a folder.
        if not posix.access(entry.location, os.W_OK):
            raise disk.error(errno.EACCES, path)
        self.scratch.note("wrote", entry.path)
        return self._own_copy(entry, keep_content=not flags & os.O_TRUNC)

    def location_to_alter(self, path: str, *, follow: bool) -> str:
        """Return the place on the disk whose size, times, owner or permissions should change."""
        entry = self.view.find(path, follow=follow)
        if entry.origin is Origin.SHARED or entry.status is None:
            return entry.location
        return self._own_copy(entry, keep_content=True)

    def location_to_create(self, path: str) -> str:
        """Return the place on the disk for a new folder, link or pipe."""
        entry = self.view.find(path.rstrip("/") or path, follow=False)
        if entry.status:
            raise disk.error(errno.EEXIST, path)
        return self._vacancy(entry)

    def location_of_whole_copy(self, path: str) -> str:
        """Return a place with the launch's own copy of a file or a folder, for code that may change anything there."""
        entry = self.view.find(path, follow=True)
        if entry.origin is Origin.SHARED:
            return entry.location
        if entry.status is None:
            return self._vacancy(entry)
        self._take_over(entry, copy=True)
        return entry.own_location

    def remove_file(self, path: str) -> None:
        entry = self._existing(path)
        if entry.is_folder:
            raise disk.error(errno.EISDIR, path)
        if entry.is_the_launchs:
            posix.unlink(entry.location)
            return
        self._prepare(entry, "deleted")
        self._white_out(entry)
        if entry.origin is not Origin.REAL:
            posix.unlink(entry.own_location)

    def remove_folder(self, path: str) -> None:
        entry = self._existing(path)
        if entry.is_the_launchs:
            posix.rmdir(entry.location)
            return
        if self.view.names_in(entry):
            raise disk.error(errno.ENOTEMPTY, path)
        self._prepare(entry, "deleted")
        self._white_out(entry)
        with contextlib.suppress(FileNotFoundError):
            posix.rmdir(entry.own_location)

    def rename(self, old: str, new: str) -> None:
        source = self._existing(old)
        target = self.view.find(new.rstrip("/") or new, follow=False)
        if source.path == target.path:
            return
        self._check_replacement(source, target)
        location = self._vacancy(target)
        if source.origin is Origin.SHARED:
            posix.rename(source.location, location)
        else:
            self._prepare(source, "moved")
            self._take_over(source, copy=target.origin is Origin.SHARED)
            posix.rename(source.own_location, location)
        self._white_out(target)

    def link(self, existing: str, new: str) -> None:
        """Make a hard link. None ever leads to a real file, which a write through it would change."""
        source = self._existing(existing)
        if source.is_folder:
            raise disk.error(errno.EPERM, existing)
        location = self.location_to_create(new)
        if source.origin in (Origin.SHARED, Origin.OWN):
            posix.link(source.location, location, follow_symlinks=False)
        elif source.is_link or self.scratch.seen_as(location) == location:
            posix.link(self._own_copy(source, keep_content=True), location, follow_symlinks=False)
        else:
            posix.symlink(MOVED + source.location, location)

    def _existing(self, path: str) -> Entry:
        entry = self.view.find(path.rstrip("/") or path, follow=False)
        if entry.status is None:
            raise disk.error(errno.ENOENT, path)
        return entry

    def _check_replacement(self, source: Entry, target: Entry) -> None:
        """Raise what `rename` would, before anything has changed."""
        if target.path.startswith(source.path + "/"):
            raise disk.error(errno.EINVAL, source.path)
        if target.status is None:
            return
        if source.is_folder != target.is_folder:
            raise disk.error(errno.EISDIR if target.is_folder else errno.ENOTDIR, source.path)
        if target.is_folder and self.view.names_in(target):
            raise disk.error(errno.ENOTEMPTY, source.path)

    def _vacancy(self, entry: Entry) -> str:
        """Return the place for a new entry of this name, in a folder that exists."""
        if entry.origin is not Origin.SHARED:
            self._prepare(entry, "wrote")
            return entry.own_location
        if not entry.folder.is_real:  # a cache inside a folder that the launch has made
            disk.make_folders(entry.folder.path)
        return entry.location

    def _prepare(self, entry: Entry, action: str) -> None:
        """Get ready to add or remove an entry, if its folder allows that."""
        folder = entry.folder
        if folder.is_real and not posix.access(folder.path or "/", os.W_OK):
            raise disk.error(errno.EACCES, entry.path)
        self.scratch.note(action, entry.path)
        self._mirror_folder_of(entry)

    def _mirror_folder_of(self, entry: Entry) -> None:
        """Give the entry's folder its counterparts in the layer."""
        folder = entry.folder
        if folder.is_real:  # Any other is in the layer already.
            self._mark_as_changed(folder)
            disk.make_folders(folder.layer.files + folder.path)

    def _mark_as_changed(self, folder: Folder) -> None:
        if not disk.exists(folder.marks):
            self.scratch.claim(folder.layer.root)
            disk.make_folders(folder.marks)

    def _white_out(self, entry: Entry) -> None:
        """Hide the real entry of this name, if there is one."""
        if entry.origin is Origin.SHARED or entry.real_status is None:
            return
        if entry.origin is Origin.REAL and entry.is_folder:
            self._mark_as_changed(self.view.folder_of(entry))
        disk.make_folders(os.path.dirname(entry.whiteout))
        disk.create(entry.whiteout)

    def _take_over(self, entry: Entry, *, copy: bool) -> None:
        """Put an entry and all that is under it into the layer. Without `copy`, real files are only referred to."""
        self._mirror_folder_of(entry)
        if entry.is_folder:
            disk.make_folders(entry.own_location)
            for inner in self.view.entries_in(entry):
                self._take_over(inner, copy=copy)
        elif copy or entry.is_link:
            self._own_copy(entry, keep_content=True)
        elif entry.origin in (Origin.REAL, Origin.SHARED):
            with contextlib.suppress(FileExistsError):  # Another rank is moving it too.
                posix.symlink(MOVED + entry.location, entry.own_location)
        self._white_out(entry)

    def _own_copy(self, entry: Entry, *, keep_content: bool) -> str:
        """Return the place of the launch's own version of an entry, which is made now if there is none."""
        assert entry.status
        if entry.origin is Origin.OWN:
            return entry.location
        self._mirror_folder_of(entry)
        if entry.is_folder:
            disk.make_folders(entry.own_location)
            return entry.own_location
        draft = f"{entry.folder.layer.root}/draft-{os.uname().nodename}-{os.getpid()}-{threading.get_ident()}"
        if entry.is_link:
            posix.symlink(posix.readlink(entry.location), draft)
        elif keep_content and stat.S_ISREG(entry.status.st_mode):
            self._refuse_if_large(entry.path, entry.status.st_size)
            disk.copy_file(entry.location, draft)
        else:
            disk.create(draft, stat.S_IMODE(entry.status.st_mode))
        _publish(draft, entry)
        return entry.own_location

    def _refuse_if_large(self, path: str, size_bytes: int) -> None:
        if size_bytes > MAX_COPY_BYTES:
            self.scratch.stop_launch(
                f"The launch was stopped before it could change {path}, which is too large to copy "
                f"({size_bytes / 1e9:.1f} GB). If the script only reads it, open it read-only, as with "
                "np.memmap(..., mode='r'). To let launches change it, add it to guard.writable."
            )


def _publish(draft: str, entry: Entry) -> None:
    """Give a finished copy its name. Where several ranks copy one file, all go on with the first one's."""
    if entry.origin is not Origin.MOVED:
        with contextlib.suppress(OSError):  # There is one already, or the file system has no hard links.
            posix.link(draft, entry.own_location, follow_symlinks=False)
        if disk.lstat(entry.own_location):
            posix.unlink(draft)
            return
    posix.rename(draft, entry.own_location)
