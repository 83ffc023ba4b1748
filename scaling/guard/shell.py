"""Reading a command line for the files that it would change. It knows the usual tools, and nothing inside a script."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

SHELLS = ("sh", "bash", "dash", "zsh")
# Words that may come before the program that does the work.
COMMAND_PREFIXES = (
    *("env", "nohup", "nice", "ionice", "time", "timeout", "stdbuf", "setsid", "taskset", "sudo", "srun", "xargs"),
    *("exec", "command", "if", "then", "else", "do", "!", "{"),
)
OPTIONS_WITH_A_NAME = {"sudo": ("-u", "-g"), "srun": ("-p", "-A", "-J", "-w")}  # Their value is no program.
CLEARING_OPTIONS = ("-i", "-", "--ignore-environment")  # of `env`
CHANGE_EACH_OPERAND = ("rm", "rmdir", "unlink", "shred", "mv", "touch", "mkdir", "tee", "truncate")
CHANGE_LAST_OPERAND = ("cp", "ln", "install", "rsync", "scp")
CHANGE_ALL_BUT_FIRST = ("chmod", "chown", "chgrp")
COMPRESSORS = ("gzip", "gunzip", "pigz", "bzip2", "xz")
GIT_CHANGES = ("add", "checkout", "clean", "commit", "merge", "pull", "reset", "restore", "rm", "stash", "switch")
STORAGE_TOOLS = ("aws", "gsutil", "gcloud", "rclone", "s3cmd", "s5cmd", "azcopy")
STORAGE_CHANGES = ("cp", "mv", "rm", "sync", "rsync", "copy", "move", "put", "delete", "purge")
SUBMITTERS = ("sbatch", "qsub", "bsub", "scancel")
REDIRECTIONS = (">", ">>", ">|", "&>", "&>>", ">&", "<")
SEPARATOR_CHARACTERS = ";&|()"  # A token of only these, such as `&&`, ends a command.

REMOTE_PATH = re.compile(r"[^/]+:")  # the start of `host:folder` and `s3://bucket`
SHELL_COMMAND_OPTION = re.compile(r"-\w*c")  # `-c` and `-lc`, after which a shell takes its command line
PLAIN_LINE = re.compile(r"[\w ./:,+=@-]+")  # with nothing for a shell to interpret, as in `mkdir -p out/run-1`
PYTHON_NAME = re.compile(r"python[\d.]*")  # `python` and `python3.12`
ISOLATING_OPTION = re.compile(r"-[bBdiOqsuv]*[IES]\w*")  # Python's `-I`, `-E` or `-S`, also as in `-uI`
NOT_A_FILE = re.compile(r"[\d;-]?")  # after a redirection: the `1` of `>&1`, the `-` of `>&-`, or the command's end
ASSIGNMENT_OR_OPTION = re.compile(r"\w+=|-")  # the start of `LANG=C` and `-n`
PREFIX_VALUE = re.compile(r"\d[^/]*|[A-Z_]+|\{\}|\$\w+")  # the `10s`, `KILL`, `{}` or `$LIMIT` that a prefix is given
# The start of an assignment that keeps the old value, as `PYTHONPATH=$(pwd):$PYTHONPATH` does.
EXTENDS_PYTHONPATH = re.compile(r"\bPYTHONPATH=(?=(?:\$\([^()]*\)|`[^`]*`|[^\s;&|`])*?\$\{?PYTHONPATH\b)")
SHORT_OPTIONS = re.compile(r"-[a-zA-Z]+\S*")  # `-rf` and `-i.bak`
TAR_OPTIONS = re.compile(r"-\w+")  # `-xzf`
TAR_FIRST_OPTIONS = re.compile(r"-?\w+")  # `-xzf` and `xzf`: tar's first argument needs no hyphen
TAR_FILE_OPTION = r"-?[a-zA-Z]*f|--file"  # `-czf`, `cf` and `--file`, which the archive's name follows


def words_of(command: Any) -> list[str]:
    """Return a `subprocess` command as a list of strings. A single string or path is not split."""
    if isinstance(command, str | bytes | os.PathLike):
        return [os.fsdecode(command)]
    return [os.fsdecode(word) for word in command]


def changed_paths(words: Sequence[str], folder: str) -> Iterator[str]:
    """Yield the absolute paths and the remote places that a program would change, if it is started in `folder`."""
    words = _without_prefixes(words)
    if not words:
        return
    for line in _shell_lines(words):  # as in `sh -c LINE`
        yield from _paths_changed_by_line(line, folder)
    for path in _targets(os.path.basename(words[0]), words[1:]):
        if REMOTE_PATH.match(path):
            yield path
        else:
            yield os.path.join(folder, path)


def folders_to_make(command: str | Sequence[str]) -> list[str]:
    """Return the folders of a plain `mkdir -p`, given as a line or as words, or an empty list for any other command."""
    if isinstance(command, str):
        if not PLAIN_LINE.fullmatch(command):
            return []
        command = command.split()
    if list(command[:2]) != ["mkdir", "-p"]:
        return []
    operands = list(command[2:])
    if any(word.startswith("-") for word in operands):  # With further options, it is not plain.
        return []
    return operands


def is_python(program: str) -> bool:
    """Return whether a program's path names a Python, such as `python` or `/usr/bin/python3.12`."""
    return bool(PYTHON_NAME.fullmatch(os.path.basename(program)))


