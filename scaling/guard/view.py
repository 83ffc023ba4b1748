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

    A whiteout is a marker file which says that the launch has deleted a real entry. A route lists where the whiteouts
    of its parts would be, and is out of date once one of those files exists.
    """

    folder: Folder  # where it leads
    is_all_real: bool  # whether it passes only real entries, so that the system would go the same way
    folder_whiteout: str  # empty for the root, which cannot be deleted
    waypoint_whiteouts: tuple[str, ...]  # of the links on the way, and of the folders that it left through `..`

    def has_deleted_part(self) -> bool:
        """Return whether the launch has deleted a folder or a link on this route, which leaves a marker file."""
        deletion_markers = (self.folder_whiteout, *self.waypoint_whiteouts)
        return any(map(disk.exists, deletion_markers))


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
        self._root = self._real_folder(path="", parent=None, status=posix.stat("/"))
        # Two caches, keyed by a folder's path as the script wrote it. The first has the resolved folder. The second has
        # the paths of its marker files: if any of them exists, the launch has changed the folder.
        self._routes: dict[str, Route] = {}
        self._change_markers: dict[str, tuple[str, ...]] = {}

    def is_untouched(self, path: str) -> bool:
        """Return True if the launch is known to have changed nothing in the folder that holds the path.

        A change leaves a marker file. The paths of a folder's markers are cached when it is first looked up, and until
        then the answer is False. This must be fast (usually one system call): a data loader may ask for each sample.
        """
        typed_folder = path[: path.rfind("/") + 1]  # as the script wrote it, with its last slash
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
        """Return what the launch sees at a path. For a missing file in an existing folder, its `status` is None.

        `follow` says whether to follow a link at the path's end. Raise OSError if a folder on the way is missing.
        """
        try:
            return self._find(path, follow, MAX_LINKS)
        except FileNotFoundError:
            # A shared path, such as a cache, is still on the disk after the launch has deleted a folder above it.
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
        """Return the names that the launch sees in a folder.

        The real names come first, without the study's own files and those that the launch deleted. The names that the
        launch wrote follow.
        """
        folder = self.folder_of(entry)
        real_names = posix.listdir(folder.path or "/") if folder.is_real else []
        names = dict.fromkeys(real_names)  # a set that keeps its order
        deleted_names = disk.names_in(folder.layer.whiteouts(folder.path))
        study_names = (self.scratch.name, *self._hidden.get(folder.path, ()))
        for name in (*deleted_names, *study_names):
            names.pop(name, None)
        written_names = disk.names_in(folder.layer.files + folder.path)
        return list(names | dict.fromkeys(written_names))

    def can_use_real_listing(self, path: str) -> bool:
        """Return whether the system's listing of a folder is right for the launch: nothing is changed or hidden."""
        if not path:  # The system will raise its own error.
            return True
        route = self._route(path.rstrip("/") + "/", MAX_LINKS)
        has_hidden_names = route.folder.path in self._hidden
        if has_hidden_names or not route.is_all_real:
            return False
        was_changed = disk.exists(route.folder.change_marker)
        return not was_changed

    def folder_of(self, entry: PathEntry) -> Folder:
        """Return the entry as a `Folder`, in which names can be looked up. Raise OSError if it is not a folder."""
        parent = entry.folder
        if entry.status is None:
            raise disk.error(errno.ENOENT, entry.path)
        if entry.path == "/":
            return self._root
        if _is_under_proc_or_sys(entry.path):  # It may be a link to a folder, which the system will follow.
            return Folder(entry.path, parent, self.scratch.layer, parent.device, is_real=True, change_marker="")
        if not entry.is_folder:
            raise disk.error(errno.ENOTDIR, entry.path)
        if entry.real_status and stat.S_ISDIR(entry.real_status.st_mode):
            return self._real_folder(entry.path, parent, entry.real_status)
        # The folder exists only in the layer: the launch has made it.
        change_marker = parent.layer.marks + entry.path
        return Folder(entry.path, parent, parent.layer, parent.device, is_real=False, change_marker=change_marker)

    def _find(self, path: str, follow: bool, links_left: int) -> PathEntry:
        """Return the entry that a path names, following at most `links_left` links.

        A link at the end of the path is followed if `follow` is set or the path ends in a slash, as the system does.
        """
        if not path:
            raise disk.error(errno.ENOENT, path)
        head, slash, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", ".."):  # as in `/`, `a/.` or `a/..`: resolve it to learn the folder's name
            folder = self._route(path, links_left).folder
            if folder.parent is None:  # the root
                return PathEntry("/", folder, PathOrigin.REAL, "/", posix.stat("/"), posix.stat("/"))
            return self._entry(folder.parent, os.path.basename(folder.path))
        entry = self._entry(self._route(head + slash, links_left).folder, name)
        wants_folder = path.endswith("/")
        wants_link_target = follow or wants_folder
        if wants_link_target and _is_followable_link(entry):
            entry = self._find(_target_of(entry, links_left), follow=True, links_left=links_left - 1)
        if wants_folder and entry.status:
            may_be_folder = entry.is_folder or entry.is_link  # A link that is still here is for the system to follow.
            if not may_be_folder:
                raise disk.error(errno.ENOTDIR, path)
        return entry

    def _route(self, typed_path: str, links_left: int) -> Route:
        """Resolve a folder's path to a `Route`, which says what folder it leads to. Use a cached one if it is valid.

        `typed_path` is the path as the script gave it, and the empty path is the working folder. At most `links_left`
        links are followed.
        """
        cached = self._routes.get(typed_path)
        if cached and not cached.has_deleted_part():
            return cached
        route = self._new_route(typed_path, links_left)
        self._cache_route(typed_path, route)
        return route

    def _cache_route(self, typed_path: str, route: Route) -> None:
        """Remember a resolved folder path, so that later lookups in that folder are quick.

        Deleting one of the user's files or folders leaves a marker file, which shows that a cached route is out of
        date. Other deletions leave no marker, so a route that they could break is not cached.
        """
        if len(self._change_markers) > MAX_CACHED_ROUTES:  # Keep the caches' memory bounded.
            self.forget_routes()
        if not route.is_all_real:  # It passes something that the launch made, which is deleted without a marker.
            return
        if not self.policy.is_shared(route.folder.path):  # A shared folder, such as a cache, gets no marker either.
            self._routes[typed_path] = route
        # `is_untouched` looks for these files, to learn whether the launch has changed the folder.
        self._change_markers[typed_path] = (route.folder.change_marker, *route.waypoint_whiteouts)

    def _new_route(self, typed_path: str, links_left: int) -> Route:
        """Resolve a folder's path to a `Route`: resolve all but its last part, and go one step on from there.

        That step may be `.`, `..`, a link or a plain folder. At most `links_left` links are followed. The route notes
        the folder's whiteout, the marker file that would appear if the launch deleted it, so that a cache can check it
        later.
        """
        if not typed_path:
            return self._route(self.working_folder().rstrip("/") + "/", links_left)
        is_root = not typed_path.strip("/")
        if is_root:
            return Route(self._root, is_all_real=True, folder_whiteout="", waypoint_whiteouts=())

        head, slash, name = typed_path.rstrip("/").rpartition("/")
        to_head = self._route(head + slash, links_left)
        if name == ".":
            return to_head
        if name == "..":
            return self._route_to_parent(to_head, links_left)

        entry = self._entry(to_head.folder, name)
        if _is_followable_link(entry):
            return self._route_through_link(to_head, entry, links_left)
        is_real_entry = entry.origin in (PathOrigin.REAL, PathOrigin.SHARED)  # and not made or moved by the launch
        return Route(
            folder=self.folder_of(entry),
            is_all_real=to_head.is_all_real and is_real_entry,
            folder_whiteout=entry.whiteout,
            waypoint_whiteouts=to_head.waypoint_whiteouts,
        )

    def _route_to_parent(self, to_child: Route, links_left: int) -> Route:
        """Return the resolved path `CHILD/..`, given the resolved path `CHILD`.

        The result is valid only while all that it passed exists, the child included. So it lists the whiteouts of
        both paths: the marker files that would appear if the launch deleted a part of them.
        """
        parent_path = os.path.dirname(to_child.folder.path).rstrip("/") + "/"
        to_parent = self._route(parent_path, links_left)
        return Route(
            folder=to_parent.folder,
            is_all_real=to_child.is_all_real and to_parent.is_all_real,
            folder_whiteout=to_parent.folder_whiteout,
            waypoint_whiteouts=(*to_parent.waypoint_whiteouts, to_child.folder_whiteout, *to_child.waypoint_whiteouts),
        )

    def _route_through_link(self, to_head: Route, link: PathEntry, links_left: int) -> Route:
        """Return the resolved path `HEAD/LINK`, given the resolved path `HEAD` and the symbolic link in it.

        The result is valid only while all that it passed exists, the link included. So it lists the whiteouts of the
        link and of both paths: the marker files that would appear if the launch deleted one of them.
        """
        target_path = _target_of(link, links_left).rstrip("/") + "/"
        to_target = self._route(target_path, links_left - 1)
        # Only the user's own links leave a whiteout. With any other, such as one in a cache, the route is not cached.
        is_users_link = link.origin is PathOrigin.REAL
        return Route(
            folder=to_target.folder,
            is_all_real=to_head.is_all_real and is_users_link and to_target.is_all_real,
            folder_whiteout=to_target.folder_whiteout,
            waypoint_whiteouts=(*to_target.waypoint_whiteouts, *to_head.waypoint_whiteouts, link.whiteout),
        )

    def _real_folder(self, path: str, parent: Folder | None, status: os.stat_result) -> Folder:
        """Return the `Folder` for a real folder, and choose the layer (scratch folder) that takes the changes to it.

        The layer should be on the folder's own file system, so that writing a checkpoint costs what it would without
        the guard. So each file system other than the study's gets a layer in its outermost writable folder.
        """
        main_layer = self.scratch.layer
        device = status.st_dev
        if device == self._scratch_device:  # the study's file system
            layer = main_layer
        elif parent and parent.device == device and parent.layer is not main_layer:
            layer = parent.layer  # A folder above has a layer on this file system already.
        elif posix.access(path or "/", os.W_OK | os.X_OK):  # This is the outermost writable folder.
            layer = Layer(f"{path}/{self.scratch.name}")
        else:  # No layer can be made here.
            layer = main_layer
        return Folder(path, parent, layer, device, is_real=True, change_marker=layer.marks + path)

    def _entry(self, folder: Folder, name: str) -> PathEntry:
        """Return what the launch sees under a name in a folder: the real file, or its own version in the layer.

        The layer is the scratch folder that holds the launch's changes in place of the user's files. The real file
        shows unless the layer has a replacement, or a whiteout: a marker which says that the launch deleted it.
        """
        path = f"{folder.path}/{name}"
        if self.policy.is_shared(path):  # such as a cache, which the launch really changes
            return self._shared_entry(folder, path)
        real_status = disk.lstat(path) if folder.is_real else None
        if real_status and not disk.exists(folder.change_marker):  # The launch has changed nothing in this folder.
            return PathEntry(path, folder, PathOrigin.REAL, path, real_status, real_status)

        layer_location = folder.layer.files + path
        layer_status = disk.lstat(layer_location)
        in_layer = PathEntry(path, folder, PathOrigin.LAYER, layer_location, layer_status, real_status)
        if real_status:
            # A real folder's counterpart in the layer only holds the changes inside it, and does not replace it.
            both_are_folders = layer_status and stat.S_ISDIR(layer_status.st_mode) and stat.S_ISDIR(real_status.st_mode)
            is_replaced = layer_status is not None and not both_are_folders
            if not is_replaced and not disk.exists(in_layer.whiteout):
                return PathEntry(path, folder, PathOrigin.REAL, path, real_status, real_status)

        if in_layer.is_link:
            target = posix.readlink(layer_location)
            if target.startswith(MOVED_PREFIX):  # The link stands for a real file that the launch has renamed.
                old_path = target.removeprefix(MOVED_PREFIX)
                return PathEntry(path, folder, PathOrigin.MOVED, old_path, disk.lstat(old_path), real_status)
        return in_layer

    def _shared_entry(self, folder: Folder, path: str) -> PathEntry:
        """Return the entry for a path that the launch may really change, such as a cache. It is the real file."""
        status = disk.lstat(path)
        return PathEntry(path, folder, PathOrigin.SHARED, path, status, status)


def _is_followable_link(entry: PathEntry) -> bool:
    """Return whether the entry is a link that the guard follows itself. It leaves /proc and /sys to the system."""
    return entry.is_link and not _is_under_proc_or_sys(entry.path)


def _target_of(link: PathEntry, links_left: int) -> str:
    """Return the absolute path that a link points to. Raise ELOOP if no more links may be followed."""
    if links_left <= 0:
        raise disk.error(errno.ELOOP, link.path)
    return os.path.join(link.folder.path + "/", posix.readlink(link.location))


def _is_under_proc_or_sys(path: str) -> bool:
    """Return whether the path is under /proc or /sys, where the guard follows no links itself.

    Links under /proc mean something else in each process.
    """
    return path.startswith(("/proc/", "/sys/"))
