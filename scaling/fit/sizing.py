"""Starting the sizing process, and reading its answer."""

import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.helper import run_helper
from scaling.record.secrets import clean_text, environment
from scaling.record.serial import load, save
from scaling.record.sizes import Size, Sizes, SizingRequest
from scaling.record.spec import Spec
from scaling.record.store import quote_log


def sizes_of(specs: Sequence[Spec], folder: Path) -> list[Size]:
    """Return the size of each spec. `folder` is a helper's, and holds their subsets."""
    save(folder / "request.json", SizingRequest(list(specs)))
    command = [sys.executable, "-m", "scaling.sizer", str(folder)]
    variables = environment() | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    timeout_s = max(spec.timing.startup_timeout_s for spec in specs)
    try:
        run_helper(command, folder, variables, [spec.model for spec in specs], specs[0].training.guard, timeout_s)
    except TimeoutError as error:
        raise UsageError(
            f"Sizing took over {timeout_s:g} s. Check that the factory returns and gives batches, size fewer "
            "combinations, or raise startup_timeout_s."
        ) from error
    if not (folder / "answer.json").exists():
        raise UsageError(clean_text(f"Sizing needs torch 2.6 or later, and it crashed. {quote_log(folder / 'log')}"))
    if (answer := load(folder / "answer.json", Sizes)).problem:
        raise UsageError(clean_text(answer.problem))
    return answer.sizes