def starts_unguarded_python(words: Sequence[str], hook: str) -> bool:
    """Return whether the command, or a line that it gives a shell, may start a Python that would not load the guard.

    The guard is loaded from the folder `hook` on PYTHONPATH. So that is one with -I, -E or -S, or one whose PYTHONPATH
    was replaced.
    """
    command = _without_prefixes(words)
    prefixes = words[: len(words) - len(command)]  # what comes before the program, such as `env LANG=C`
    if _drops_guard_from_path(prefixes, hook):
        return True
    if not command:
        return False
    if command[0] == "unset":  # This and `export` affect any Python that the shell starts later.
        return "PYTHONPATH" in command
    if command[0] == "export":
        return _drops_guard_from_path(command, hook)
    if is_python(command[0]) and _has_isolating_option(command[1:]):
        return True
    for line in _shell_lines(command):
        line = EXTENDS_PYTHONPATH.sub("HARMLESS=", line)
        if any(starts_unguarded_python(inner_command, hook) for inner_command in _commands_in(line)):
            return True
    return False


def _commands_in(line: str) -> list[list[str]]:
    """Return the words of each command in a shell's line, so that `cd a && ls` gives [["cd", "a"], ["ls"]]."""
    groups = itertools.groupby(_tokens_of(line), _is_separator)
    return [list(tokens) for is_separator, tokens in groups if not is_separator]


def _drops_guard_from_path(words: Sequence[str], hook: str) -> bool:
    """Return whether these assignments or options unset PYTHONPATH, or give it a value without the guard's folder."""
    for before, word in itertools.pairwise(["", *words]):
        clears_environment = os.path.basename(before) == "env" and word in CLEARING_OPTIONS
        unsets_it = word == "--unset=PYTHONPATH" or (before, word) == ("-u", "PYTHONPATH")
        replaces_it = word.startswith("PYTHONPATH=") and hook not in word
        if clears_environment or unsets_it or replaces_it:
            return True
    return False


def _has_isolating_option(arguments: Sequence[str]) -> bool:
    """Return whether a `python` command's arguments have -I, -E or -S, with which it would not load the guard."""
    for word in arguments:
        if not word.startswith("-") or word in ("-c", "-m"):  # Python's own options end here.
            break
        if ISOLATING_OPTION.fullmatch(word):
            return True
    return False


def _shell_lines(words: Sequence[str]) -> list[str]:
    """Return the command line in `sh -c LINE` as a list of one, and an empty list for any other program."""
    if os.path.basename(words[0]) not in SHELLS:
        return []
    return [line for option, line in itertools.pairwise(words[1:]) if SHELL_COMMAND_OPTION.fullmatch(option)]


def _is_separator(token: str) -> bool:
    """Return whether a shell's token ends a command, as `;` and `&&` do."""
    return token != "" and all(character in SEPARATOR_CHARACTERS for character in token)


def _paths_changed_by_line(line: str, folder: str) -> Iterator[str]:
    """Yield the paths that a shell's command line would change, if it is started in `folder`.

    These are the files that output is redirected to, and those that each command changes. A `cd` is followed.
    """
    tokens = iter([*_tokens_of(line), ";"])  # The added `;` ends the last command.
    words: list[str] = []  # of the command that is being read
    for token in tokens:
        if token in REDIRECTIONS:
            target = next(tokens, "")
            if words and words[-1] in ("1", "2"):  # The number in `2> file` is not an argument.
                words.pop()
            is_output = token != "<"
            if is_output and not NOT_A_FILE.fullmatch(target):  # In `>&1`, the target is no file.
                yield os.path.join(folder, target)
        elif _is_separator(token):
            if len(words) == 2 and words[0] == "cd":
                folder = os.path.join(folder, words[1])
            yield from changed_paths(words, folder)
            words = []
        else:
            words.append(token)


