from scaling.cli.commands import run as main
from scaling.console import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
