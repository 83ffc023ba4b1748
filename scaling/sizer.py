import gc
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.disable()
    from scaling.rank.sizing import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
