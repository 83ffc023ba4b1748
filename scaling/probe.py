import gc
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.probes.machine import main
from scaling.rank.tether import end_with_standard_input

if __name__ == "__main__":
    startup.install()
    end_with_standard_input()
    gc.disable()
    main(Path(sys.argv[1]))
    gc.freeze()  # or the interpreter would walk over all of torch on its way out
