"""The size of the checkpoints that a launch wrote, read from its files before they are discarded."""

import collections
import contextlib
import re
import stat
from collections.abc import Iterable
from pathlib import Path

SUFFIXES = (".pt", ".pth", ".pth.tar", ".ckpt", ".safetensors", ".distcp", ".bin")
# A folder that holds the files of one checkpoint, such as checkpoint-500, global_step20 or epoch=1-step=8.ckpt.
NUMBERED_FOLDER = re.compile(r"(checkpoint|ckpt|(global_?)?step|iter(ation)?|epoch)[-_=]?\d+([-_.].*)?", re.IGNORECASE)


def largest_checkpoint_bytes(roots: Iterable[Path], since_unix_s: float) -> int | None:
    """Return the size of the largest checkpoint under those folders, or None if there is none.

    A checkpoint is a file of weights, or all such files in a numbered folder. Only those written since training began
    count, which leaves out downloaded weights and prepared data. The size is a lower bound, since a checkpoint may have
    other files, or the launch may have ended while it was being written.
    """
    sizes: collections.Counter[Path] = collections.Counter()
    for root in roots:
        with contextlib.suppress(OSError):
            for path in root.rglob("*"):
                status = path.lstat()
                if path.name.endswith(SUFFIXES) and stat.S_ISREG(status.st_mode) and status.st_mtime >= since_unix_s:
                    sizes[_checkpoint_of(path.relative_to(root))] += status.st_size
    return max(sizes.values(), default=0) or None


def _checkpoint_of(file: Path) -> Path:
    """Return the folder of the checkpoint that a file is a part of, or the file itself if it is a whole one."""
    if file.suffix == ".distcp" or NUMBERED_FOLDER.fullmatch(file.parent.name):
        return file.parent
    return file
