"""Starts `python -m scaling.run`."""

from scaling.entry import command, start

main = command("run")

if __name__ == "__main__":
    start(main)
