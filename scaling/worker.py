import gc
import sys
from pathlib import Path

from scaling.guard import startup

if __name__ == "__main__":
    startup.install()  # `sitecustomize` has done so, unless this Python ignores PYTHONPATH
    gc.disable()  # collections find no garbage in torch's import, and take a quarter of its time
    from scaling.rank.worker import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