def _tokens_of(line: str) -> list[str]:
    """Split a shell's command line into words and operators, with variables and `~` expanded."""
    lexer = shlex.shlex(line.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return [os.path.expanduser(os.path.expandvars(token)) for token in lexer]
    except ValueError:  # an open quote, which the shell will refuse too
        return []


def _without_prefixes(words: Sequence[str]) -> Sequence[str]:
    """Return a command from its program on, without what comes before that, such as `env LANG=C nohup`."""
    prefix = ""  # the last such program so far
    for index, word in enumerate(words):
        if os.path.basename(word) in COMMAND_PREFIXES:
            prefix = os.path.basename(word)
            continue
        follows_its_option = words[index - 1] in OPTIONS_WITH_A_NAME.get(prefix, ())
        is_value_for_prefix = prefix and (follows_its_option or PREFIX_VALUE.fullmatch(word))
        if not (is_value_for_prefix or ASSIGNMENT_OR_OPTION.match(word)):
            return words[index:]
    return []


def _targets(program: str, arguments: Sequence[str]) -> Sequence[str]:
    """Return the files, folders and remote places that a program would change, as its arguments name them.

    The list is empty for a program that is not one of the usual tools.
    """
    operands = [word for word in arguments if not word.startswith("-")]
    option_letters = "".join(word for word in arguments if SHORT_OPTIONS.fullmatch(word))
    if "--help" in arguments or "--version" in arguments:
        return []
    if program == "tee":  # Without operands, it changes nothing.
        return operands
    if program in CHANGE_EACH_OPERAND:
        return operands or ["."]  # Under xargs they come from standard input, so assume the working folder.
    if program in CHANGE_LAST_OPERAND:
        target_folders = _values_of_option(arguments, "-t")
        return target_folders or operands[-1:]
    in_place = "i" in option_letters or any(word.startswith("--in-place") for word in arguments)
    if program in CHANGE_ALL_BUT_FIRST or (program == "sed" and in_place):
        return operands[1:]  # The first is a mode, an owner or sed's script.
    if program in COMPRESSORS and "c" not in option_letters:  # With -c, they write to standard output.
        return operands
    if program == "tar":
        return _tar_targets(arguments)
    if program == "zip":
        return operands[:1]  # the archive
    if program == "unzip":
        return _unzip_targets(arguments)
    if program == "dd":
        return [word.removeprefix("of=") for word in arguments if word.startswith("of=")]
    if program == "find" and {"-delete", "rm", "mv"}.intersection(arguments):
        return operands[:1]  # the folder that it searches
    if program == "git":
        return _git_targets(operands)
    if program in STORAGE_TOOLS and set(operands).intersection(STORAGE_CHANGES):
        return operands[-1:]  # the destination, as in `aws s3 cp FILE s3://bucket`
    if program in SUBMITTERS:
        # This is no path, but the caller treats any `NAME:...` as a remote place, and shows it in its message.
        return ["cluster: the queue of jobs"]
    return []


def _unzip_targets(arguments: Sequence[str]) -> Sequence[str]:
    """Return the folder that `unzip` would extract into, or an empty list if it only lists, prints or tests."""
    if {"-l", "-p", "-t"}.intersection(arguments):
        return []
    return _values_of_option(arguments, "-d") or ["."]


def _tar_targets(arguments: Sequence[str]) -> Sequence[str]:
    """Return what `tar` would change: the folder that it extracts into, or the archive that it writes."""
    letters = ""  # of all short options
    for index, word in enumerate(arguments):
        pattern = TAR_FIRST_OPTIONS if index == 0 else TAR_OPTIONS  # The first needs no hyphen: `tar xzf`.
        if pattern.fullmatch(word):
            letters += word

    if "x" in letters or {"--extract", "--get"}.intersection(arguments):
        if "O" in letters:  # It extracts to standard output.
            return []
        return _values_of_option(arguments, "-C|--directory") or ["."]
    if set(letters).intersection("cru") or "--create" in arguments:  # create, append or update
        archives = _values_of_option(arguments, TAR_FILE_OPTION)
        if archives and archives[0] != "-":  # A hyphen is standard output.
            return archives[:1]
    return []


def _git_targets(operands: Sequence[str]) -> Sequence[str]:
    """Return what `git` would change: the remote repository, the working folder or nothing."""
    first_words = list(operands[:2])  # The subcommand comes second in `git -C folder commit`.
    if "push" in first_words:
        # This is no path, but the caller treats any `NAME:...` as a remote place, and shows it in its message.
        return ["git: the remote repository"]
    if first_words in (["stash", "list"], ["stash", "show"]):
        return []
    if set(first_words).intersection(GIT_CHANGES):
        return ["."]
    return []


def _values_of_option(arguments: Sequence[str], option_pattern: str) -> list[str]:
    """Return the value of each option that matches a regular expression, given as `-o VALUE` or `--option=VALUE`."""
    words = []
    for argument in arguments:
        if argument.startswith("--"):
            words.extend(argument.split("=", 1))
        else:
            words.append(argument)
    return [value for option, value in itertools.pairwise(words) if re.fullmatch(option_pattern, option)]
