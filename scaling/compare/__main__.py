"""Starts `python -m scaling.compare`."""

from scaling.entry import command, start

main = command("compare")

if __name__ == "__main__":
    start(main)
