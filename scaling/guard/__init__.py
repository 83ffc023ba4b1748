"""Keeps a launch of the user's code away from the user's files and accounts. See docs/guard.md.

It is a copy-on-write overlay inside each Python process, so it needs nothing of the kernel. The package uses only the
standard library. Its own file calls go to `posix`, since it replaces those of `os`.
"""
