import sys
from pathlib import Path

from scaling.rank.probes.machine import main

if __name__ == "__main__":
    main(Path(sys.argv[1]))
