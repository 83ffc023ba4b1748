"""Starts `python -m scaling.tune`."""

from scaling.entry import command, start

main = command("tune")

if __name__ == "__main__":
    start(main)
