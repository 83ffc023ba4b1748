"""Reading a command line for the files that it would change. It knows the usual tools, and nothing inside a script."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

SHELLS = ("sh", "bash", "dash", "zsh")
PREFIXES = ("env", "nohup", "nice", "time", "exec", "command", "xargs", "if", "then", "else", "do", "!", "{")
CHANGE_EACH_OPERAND = ("rm", "rmdir", "unlink", "shred", "mv", "touch", "mkdir", "tee", "truncate")
CHANGE_LAST_OPERAND = ("cp", "ln", "install", "rsync", "scp")
CHANGE_ALL_BUT_FIRST = ("chmod", "chown", "chgrp")
COMPRESSORS = ("gzip", "gunzip", "pigz", "bzip2", "xz")
GIT_CHANGES = ("add", "checkout", "clean", "commit", "merge", "pull", "reset", "restore", "rm", "stash", "switch")
STORAGE_TOOLS = ("aws", "gsutil", "gcloud", "rclone", "s3cmd", "s5cmd", "azcopy")
STORAGE_CHANGES = ("cp", "mv", "rm", "sync", "rsync", "copy", "move", "put", "delete", "purge")
SUBMITTERS = ("sbatch", "qsub", "bsub", "scancel")
REMOTE = re.compile(r"[^/]+:")  # as in host:folder and s3://bucket


def words_of(command: Any) -> list[str]:
    """Return a command in any form that `subprocess` takes as a list of text."""
    given = [command] if isinstance(command, str | bytes | os.PathLike) else command
    return [os.fsdecode(word) for word in given]


def changed_paths(words: Sequence[str], folder: str) -> Iterator[str]:
    """Yield the absolute paths and the remote places that a program would change, if it is started in `folder`."""
    words = _without_prefixes(words)
    if not words:
        return
    program = os.path.basename(words[0])
    arguments = words[1:]
    if program in SHELLS:
        for option, line in itertools.pairwise(arguments):
            if re.fullmatch(r"-\w*c", option):
                yield from _changed_by_line(line, folder)
        return
    for path in _targets(program, arguments):
        yield path if REMOTE.match(path) else os.path.join(folder, path)


def folders_to_make(command: str | Sequence[str]) -> list[str]:
    """Return the folders of a plain `mkdir -p`, given as a line or as words. Return none for any other command."""
    if isinstance(command, str):
        command = command.split() if re.fullmatch(r"[\w ./:,+=@-]+", command) else []
    if list(command[:2]) != ["mkdir", "-p"] or any(word.startswith("-") for word in command[2:]):
        return []
    return list(command[2:])


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def is_isolated_python(words: Sequence[str]) -> bool:
    """Return whether the command starts a Python that would not load the guard."""
    if not words or not is_python(words[0]):
        return False
    options = itertools.takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), words[1:])
    return any(re.fullmatch(r"-[bBdiOqsuv]*[IES]\w*", option) for option in options)


def _changed_by_line(line: str, folder: str) -> Iterator[str]:
    """Go through a shell's line, command by command."""
    lexer = shlex.shlex(line.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        tokens = iter([os.path.expanduser(os.path.expandvars(token)) for token in lexer] + [";"])
    except ValueError:  # an open quote, which the shell will refuse too
        return
    words: list[str] = []
    for token in tokens:
        if token in (">", ">>", ">|", "&>", "&>>", ">&", "<"):
            target = next(tokens, "")
            if words and words[-1] in ("1", "2"):
                words.pop()
            if token != "<" and not re.fullmatch(r"[\d;-]?", target):
                yield os.path.join(folder, target)
        elif token and not token.strip(";&|()"):
            if len(words) == 2 and words[0] == "cd":
                folder = os.path.join(folder, words[1])
            yield from changed_paths(words, folder)
            words = []
        else:
            words.append(token)


def _without_prefixes(words: Sequence[str]) -> Sequence[str]:
    while words and (os.path.basename(words[0]) in PREFIXES or re.match(r"\w+=|-", words[0])):
        words = words[1:]
    return words


def _targets(program: str, arguments: Sequence[str]) -> Sequence[str]:
    """Return the arguments that name what a program changes."""
    operands = [word for word in arguments if not word.startswith("-")]
    letters = "".join(word for word in arguments if re.fullmatch(r"-[a-zA-Z]+\S*", word))
    if "--help" in arguments or "--version" in arguments:
        return []
    if program == "tee":
        return operands
    if program in CHANGE_EACH_OPERAND:
        return operands or ["."]  # Under xargs, they come from standard input.
    if program in CHANGE_LAST_OPERAND:
        return _after(arguments, "-t") or operands[-1:]
    in_place = "i" in letters or any(word.startswith("--in-place") for word in arguments)
    if program in CHANGE_ALL_BUT_FIRST or (program == "sed" and in_place):
        return operands[1:]
    if program in COMPRESSORS and "c" not in letters:
        return operands
    if program in ("tar", "zip", "unzip"):
        return _archive_targets(program, arguments, operands)
    if program == "dd":
        return [word.removeprefix("of=") for word in arguments if word.startswith("of=")]
    if program == "find" and {"-delete", "rm", "mv"}.intersection(arguments):
        return operands[:1]
    if program == "git":
        return _git_targets(operands)
    if program in STORAGE_TOOLS and set(operands).intersection(STORAGE_CHANGES):
        return operands[-1:]
    if program in SUBMITTERS:
        return ["cluster: the queue of jobs"]
    return []


def _archive_targets(program: str, arguments: Sequence[str], operands: Sequence[str]) -> Sequence[str]:
    if program == "zip":
        return operands[:1]
    if program == "unzip":
        only_reads = {"-l", "-p", "-t"}.intersection(arguments)
        return [] if only_reads else _after(arguments, "-d") or ["."]
    # tar takes its letters in any option, and in a first word without a hyphen.
    letters = "".join(
        word for index, word in enumerate(arguments) if re.fullmatch(r"-\w+" if index else r"-?\w+", word)
    )
    if "x" in letters or {"--extract", "--get"}.intersection(arguments):
        return [] if "O" in letters else _after(arguments, "-C|--directory") or ["."]
    if set(letters).intersection("cru") or "--create" in arguments:
        return [word for word in _after(arguments, r"-?[a-zA-Z]*f|--file")[:1] if word != "-"]
    return []


def _git_targets(operands: Sequence[str]) -> Sequence[str]:
    if "push" in operands[:2]:
        return ["git: the remote repository"]
    if list(operands[:2]) in (["stash", "list"], ["stash", "show"]):
        return []
    return ["."] if set(operands[:2]).intersection(GIT_CHANGES) else []


def _after(arguments: Sequence[str], option: str) -> list[str]:
    """Return the values of an option, which is a regular expression."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [value for word, value in itertools.pairwise(words) if re.fullmatch(option, word)]
