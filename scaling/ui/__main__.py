"""Starts `python -m scaling.ui`."""

from scaling.entry import command, start

main = command("ui")

if __name__ == "__main__":
    start(main)
