"""`scaling.probe FOLDER`: the process that looks at a node for the parent. See rank/probes/machine.py."""

import gc
import socket
import sys
from pathlib import Path

from scaling.guard import startup
from scaling.rank.tether import end_with_standard_input, receive_variables

if __name__ == "__main__":
    receive_variables()
    startup.install()
    end_with_standard_input()
    gc.disable()  # Collecting would slow the import of torch.
    # Imported late, so that the modules that they bring in find the guard's file functions in place.
    from scaling.execution.schedulers.registry import compute_node
    from scaling.rank.probes.machine import main

    folder = Path(sys.argv[1])
    node = compute_node()
    if node:
        main(folder, node.name, position=node.index or 0, allotted_gpus=node.allotted_gpus)
    else:
        main(folder, socket.gethostname())
    gc.freeze()  # Otherwise the interpreter would walk over all of torch on its way out.
