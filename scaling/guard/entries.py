"""The types that describe a file or a folder as a launch sees it. `View` makes them, and `Overlay` acts on them."""

import enum
import os
import stat
from dataclasses import dataclass

from scaling.guard.scratch import Layer

# A link in a layer whose target starts like this stands for a real file under a new name. So a rename copies nothing.
MOVED_PREFIX = "/.//."


class PathOrigin(enum.Enum):
    """Where the file or folder that a launch sees at a path comes from."""

    SHARED = enum.auto()  # It is real, and the launch may change it.
    REAL = enum.auto()  # It is the user's, and must stay as it is.
    MOVED = enum.auto()  # It is the user's, under a name that the launch gave it.
    LAYER = enum.auto()  # The launch has written it to a layer, or there is nothing at the path.


@dataclass(slots=True)
class Folder:
    """A folder that a launch sees, with what is needed to look up the names in it."""

    path: str  # without links. The root's is empty
    parent: "Folder | None"
    layer: Layer  # which takes the changes to its entries
    device: int  # the id of its file system
    is_real: bool  # whether a real folder has this path, even if the launch has deleted it
    change_marker: str  # a folder in the layer, which exists once the launch has changed something in or under this one


@dataclass(slots=True)
class PathEntry:
    """What a launch sees under one name in a folder: a file, a folder, a link or nothing."""

    path: str  # absolute. Only its last part may be a link
    folder: Folder  # which it is in
    origin: PathOrigin
    location: str  # where it is on the disk
    status: os.stat_result | None  # None if the launch sees nothing here
    real_status: os.stat_result | None  # of the real entry with this path, even if the launch has deleted it

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)

    @property
    def may_really_be_deleted(self) -> bool:
        """Return whether the entry can be deleted from the real disk, so that the deletion need not be simulated."""
        launch_may_change_it = self.origin is PathOrigin.SHARED  # a cache, or a path in guard.writable
        was_written_by_launch = self.origin is PathOrigin.LAYER
        user_has_file_there = self.real_status is not None
        return launch_may_change_it or (was_written_by_launch and not user_has_file_there)

    @property
    def layer_location(self) -> str:
        """Return where the launch's private version of this entry is in the scratch folder, or would be."""
        return self.folder.layer.files + self.path

    @property
    def whiteout(self) -> str:
        """Return the location of the marker file which, if it exists, says that the real entry counts as deleted."""
        slash_and_name = self.path[len(self.folder.path) :]
        return self.folder.layer.whiteouts(self.folder.path) + slash_and_name
