"""Makes seeded random changes to trees of files, and prints what each one returned and what is left at the end.

python random_changes.py build|change FOLDER SEEDS
"""

import errno
import json
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = ("a", "b", "c", "link")
CHANGES = 60


def build(root, generator):
    (root / "a" / "b").mkdir(parents=True)
    (root / "c").mkdir()
    for name in ("b", "a/a", "a/b/a", "a/b/c", "c/b"):
        (root / name).write_text(f"real {name}")
    (root / "link").symlink_to(generator.choice(["a", "a/b", "b", str(root / "c"), "missing"]))
    (root / "a" / "link").symlink_to(generator.choice(["a", "../b", "../c/b", "b", "../link"]))


def write(path, mode):
    with open(path, mode) as file:  # noqa: PTH123
        file.write(mode)


def listing(path):
    with os.scandir(path) as entries:
        return sorted((entry.name, entry.is_symlink(), os.path.isdir(entry)) for entry in entries)  # noqa: PTH112


def in_another_process(change, *paths):
    """As another rank would, whose changes this one must see."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1]
    try:
        change(*paths)
    except OSError:
        os._exit(1)
    os._exit(0)


def through_its_folder(path):
    folder = os.open(Path(path).parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.unlink(Path(path).name, dir_fd=folder)
    finally:
        os.close(folder)


def from_inside(path):
    before = Path.cwd()
    os.chdir(path)
    try:
        write("b", "a")
        return str(Path.cwd().relative_to(before)), sorted(os.listdir())  # noqa: PTH208
    finally:
        os.chdir(before)


ON_ONE_PATH = {
    **{f"open {mode}": lambda path, mode=mode: write(path, mode) for mode in ("w", "a", "x", "r+")},
    "read": lambda path: Path(path).read_text(),
    "size": lambda path: Path(path).is_file() and Path(path).stat().st_size,
    "access": lambda path: os.access(path, os.R_OK),
    "list": listing,
    "readlink": lambda path: Path(path).readlink().name,
    "mkdir": os.mkdir,
    "makedirs": lambda path: Path(path).mkdir(parents=True, exist_ok=True),
    "unlink": os.unlink,
    "unlink at": through_its_folder,
    "rmdir": os.rmdir,
    "rmtree": shutil.rmtree,
    "truncate": lambda path: os.truncate(path, 2),
    "touch": lambda path: Path(path).touch(),
    "chmod": lambda path: Path(path).chmod(0o750),
    "chdir": from_inside,
    "rmtree elsewhere": lambda path: in_another_process(shutil.rmtree, path),
    "write elsewhere": lambda path: in_another_process(write, path, "w"),
}
ON_TWO_PATHS = {
    "rename": os.rename,
    "replace": os.replace,
    "copy": lambda source, target: shutil.copy2(source, target) and None,
    "symlink": lambda source, target: Path(target).symlink_to(source.removeprefix("./").replace("/..", "")),
    "rename elsewhere": lambda source, target: in_another_process(os.rename, source, target),
}


def some_path(generator, root):
    path = "/".join(generator.choices(NAMES, k=generator.choice([1, 1, 2, 2, 3])))
    return generator.choice([path, path, f"./{path}", f"{root}/{path}", f"c/../{path}"])


def change(root, generator):
    os.chdir(root)
    for _ in range(CHANGES):
        name = generator.choice([*ON_ONE_PATH, *ON_TWO_PATHS, "read", "read", "rename"])
        path_count = 2 if name in ON_TWO_PATHS else 1
        paths = [some_path(generator, root) for _ in range(path_count)]
        try:
            result = (ON_ONE_PATH | ON_TWO_PATHS)[name](*paths)
        except OSError as error:
            result = errno.errorcode.get(error.errno, "refused")
            if name in ("rename", "replace"):  # Where several errors apply, any of them may come first.
                result = "refused"
        except ValueError:
            result = "outside"
        yield [name, [path.replace(str(root), "ROOT") for path in paths], result]
    for parent, folders, files in sorted(os.walk(".")):
        contents = [Path(parent, name).is_symlink() or Path(parent, name).read_text() for name in sorted(files)]
        yield [parent, sorted(folders), sorted(files), contents]


if __name__ == "__main__":
    action, folder, seeds = sys.argv[1:]
    for seed in range(int(seeds)):
        # Deep enough that no link leads to another seed's tree.
        root = Path(folder, str(seed), "1/2/3/4")
        if action == "build":
            build(root, random.Random(seed))
        else:
            for line in change(root, random.Random(seed)):
                print(seed, json.dumps(line), flush=True)
