import gc
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # collections find no garbage in torch's import, and take a quarter of its time
    from scaling.rank.worker import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
