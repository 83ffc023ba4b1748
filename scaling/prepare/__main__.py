"""Starts `python -m scaling.prepare`."""

from scaling.entry import command, start

main = command("prepare")

if __name__ == "__main__":
    start(main)
