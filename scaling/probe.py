import gc
import sys
from pathlib import Path

from scaling.rank.probes.machine import main

if __name__ == "__main__":
    gc.disable()
    main(Path(sys.argv[1]))
    gc.freeze()  # or the interpreter would walk over all of torch on its way out
