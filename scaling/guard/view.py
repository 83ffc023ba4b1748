"""The files as a launch sees them: the real ones, with its own changes laid over them. Nothing here writes.

All state is on the disk, so the ranks and their loaders see each other's changes.
"""

import enum
import errno
import os
import posix
import stat
from dataclasses import dataclass

from scaling.guard import disk
from scaling.guard.policy import Policy
from scaling.guard.scratch import Layer, Scratch

MAX_LINKS = 40  # as on Linux
MAX_KNOWN_FOLDERS = 200_000
# A link in a layer whose target starts like this stands for a real file under a new name. So a rename copies nothing.
MOVED = "/.//."


class Origin(enum.Enum):
    SHARED = enum.auto()  # real, and the launch may change it
    REAL = enum.auto()  # the user's
    MOVED = enum.auto()  # the user's, under a name that the launch gave it
    OWN = enum.auto()  # in a layer, or nowhere yet


@dataclass(slots=True)
class Folder:
    path: str  # without links. The root's is empty
    parent: "Folder | None"
    layer: Layer  # for its entries
    device: int
    is_real: bool  # a real folder has this path, even if the launch has deleted it
    marks: str  # exists once the launch has changed something in or under it


@dataclass(slots=True)
class Entry:
    path: str  # without links, but for its own name
    folder: Folder
    origin: Origin
    location: str  # on the disk
    status: os.stat_result | None  # None if there is no such entry
    real_status: os.stat_result | None  # of the real entry with this path, even if the launch has deleted it

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)

    @property
    def is_the_launchs(self) -> bool:
        """Return whether it can go without a trace, since nothing of the user's has its name."""
        return self.origin is Origin.SHARED or (self.origin is Origin.OWN and self.real_status is None)

    @property
    def own_location(self) -> str:
        """Return where the launch's own version of it is, or would be."""
        return self.folder.layer.files + self.path

    @property
    def whiteout(self) -> str:
        """Return the file that says that the real entry is deleted."""
        return self.folder.layer.whiteouts(self.folder.path) + self.path[len(self.folder.path) :]


@dataclass(slots=True)
class Route:
    """The way from a path as it was typed to its folder."""

    folder: Folder
    is_real: bool  # It passes only real entries, so the system would go the same way.
    whiteouts: tuple[str, ...]  # of which any would end that


