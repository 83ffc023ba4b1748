"""Starts `python -m scaling.converge`."""

from scaling.entry import command, start

main = command("converge")

if __name__ == "__main__":
    start(main)
