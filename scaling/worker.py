"""The entry point of a rank: torchrun starts `python -m scaling.worker RUN_DIR` once for each."""

import gc
import sys
from pathlib import Path

from scaling.guard import startup

if __name__ == "__main__":
    startup.install()  # `sitecustomize` has done so already, unless this Python ignores PYTHONPATH.
    gc.disable()  # Collections find no garbage while torch is imported, and take a quarter of that time.
    from scaling.rank.worker import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
