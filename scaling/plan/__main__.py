"""Starts `python -m scaling.plan`."""

from scaling.entry import command, start

main = command("plan")

if __name__ == "__main__":
    start(main)
