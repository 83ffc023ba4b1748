"""The entry point of a rank that trains a factory's model. Its argument is the run's folder."""

import gc
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # Collections find no garbage while torch is imported, and take a quarter of that time.
    from scaling.rank.worker import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
