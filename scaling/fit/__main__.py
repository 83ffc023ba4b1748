"""Starts `python -m scaling.fit`."""

from scaling.entry import command, start

main = command("fit")

if __name__ == "__main__":
    start(main)
