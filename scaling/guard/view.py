"""The files as a launch sees them: the real ones, with its own changes laid over them. Nothing here writes.

All state is on the disk, so the ranks and their loaders see each other's changes.
"""

import errno
import os
import posix
import stat
from dataclasses import dataclass

from scaling.guard import disk
from scaling.guard.entries import MOVED_PREFIX, Folder, PathEntry, PathOrigin
from scaling.guard.policy import Policy
from scaling.guard.scratch import Layer, Scratch

MAX_LINKS = 40  # as on Linux
MAX_CACHED_ROUTES = 200_000


@dataclass(slots=True)
class Route:
    """The result of resolving a folder's path as the script typed it, links and `..` included.

    A real route holds until one of its whiteouts exists, which means that the launch has deleted a part of the way.
    """

    folder: Folder  # where it leads
    is_real: bool  # whether it passes only real entries, so that the system would go the same way
    folder_whiteout: str  # empty for the root, which cannot be deleted
    detour_whiteouts: tuple[str, ...]  # of the links on the way, and of the folders that it left through `..`


class View:
    """Looks up paths as the launch sees them, among the real files and the layers that hold its changes."""

    def __init__(self, scratch: Scratch, policy: Policy, hidden: list[str]) -> None:
        self.scratch = scratch
        self.policy = policy
        self._hidden: dict[str, set[str]] = {}  # the names that listings leave out, by folder
        for path in hidden:
            folder, name = os.path.split(path)
            self._hidden.setdefault(folder, set()).add(name)
        self._scratch_device = posix.stat(os.path.dirname(scratch.folder)).st_dev
        self._root = self._real_folder("", None, posix.stat("/"))
        self._routes: dict[str, Route] = {}  # a cache of real routes, by the folder's path as it was typed
        # By the same paths: the files in a layer of which one exists once the launch has changed that folder.
        self._change_markers: dict[str, tuple[str, ...]] = {}

    def is_untouched(self, path: str) -> bool:
        """Return True if the launch is known to have changed nothing in the folder that holds the path.

        False may also mean that the folder has not been looked up yet. A data loader may open a file for each sample,
        so this usually takes one system call.
        """
        typed_folder = path[: path.rfind("/") + 1]
        markers = self._change_markers.get(typed_folder)
        if markers is None:
            return False
        for marker in markers:  # noqa: SIM110 (a generator would double the time)
            if posix.access(marker, os.F_OK):
                return False
        return True

    def forget_routes(self) -> None:
        """Empty the caches of resolved folders. Relative paths in them go wrong once the working folder changes."""
        self._routes = {}
        self._change_markers = {}

    def working_folder(self) -> str:
        """Return the working folder as the script knows it, even if the process is really inside a layer."""
        return self.scratch.visible_path(posix.getcwd())

    def find(self, path: str, *, follow: bool) -> PathEntry:
        """Return the entry that a path names, or would name. `follow` says whether to follow a link at its end."""
        try:
            return self._find(path, follow, MAX_LINKS)
        except FileNotFoundError:
            # A shared path is still there after the launch has deleted a folder above it.
            absolute = os.path.normpath(os.path.join(self.working_folder(), path))
            if path and self.policy.is_shared(absolute):
                return self._shared_entry(self._root, absolute)
            raise

    def location_to_read(self, path: str) -> str:
        """Return where on the disk to read a path, for code that does not go through the guarded `open`.

        A path that names nothing, in the real files or in a layer, is returned as it is.
        """
        try:
            entry = self.find(path, follow=True)
        except OSError:  # It may not be a path at all. If it is a bad one, the reader will say so in its own words.
            return path
        if entry.status is None and entry.real_status is None:
            return path
        return entry.location

    def entries_in(self, entry: PathEntry) -> list[PathEntry]:
        """Return the entries that the launch sees in a folder."""
        folder = self.folder_of(entry)
        children = (self._entry(folder, name) for name in self.names_in(entry))
        return [child for child in children if child.status]

    def names_in(self, entry: PathEntry) -> list[str]:
        """Return the names that the launch sees in a folder: real ones not deleted or hidden, and those it wrote."""
        folder = self.folder_of(entry)
        real_names = posix.listdir(folder.path or "/") if folder.is_real else []
        names = dict.fromkeys(real_names)  # a set that keeps its order
        for name in disk.names_in(folder.layer.whiteouts(folder.path)):
            names.pop(name, None)
        for name in (self.scratch.name, *self._hidden.get(folder.path, ())):
            names.pop(name, None)
        written_names = disk.names_in(folder.layer.files + folder.path)
        return list(names | dict.fromkeys(written_names))

    def can_use_real_listing(self, path: str) -> bool:
        """Return whether the system's listing of a folder is right for the launch: nothing is changed or hidden."""
        if not path:
            return True
        route = self._route(path.rstrip("/") + "/", MAX_LINKS)
        return route.is_real and route.folder.path not in self._hidden and not disk.exists(route.folder.marks)

    def folder_of(self, entry: PathEntry) -> Folder:
        """Return the entry as a `Folder`, in which names can be looked up. Raise OSError if it is not a folder."""
        parent = entry.folder
        if entry.status is None:
            raise disk.error(errno.ENOENT, entry.path)
        if entry.path == "/":
            return self._root
        if _is_left_to_kernel(entry.path):
            return Folder(entry.path, parent, self.scratch.layer, parent.device, is_real=True, marks="")
        if not entry.is_folder:
            raise disk.error(errno.ENOTDIR, entry.path)
        if entry.real_status and stat.S_ISDIR(entry.real_status.st_mode):
            return self._real_folder(entry.path, parent, entry.real_status)
        marks = parent.layer.marks + entry.path
        return Folder(entry.path, parent, parent.layer, parent.device, is_real=False, marks=marks)

    def _find(self, path: str, follow: bool, links_left: int) -> PathEntry:
        """Return the entry that a path names, following at most `links_left` links.

        A link at the end of the path is followed if `follow` is set or the path ends in a slash, as the system does.
        """
        if not path:
            raise disk.error(errno.ENOENT, path)
        head, slash, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", ".."):  # The path names a folder, but not by that folder's name.
            folder = self._route(path, links_left).folder
            if folder.parent is None:
                return PathEntry("/", folder, PathOrigin.REAL, "/", posix.stat("/"), posix.stat("/"))
            return self._entry(folder.parent, os.path.basename(folder.path))
        entry = self._entry(self._route(head + slash, links_left).folder, name)
        wants_folder = path.endswith("/")
        if entry.is_link and (follow or wants_folder) and not _is_left_to_kernel(entry.path):
            entry = self._find(_target_of(entry, links_left), follow=True, links_left=links_left - 1)
        if wants_folder and entry.status and not entry.is_folder and not entry.is_link:
            raise disk.error(errno.ENOTDIR, path)
        return entry

    def _route(self, typed_path: str, links_left: int) -> Route:
        """Return the route to a folder, from the cache unless the launch has since deleted a part of the way.

        The empty path is the working folder. A new route that passes only real entries is cached.
        """
        route = self._routes.get(typed_path)
        if route and not any(map(disk.exists, (route.folder_whiteout, *route.detour_whiteouts))):
            return route
        route = self._new_route(typed_path, links_left)
        if len(self._change_markers) > MAX_CACHED_ROUTES:
            self.forget_routes()
        if route.is_real:
            # A change in a shared folder leaves no whiteout, so nothing would show that its route is out of date.
            if not self.policy.is_shared(route.folder.path):
                self._routes[typed_path] = route
            self._change_markers[typed_path] = (route.folder.marks, *route.detour_whiteouts)
        return route

    def _new_route(self, typed_path: str, links_left: int) -> Route:
        """Resolve a folder's path: take the route to all but its last part, and go one step on from there.

        That step may be `.`, `..`, a link or a plain folder. At most `links_left` links are followed.
        """
        if not typed_path:
            return self._route(self.working_folder().rstrip("/") + "/", links_left)
        if not typed_path.strip("/"):
            return Route(self._root, is_real=True, folder_whiteout="", detour_whiteouts=())

        head, slash, name = typed_path.rstrip("/").rpartition("/")
        to_head = self._route(head + slash, links_left)
        if name == ".":
            return to_head
        if name == "..":
            parent_path = os.path.dirname(to_head.folder.path).rstrip("/") + "/"
            to_parent = self._route(parent_path, links_left)
            is_real = to_head.is_real and to_parent.is_real
            detours = (*to_parent.detour_whiteouts, to_head.folder_whiteout, *to_head.detour_whiteouts)
            return Route(to_parent.folder, is_real, to_parent.folder_whiteout, detours)

        entry = self._entry(to_head.folder, name)
        if entry.is_link and not _is_left_to_kernel(entry.path):
            target_path = _target_of(entry, links_left).rstrip("/") + "/"
            to_target = self._route(target_path, links_left - 1)
            # A shared link does not count as real: it can be pointed elsewhere without leaving a whiteout.
            is_real = to_head.is_real and to_target.is_real and entry.origin is PathOrigin.REAL
            detours = (*to_target.detour_whiteouts, *to_head.detour_whiteouts, entry.whiteout)
            return Route(to_target.folder, is_real, to_target.folder_whiteout, detours)
        is_real = to_head.is_real and entry.origin in (PathOrigin.REAL, PathOrigin.SHARED)
        return Route(self.folder_of(entry), is_real, entry.whiteout, to_head.detour_whiteouts)

    def _real_folder(self, path: str, parent: Folder | None, status: os.stat_result) -> Folder:
        """Return the `Folder` for a real folder, and choose the layer that takes the changes to it.

        The layer should be on the folder's own file system, so that writing a checkpoint costs what it would. On the
        study's file system that is the main layer. On another, it is in the outermost folder that the user may write
        to, and the main layer serves until the way down has reached such a folder.
        """
        layer = self.scratch.layer
        if status.st_dev != self._scratch_device:
            if parent and parent.device == status.st_dev and parent.layer is not layer:
                layer = parent.layer
            elif posix.access(path or "/", os.W_OK | os.X_OK):
                layer = Layer(f"{path}/{self.scratch.name}")
        return Folder(path, parent, layer, status.st_dev, is_real=True, marks=layer.marks + path)

    def _entry(self, folder: Folder, name: str) -> PathEntry:
        """Return what the launch sees under a name in a folder. What is in the layer comes before the real file."""
        path = f"{folder.path}/{name}"
        if self.policy.is_shared(path):
            return self._shared_entry(folder, path)
        real_status = disk.lstat(path) if folder.is_real else None
        if real_status and not disk.exists(folder.marks):  # The launch has changed nothing in this folder.
            return PathEntry(path, folder, PathOrigin.REAL, path, real_status, real_status)

        layer_location = folder.layer.files + path
        layer_status = disk.lstat(layer_location)
        in_layer = PathEntry(path, folder, PathOrigin.LAYER, layer_location, layer_status, real_status)
        if real_status:
            # A layer has a folder for each real folder that leads to a change. That one replaces nothing.
            is_mirror = layer_status and stat.S_ISDIR(layer_status.st_mode) and stat.S_ISDIR(real_status.st_mode)
            if (layer_status is None or is_mirror) and not disk.exists(in_layer.whiteout):
                return PathEntry(path, folder, PathOrigin.REAL, path, real_status, real_status)

        if in_layer.is_link:
            target = posix.readlink(layer_location)
            if target.startswith(MOVED_PREFIX):
                old_path = target.removeprefix(MOVED_PREFIX)
                return PathEntry(path, folder, PathOrigin.MOVED, old_path, disk.lstat(old_path), real_status)
        return in_layer

    def _shared_entry(self, folder: Folder, path: str) -> PathEntry:
        """Return the entry for a shared path, which is always the real file."""
        status = disk.lstat(path)
        return PathEntry(path, folder, PathOrigin.SHARED, path, status, status)


def _target_of(link: PathEntry, links_left: int) -> str:
    """Return the absolute path that a link points to. Raise ELOOP if no more links may be followed."""
    if links_left <= 0:
        raise disk.error(errno.ELOOP, link.path)
    return os.path.join(link.folder.path + "/", posix.readlink(link.location))


def _is_left_to_kernel(path: str) -> bool:
    """Return whether the path is under /proc or /sys, where the guard follows no links itself.

    Links under /proc mean something else in each process.
    """
    return path.startswith(("/proc/", "/sys/"))
