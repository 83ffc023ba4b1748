import sys

from scaling.errors import UsageError
from scaling.execution.node import main

if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
