"""A launch's changes to files. Each is made in a layer, and fails where it would have failed on the real files."""

import contextlib
import errno
import os
import posix
import stat
import threading

from scaling.guard import disk
from scaling.guard.entries import MOVED_PREFIX, Folder, PathEntry, PathOrigin
from scaling.guard.view import View

MAX_COPY_BYTES = 2 * 10**9  # A larger file that is opened for writing is most likely a data set.
# With any of these flags, `os.open` may change a file.
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Overlay:
    """Makes a launch's changes to guarded files in a layer, and its changes to shared files on the real disk.

    The `location_...` methods prepare a change, and return where on the disk the caller should make it.
    """

    def __init__(self, view: View) -> None:
        self.view = view
        self.scratch = view.scratch

    def location_to_open(self, path: str, flags: int) -> str:
        """Return where on the disk `os.open` should open a path with these flags.

        A file of the user's that is opened for writing is first copied to the layer, which is the launch's scratch
        folder, and the copy's location is returned. Raise OSError where opening the real file would have failed.
        """
        must_be_new = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (must_be_new or flags & os.O_NOFOLLOW)  # In either case the system follows no link at the end.
        entry = self.view.find(path, follow=follow)
        if not flags & WRITE_FLAGS:
            return entry.location
        if entry.status is None:
            if flags & os.O_CREAT:
                return self._prepare_new_entry(entry)
            return entry.location  # Nothing is there, so the system raises the error.
        if must_be_new:
            raise disk.error(errno.EEXIST, path)
        if entry.origin is PathOrigin.SHARED:
            return entry.location  # The launch may really change it, as it may a cache.
        if not stat.S_ISREG(entry.status.st_mode):
            return entry.location  # A pipe or a device keeps nothing, and the system refuses a folder.
        if not posix.access(entry.location, os.W_OK):
            raise disk.error(errno.EACCES, path)
        self.scratch.add_to_journal("wrote", entry.path)
        return self._copy_to_layer(entry, keep_content=not flags & os.O_TRUNC)

    def location_to_alter(self, path: str, *, follow: bool) -> str:
        """Return where on the disk to change a path's size, times, owner or mode.

        A file of the user's is copied to the launch's scratch folder first, so that only the copy changes. A shared
        file, such as one in a cache, is changed where it is.
        """
        entry = self.view.find(path, follow=follow)
        if entry.origin is PathOrigin.SHARED or entry.status is None:
            return entry.location
        return self._copy_to_layer(entry, keep_content=True)

    def location_to_create(self, path: str) -> str:
        """Return where on the disk to make a new folder, link or pipe. Raise FileExistsError if the path is taken."""
        entry = self.view.find(_without_final_slash(path), follow=False)
        if entry.status:
            raise disk.error(errno.EEXIST, path)
        return self._prepare_new_entry(entry)

    def location_of_whole_copy(self, path: str) -> str:
        """Copy a file or a whole folder to the layer (the launch's scratch folder), and return the copy's location.

        This is for native code that may change anything under the path. A shared path, such as a cache, is one that the
        launch may really change. It is not copied. For a missing path, return where to create it.
        """
        entry = self.view.find(path, follow=True)
        if entry.origin is PathOrigin.SHARED:
            return entry.location
        if entry.status is None:
            return self._prepare_new_entry(entry)
        self._bring_into_layer(entry, copy=True)
        return entry.layer_location

    def remove_file(self, path: str) -> None:
        """Delete a file as the launch sees it. The user's file stays on the disk, and is only marked as deleted."""
        entry = self._find_existing(path)
        if entry.is_folder:
            raise disk.error(errno.EISDIR, path)
        if entry.may_really_be_deleted:
            posix.unlink(entry.location)
            return
        self._prepare_change(entry, "deleted")
        self._hide_real_entry(entry)
        if entry.origin is not PathOrigin.REAL:  # The launch has a version of its own, which must go too.
            posix.unlink(entry.layer_location)

    def remove_folder(self, path: str) -> None:
        """Delete an empty folder as the launch sees it. The user's stays on the disk, and is only marked as deleted."""
        entry = self._find_existing(path)
        if entry.may_really_be_deleted:
            posix.rmdir(entry.location)
            return
        if self.view.names_in(entry):
            raise disk.error(errno.ENOTEMPTY, path)
        self._prepare_change(entry, "deleted")
        self._hide_real_entry(entry)
        with contextlib.suppress(FileNotFoundError):  # The scratch folder may have no counterpart of it.
            posix.rmdir(entry.layer_location)

    def rename(self, old: str, new: str) -> None:
        """Rename a file or a folder as the launch sees it. The user's files stay where they are on the disk.

        The source is first copied or linked into the layer (the launch's scratch folder), and renamed from there. Only
        a shared source, such as a file in a cache, is really renamed.
        """
        source = self._find_existing(old)
        target = self.view.find(_without_final_slash(new), follow=False)
        if source.path == target.path:
            return
        self._check_replacement(source, target)
        location = self._prepare_new_entry(target)
        if source.origin is PathOrigin.SHARED:
            posix.rename(source.location, location)
        else:
            self._prepare_change(source, "moved")
            # A shared target is really written to, so it must get copies, and no links to the user's files.
            self._bring_into_layer(source, copy=target.origin is PathOrigin.SHARED)
            posix.rename(source.layer_location, location)
        self._hide_real_entry(target)  # The rename replaces whatever the user has at the new path.

    def link(self, existing: str, new: str) -> None:
        """Make `new` a hard link to `existing`, as the launch sees it.

        A write through a hard link would change the user's file. So for such a file, `new` becomes a hard link to a
        copy in the layer (the launch's scratch folder), or a reference: a marked symbolic link, which the guard treats
        as the file itself and replaces with a copy before a write.
        """
        source = self._find_existing(existing)
        if source.is_folder:
            raise disk.error(errno.EPERM, existing)
        location = self.location_to_create(new)
        may_change_source = source.origin in (PathOrigin.SHARED, PathOrigin.LAYER)
        if may_change_source:
            posix.link(source.location, location, follow_symlinks=False)
            return
        # A reference works only inside a layer, and cannot stand for a symbolic link.
        is_outside_layers = self.scratch.visible_path(location) == location
        if source.is_link or is_outside_layers:
            copy = self._copy_to_layer(source, keep_content=True)
            posix.link(copy, location, follow_symlinks=False)
        else:  # In a layer, a reference to the real file will do, and saves the copy.
            posix.symlink(MOVED_PREFIX + source.location, location)

    def _find_existing(self, path: str) -> PathEntry:
        """Return the entry at a path, without following a link at its end. Raise FileNotFoundError if it is absent."""
        entry = self.view.find(_without_final_slash(path), follow=False)
        if entry.status is None:
            raise disk.error(errno.ENOENT, path)
        return entry

    def _check_replacement(self, source: PathEntry, target: PathEntry) -> None:
        """Raise the error that the system would give for renaming `source` to `target`, if there is one."""
        if target.path.startswith(source.path + "/"):  # A folder cannot be moved into itself.
            raise disk.error(errno.EINVAL, source.path)
        if target.status is None:
            return
        if target.is_folder and not source.is_folder:
            raise disk.error(errno.EISDIR, source.path)
        if source.is_folder and not target.is_folder:
            raise disk.error(errno.ENOTDIR, source.path)
        if target.is_folder and self.view.names_in(target):
            raise disk.error(errno.ENOTEMPTY, source.path)

    def _prepare_new_entry(self, entry: PathEntry) -> str:
        """Return where on the disk to create the entry, after making the folder that it goes into.

        A shared path, such as a cache, is one that the launch may really change. It is created at its own path, and any
        other in the layer, which is the launch's scratch folder.
        """
        if entry.origin is not PathOrigin.SHARED:
            self._prepare_change(entry, "wrote")
            return entry.layer_location
        if not entry.folder.is_real:  # a cache inside a folder that the launch has made
            disk.make_folders(entry.folder.path)
        return entry.location

    def _prepare_change(self, entry: PathEntry, action: str) -> None:
        """Get ready to add or remove an entry in the layer, which is the launch's scratch folder.

        Raise PermissionError if its real folder is not writable. Otherwise make that folder in the layer too, and note
        the change in the journal under the word `action`, such as "deleted".
        """
        folder = entry.folder
        if folder.is_real and not posix.access(folder.path or "/", os.W_OK):
            raise disk.error(errno.EACCES, entry.path)
        self.scratch.add_to_journal(action, entry.path)
        self._mirror_folder_of(entry)

    def _mirror_folder_of(self, entry: PathEntry) -> None:
        """Make the entry's parent folder in the layer (the launch's scratch folder) too, and mark it as changed."""
        folder = entry.folder
        if folder.is_real:  # Any other is in the layer already.
            self._mark_as_changed(folder)
            disk.make_folders(folder.layer.files + folder.path)

    def _mark_as_changed(self, folder: Folder) -> None:
        """Create the marker which tells every process that the launch has changed something in this folder.

        They then look in the layer, the scratch folder that holds those changes, before they look at the real files.
        """
        if not disk.exists(folder.change_marker):
            self.scratch.create_folder(folder.layer.root)
            disk.make_folders(folder.change_marker)

    def _hide_real_entry(self, entry: PathEntry) -> None:
        """Hide the user's file or folder at the entry's path from the launch, if there is one.

        This creates its whiteout, a marker file which says that it counts as deleted. A shared path, such as a cache,
        is one that the launch may really change. It needs no marker.
        """
        if entry.origin is PathOrigin.SHARED or entry.real_status is None:
            return
        if entry.origin is PathOrigin.REAL and entry.is_folder:
            # Otherwise a read of a file inside it would still take the fast path to the real file.
            self._mark_as_changed(self.view.folder_of(entry))
        disk.make_folders(os.path.dirname(entry.whiteout))
        disk.create(entry.whiteout)

    def _bring_into_layer(self, entry: PathEntry, *, copy: bool) -> None:
        """Put an entry and all that is under it into the layer, and hide the real ones.

        The layer is the scratch folder that holds the launch's changes in place of the user's files. With `copy`, real
        files are copied there. Without it, the layer only gets links that refer to them.
        """
        self._mirror_folder_of(entry)
        if entry.is_folder:
            disk.make_folders(entry.layer_location)
            for child in self.view.entries_in(entry):
                self._bring_into_layer(child, copy=copy)
        elif copy or entry.is_link:  # A link is as cheap to copy as to refer to.
            self._copy_to_layer(entry, keep_content=True)
        elif entry.origin in (PathOrigin.REAL, PathOrigin.SHARED):  # Any other is in the layer already.
            with contextlib.suppress(FileExistsError):  # Another rank is moving it too.
                posix.symlink(MOVED_PREFIX + entry.location, entry.layer_location)
        self._hide_real_entry(entry)

    def _copy_to_layer(self, entry: PathEntry, *, keep_content: bool) -> str:
        """Copy an entry to the layer (the launch's scratch folder), unless it is there, and return the copy's location.

        A folder is made without its entries. Without `keep_content`, a file is made empty, with the same permissions.
        """
        assert entry.status
        if entry.origin is PathOrigin.LAYER:
            return entry.location
        self._mirror_folder_of(entry)
        if entry.is_folder:
            disk.make_folders(entry.layer_location)
            return entry.layer_location
        # The copy is made under a private name first, so that no other rank sees half of it.
        draft = f"{entry.folder.layer.root}/draft-{os.uname().nodename}-{os.getpid()}-{threading.get_ident()}"
        if entry.is_link:
            posix.symlink(posix.readlink(entry.location), draft)
        elif keep_content and stat.S_ISREG(entry.status.st_mode):
            self._refuse_if_large(entry.path, entry.status.st_size)
            disk.copy_file(entry.location, draft)
        else:
            disk.create(draft, stat.S_IMODE(entry.status.st_mode))
        _move_copy_into_place(draft, entry)
        return entry.layer_location

    def _refuse_if_large(self, path: str, size_bytes: int) -> None:
        """Stop the launch if a file that it wants to change is too large to copy to its scratch folder."""
        if size_bytes > MAX_COPY_BYTES:
            self.scratch.stop_launch(
                f"The launch was stopped before it could change {path}, which is too large to copy "
                f"({size_bytes / 1e9:.1f} GB). If the script only reads it, open it read-only, as with "
                "np.memmap(..., mode='r'). To let launches change it, add it to guard.writable."
            )


def _without_final_slash(path: str) -> str:
    """Return the path without slashes at its end, unless it is the root, which has nothing else."""
    return path.rstrip("/") or path


def _move_copy_into_place(draft: str, entry: PathEntry) -> None:
    """Move a finished copy from its temporary name, `draft`, to the entry's location in the scratch folder.

    Several ranks may copy one file at once, and all must go on with the first one's copy. So the copy is put in place
    with a hard link, which, unlike a rename, does not replace what is there. A rename is used only where hard links
    fail, and for a file that the launch has moved, whose placeholder link must be replaced.
    """
    if entry.origin is not PathOrigin.MOVED:
        with contextlib.suppress(OSError):  # There is one already, or the file system has no hard links.
            posix.link(draft, entry.layer_location, follow_symlinks=False)
        if disk.lstat(entry.layer_location):  # This rank's copy, or another's, is in place.
            posix.unlink(draft)
            return
    posix.rename(draft, entry.layer_location)
