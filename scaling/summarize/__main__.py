"""Starts `python -m scaling.summarize`."""

from scaling.entry import command, start

main = command("summarize")

if __name__ == "__main__":
    start(main)
