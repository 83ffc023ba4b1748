"""The guard keeps a launch of the user's code from changing the user's files and accounts. See docs/guard.md.

It is a copy-on-write overlay inside each Python process. Mounts, FUSE and Landlock need rights or kernels that clusters
lack, and a preloaded library would need a compiler and miss the system calls that Rust code makes by itself.

The launcher makes a scratch folder for the launch, and puts the folder of `scaling.hook` on PYTHONPATH. So each Python
process of the launch replaces `open` and the file functions of `os` before any of the user's code runs. A write then
goes to a copy in the scratch folder, and a delete only leaves a marker there. A read looks at those first, and at the
real file second. When the launch ends, `scaling.execution` deletes the scratch folder. A write that cannot be diverted
stops the launch.

Terms:

    shared      A path that a launch may really change, such as a cache. All other paths are guarded.
    layer       The part of a scratch folder that holds the launch's changes to one file system.
    whiteout    An empty file in a layer, which says that a real file or folder counts as deleted.
    path        The name by which the script knows a file.
    location    Where that file is on the disk: at its path, or in a layer.

Starting:

    settings.py     What the launcher tells the guard.
    startup.py      Installs all the parts below.

The overlay:

    policy.py       Says which paths are shared.
    scratch.py      The scratch folders, their layers and the journal of changes.
    entries.py      The types that describe a file or a folder as the launch sees it.
    view.py         Finds a path among the real files and the layers. It only reads.
    overlay.py      Makes each change in a layer.

Sending the script's calls to the overlay:

    calls.py        `open` and the file functions of `os`.
    listing.py      The results of `os.scandir`.
    native.py       Libraries that open files in native code. For another library, add a row to `NATIVES`.
    imports.py      Imports and their bytecode.
    temporary.py    `tempfile`.
    children.py     Child processes.

What cannot be diverted:

    backstop.py     Stops the launch before a call or a program that would get past the overlay.
    shell.py        Reads a command line for the files that it would change.
    remote.py       Stops the launch before a write to an object store or another host.
    trackers.py     Switches experiment trackers and uploads to the model hub off.

Tools:

    hooks.py        Replaces functions in other modules, now or when those are imported.
    disk.py         File calls that see the disk as it really is.

The package uses only the standard library. To reach the real disk it calls `posix`, the built-in module behind `os`,
whose functions it leaves as they are. A data loader may open a file for each sample, so each call on the way through
`Calls.open` counts. tests/guard makes the same random changes with and without the guard, and compares every result.
"""
