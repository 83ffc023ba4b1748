"""Starts `python -m scaling.doctor`."""

from scaling.entry import command, start

main = command("doctor")

if __name__ == "__main__":
    start(main)
