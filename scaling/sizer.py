import gc
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.tether import end_with_standard_input

if __name__ == "__main__":
    startup.install()
    end_with_standard_input()
    gc.disable()
    from scaling.rank.sizing import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
