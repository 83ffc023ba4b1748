"""`python -m scaling.sizer FOLDER`: the process that sizes a model for `scaling.fit`. See rank/sizing.py."""

import gc
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.tether import end_with_standard_input, receive_variables

if __name__ == "__main__":
    receive_variables()
    startup.install()
    end_with_standard_input()
    gc.disable()  # Collecting would slow the import of torch.
    from scaling.rank.sizing import main

    gc.freeze()  # Later collections then skip all that was imported.
    gc.enable()
    main(Path(sys.argv[1]))
