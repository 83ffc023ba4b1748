"""What `scaling.watch` runs in a rank of a user's real job. It adds no collective, and never waits for the device.

watcher.py      Hooks into torch, and begins a recording for each training.
recording.py    One training on one rank.
step_clock.py   The times of its steps, once the device has reached them.
history.py      What is kept of those, in bounded memory.
description.py  Its model and batches, and why its figures might mislead.
program.py      Its script, arguments and code.
identity.py     The name of its folder, which is the same on every rank.
location.py     The line that a stuck rank is on.
writer.py       The thread that writes the rank's file.
"""
