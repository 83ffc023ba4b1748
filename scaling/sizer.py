"""`scaling.sizer FOLDER`: the process that sizes a model for `scaling.fit`. See rank/sizing/."""

import gc
import os
import subprocess
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.tether import end_with_standard_input, receive_variables
from scaling.record.serial import load
from scaling.record.sizes import SizingRequest

# A script may have a module `scaling` of its own. So it gets a Python in which ours is only the hook's copy.
SIZE_A_SCRIPT = """
import gc
from _scaling.guard import startup
startup.install()
gc.disable()
from _scaling.rank.sizing.script import main
gc.freeze()
gc.enable()
main()
"""

if __name__ == "__main__":
    receive_variables()
    os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    startup.install()
    end_with_standard_input()
    folder = Path(sys.argv[1])
    if load(folder / "request.json", SizingRequest).specs[0].model.kind.runs_as_command:
        os.environ.update(PYTORCH_JIT="0", TORCHDYNAMO_DISABLE="1")  # Neither compiler knows our stand-ins.
        os.environ["USE_HUB_KERNELS"] = "NO"  # Transformers would download kernels that need a real GPU.
        sys.exit(subprocess.call([sys.executable, "-u", "-c", SIZE_A_SCRIPT, str(folder)]))
    gc.disable()  # Collecting would slow the import of torch.
    from scaling.rank.sizing.factory import main

    gc.freeze()  # Later collections then skip all that was imported.
    gc.enable()
    main(folder)
