"""Starting the sizing process, and reading its answer."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.secrets import clean_text
from scaling.record.serial import load, save
from scaling.record.sizes import Size, Sizes, SizingRequest
from scaling.record.spec import Spec
from scaling.record.store import log_says


def sizes_of(specs: Sequence[Spec], folder: Path) -> list[Size]:
    """`folder` holds their subsets."""
    save(folder / "request.json", SizingRequest(list(specs)))
    # A user's module may read torchrun's variables on import.
    variables = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    with (folder / "log").open("wb") as log:
        command = [sys.executable, "-m", "scaling.sizer", str(folder)]
        subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    if not (folder / "answer.json").exists():
        raise UsageError(clean_text(f"Sizing needs torch 2.6 or later, and it crashed. {log_says(folder / 'log')}"))
    if (answer := load(folder / "answer.json", Sizes)).problem:
        raise UsageError(clean_text(answer.problem))
    return answer.sizes
