"""`python -m scaling.probe FOLDER`: the process that looks at a node for the parent. See rank/probes/machine.py."""

import gc
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.probes.machine import main
from scaling.rank.tether import end_with_standard_input

if __name__ == "__main__":
    startup.install()
    end_with_standard_input()
    gc.disable()  # Collecting would slow the import of torch.
    main(Path(sys.argv[1]))
    gc.freeze()  # Otherwise the interpreter would walk over all of torch on its way out.
