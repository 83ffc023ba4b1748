"""`python -m scaling.node RUN_DIR` runs one node's ranks of a launch. It needs only torch and the standard library."""

import sys

from scaling.errors import UsageError, explaining_os_errors
from scaling.execution.node import main

if __name__ == "__main__":
    try:
        with explaining_os_errors():
            sys.exit(main(sys.argv[1:]))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)  # 128 + SIGINT
