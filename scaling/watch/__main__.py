"""Starts `python -m scaling.watch`."""

from scaling.entry import command, start

main = command("watch")

if __name__ == "__main__":
    start(main)
