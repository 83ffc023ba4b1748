"""Starts `python -m scaling.job`."""

from scaling.entry import command, start

main = command("job")

if __name__ == "__main__":
    start(main)