class View:
    def __init__(self, scratch: Scratch, policy: Policy, hidden: list[str]) -> None:
        self.scratch = scratch
        self.policy = policy
        self._hidden: dict[str, set[str]] = {}  # names, by folder
        for path in hidden:
            folder, name = os.path.split(path)
            self._hidden.setdefault(folder, set()).add(name)
        self._scratch_device = posix.stat(os.path.dirname(scratch.folder)).st_dev
        self._root = self._real_folder("", None, posix.stat("/"))
        self._routes: dict[str, Route] = {}  # the real ones, by the folder's path as it was typed
        # For `is_untouched`: by the same path with its last slash, the files that exist once that is no longer so.
        self._signs_of_change: dict[str, tuple[str, ...]] = {}

    def is_untouched(self, path: str) -> bool:
        """Return True if the launch is known to have changed nothing in the path's folder.

        A loader may open a file for each sample, so this takes one system call.
        """
        signs = self._signs_of_change.get(path[: path.rfind("/") + 1])
        if signs is None:
            return False
        for sign in signs:  # noqa: SIM110 (a generator would double the time)
            if posix.access(sign, os.F_OK):
                return False
        return True

    def forget_routes(self) -> None:
        """Start afresh, as is needed once the working folder has changed."""
        self._routes = {}
        self._signs_of_change = {}

    def working_folder(self) -> str:
        return self.scratch.seen_as(posix.getcwd())

    def find(self, path: str, *, follow: bool) -> Entry:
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
        """Return what to hand to code that reads past `open`. That is the path itself wherever that will do."""
        try:
            entry = self.find(path, follow=True)
        except OSError:  # It is no path, or the reader has its own words for that.
            return path
        is_unknown = entry.status is None and entry.real_status is None
        return path if is_unknown else entry.location

    def entries_in(self, entry: Entry) -> list[Entry]:
        """Return the entries of a folder."""
        folder = self.folder_of(entry)
        found = (self._entry(folder, name) for name in self.names_in(entry))
        return [inner for inner in found if inner.status]

    def names_in(self, entry: Entry) -> list[str]:
        """Return the names in a folder."""
        folder = self.folder_of(entry)
        names = dict.fromkeys(posix.listdir(folder.path or "/") if folder.is_real else ())
        for name in disk.names_in(folder.layer.whiteouts(folder.path)):
            names.pop(name, None)
        for name in (self.scratch.name, *self._hidden.get(folder.path, ())):
            names.pop(name, None)
        return list(names | dict.fromkeys(disk.names_in(folder.layer.files + folder.path)))

    def lists_as_it_is(self, path: str) -> bool:
        """Return whether the system's own listing of a folder is what the launch should see."""
        if not path:
            return True
        route = self._route(path.rstrip("/") + "/", MAX_LINKS)
        return route.is_real and route.folder.path not in self._hidden and not disk.exists(route.folder.marks)

    def folder_of(self, entry: Entry) -> Folder:
        """Return the folder that an entry is. Raise as the system would if it is none."""
        parent, real = entry.folder, entry.real_status
        if entry.status is None:
            raise disk.error(errno.ENOENT, entry.path)
        if entry.path == "/":
            return self._root
        if _is_unresolved(entry.path):
            return Folder(entry.path, parent, self.scratch.layer, parent.device, True, "")
        if not entry.is_folder:
            raise disk.error(errno.ENOTDIR, entry.path)
        if real and stat.S_ISDIR(real.st_mode):
            return self._real_folder(entry.path, parent, real)
        return Folder(entry.path, parent, parent.layer, parent.device, False, parent.layer.marks + entry.path)

    def _find(self, path: str, follow: bool, links_left: int) -> Entry:
        if not path:
            raise disk.error(errno.ENOENT, path)
        head, slash, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", ".."):
            folder = self._route(path, links_left).folder
            if folder.parent is None:
                return Entry("/", folder, Origin.REAL, "/", posix.stat("/"), posix.stat("/"))
            return self._entry(folder.parent, os.path.basename(folder.path))
        entry = self._entry(self._route(head + slash, links_left).folder, name)
        wants_folder = path.endswith("/")
        if entry.is_link and (follow or wants_folder) and not _is_unresolved(entry.path):
            entry = self._find(_target_of(entry, links_left), True, links_left - 1)
        if wants_folder and entry.status and not entry.is_folder and not entry.is_link:
            raise disk.error(errno.ENOTDIR, path)
        return entry

    def _route(self, typed: str, links_left: int) -> Route:
        """Return the route to a folder. The empty path is the working folder."""
        route = self._routes.get(typed)
        if route and not any(map(disk.exists, route.whiteouts)):
            return route
        route = self._new_route(typed, links_left)
        if len(self._signs_of_change) > MAX_KNOWN_FOLDERS:
            self.forget_routes()
        if route.is_real:
            if not self.policy.is_shared(route.folder.path):  # A change there leaves no whiteout.
                self._routes[typed] = route
            self._signs_of_change[typed] = (route.folder.marks, *route.whiteouts[1:])
        return route

    def _new_route(self, typed: str, links_left: int) -> Route:
        """The first of its whiteouts is the folder's own, and the others are those of the links on the way."""
        if not typed:
            return self._route(self.working_folder().rstrip("/") + "/", links_left)
        if not typed.strip("/"):
            return Route(self._root, True, ("",))
        head, slash, name = typed.rstrip("/").rpartition("/")
        before = self._route(head + slash, links_left)
        links = before.whiteouts[1:]
        if name == ".":
            return before
        if name == "..":
            above = self._route(os.path.dirname(before.folder.path).rstrip("/") + "/", links_left)
            return Route(above.folder, before.is_real and above.is_real, (*above.whiteouts, *before.whiteouts))
        entry = self._entry(before.folder, name)
        is_real = before.is_real and entry.origin in (Origin.REAL, Origin.SHARED)
        if entry.is_link and not _is_unresolved(entry.path):
            after = self._route(_target_of(entry, links_left).rstrip("/") + "/", links_left - 1)
            is_real = is_real and after.is_real and entry.origin is Origin.REAL
            return Route(after.folder, is_real, (*after.whiteouts, *links, entry.whiteout))
        return Route(self.folder_of(entry), is_real, (entry.whiteout, *links))

    def _real_folder(self, path: str, parent: Folder | None, status: os.stat_result) -> Folder:
        """Choose its layer, which is on its own file system, so that a checkpoint costs what it would.

        That is the main one if it is there, and otherwise one in the outermost folder that the user may write to.
        """
        layer = self.scratch.layer
        if status.st_dev != self._scratch_device:
            if parent and parent.device == status.st_dev and parent.layer is not layer:
                layer = parent.layer
            elif posix.access(path or "/", os.W_OK | os.X_OK):
                layer = Layer(f"{path}/{self.scratch.name}")
        return Folder(path, parent, layer, status.st_dev, True, layer.marks + path)

    def _entry(self, folder: Folder, name: str) -> Entry:
        path = f"{folder.path}/{name}"
        if self.policy.is_shared(path):
            return self._shared_entry(folder, path)
        real = disk.lstat(path) if folder.is_real else None
        if real and not disk.exists(folder.marks):
            return Entry(path, folder, Origin.REAL, path, real, real)
        location = folder.layer.files + path
        own = disk.lstat(location)
        entry = Entry(path, folder, Origin.OWN, location, own, real)
        # A layer has a folder for each real one that leads to a change.
        leaves_real = real and (own is None or (stat.S_ISDIR(own.st_mode) and stat.S_ISDIR(real.st_mode)))
        if leaves_real and not disk.exists(entry.whiteout):
            return Entry(path, folder, Origin.REAL, path, real, real)
        target = posix.readlink(location) if entry.is_link else ""
        if target.startswith(MOVED):
            moved = target.removeprefix(MOVED)
            return Entry(path, folder, Origin.MOVED, moved, disk.lstat(moved), real)
        return entry

    def _shared_entry(self, folder: Folder, path: str) -> Entry:
        status = disk.lstat(path)
        return Entry(path, folder, Origin.SHARED, path, status, status)


def _target_of(link: Entry, links_left: int) -> str:
    """Return the absolute path that a link points to."""
    if links_left <= 0:
        raise disk.error(errno.ELOOP, link.path)
    return os.path.join(link.folder.path + "/", posix.readlink(link.location))


def _is_unresolved(path: str) -> bool:
    """Return whether the path is left to the system. Links under /proc mean something else in each process."""
    return path.startswith(("/proc/", "/sys/"))
