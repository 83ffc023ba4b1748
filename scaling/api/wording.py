"""Rewording a command's message for a caller of `scaling.api`: `--gpus-per-node 8` becomes `gpus_per_node=8`."""

import json
import re
import shlex
from collections.abc import Collection, Mapping

KEYWORD_BY_FLAG = {"--try": "also"}  # `try` is reserved in Python. Any other keyword has its flag's name.

# A message may quote the user, or give a command for the shell. The flags in such text are left as they are.
_VERBATIM = r"""
    (?<!\w)'[^'\n]*'(?!\w) | (?<!\w)"[^"\n]*"(?!\w)  # in quotes, which an apostrophe does not open
    | python\ -m\ scaling\..*?(?=\.\s|$)             # a command, to the end of its sentence
    | (?:Choose\ from|Did\ you\ mean).*              # names from the user's study or table
"""
_FLAG_OR_VERBATIM = re.compile(rf"(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*)(?![\w-]) | {_VERBATIM}", re.X | re.M)

# What tells a flag's value from the next word of the sentence. A sentence's punctuation is no part of a value.
_END = r"(?=[.,:;)]?(?:\s|$))"
_SHELL_WORD = r"""(?:'[^']*'|"[^"\\]*"|[^\s'"\\])+?"""
_NUMBER_OR_PLACEHOLDER = r"N,N,\.\.\.|\d\S*?|DIR|N(?:,N)*"
_VALUE_PATTERNS = {
    "scaling": "weak|strong",
    "time_unit": "ms|s|min|h",
    "decimal": "point|comma",
    "allow": "(?:batch|numerics|,)+",
    "sheet": rf"{_SHELL_WORD}(?=\.?$)",
    "column": rf"(?=\S*=|'[^']*=){_SHELL_WORD}",
    "also": rf"(?=\S*=){_SHELL_WORD}",
}


def with_keywords(message: str, keywords: Collection[str], arguments: Mapping[str, object]) -> str:
    """Return a message with its flags reworded as Python arguments: `--gpus-per-node 8` becomes `gpus_per_node=8`.

    `keywords` are the keywords of the API function that was called, and `arguments` are what the caller passed to it.
    A flag is left as it is if it matches no keyword, or if it appears in the text of an argument. Such a flag belongs
    to another program, such as the user's script.
    """
    arguments_text = repr(list(arguments.values()))
    callers_flags = set(re.findall(r"--[\w-]+", arguments_text))
    reworded = ""
    position = 0
    while match := _FLAG_OR_VERBATIM.search(message, position):
        text_before = message[position : match.start()]
        position = match.end()
        flag = match["flag"] or ""  # Empty if the match is text to keep as it is, such as a quotation.
        keyword = KEYWORD_BY_FLAG.get(flag, flag.removeprefix("--").replace("-", "_"))
        is_our_flag = keyword in keywords and flag not in callers_flags
        if flag == "--help" and text_before.endswith("See "):
            # A function has no --help, so name the command whose help lists the keys of the overrides.
            reworded += f"{text_before}python -m scaling.run --help"
        elif is_our_flag:
            argument, value_length = _as_argument(keyword, message[position:], arguments.get(keyword))
            # Flags in a row are separated by a space, and Python's arguments by a comma.
            follows_argument = text_before == " " and reworded != ""
            if follows_argument:
                text_before = ", "
            reworded += text_before + argument
            position += value_length
        else:
            reworded += text_before + match[0]
    return reworded + message[position:]


def _as_argument(keyword: str, after_flag: str, given: object) -> tuple[str, int]:
    """Return a flag and its value as a Python argument, and how many characters of `after_flag` the value took.

    `after_flag` is the text of a message after the flag. For the keyword `time_unit` and the text ' ms to fix it',
    return `time_unit="ms"` and 3. If no value follows the flag, return just the keyword's name and 0. `given` is the
    value that the caller passed for the keyword.
    """
    if keyword == "column":
        return _as_column_argument(after_flag)
    repeats_given_value = isinstance(given, str) and re.match(f" {re.escape(given)}{_END}", after_flag)
    if repeats_given_value:
        return f"{keyword}={_quoted(given)}", len(f" {given}")
    pattern = _VALUE_PATTERNS.get(keyword, _NUMBER_OR_PLACEHOLDER)
    if match := re.match(f" ({pattern}){_END}", after_flag):
        return f"{keyword}={_as_literal(keyword, match[1])}", match.end()
    if after_flag.startswith(":"):  # The flag heads the message, as in "--out: ...".
        return keyword, 0
    return f"`{keyword}`", 0  # Marked, since a keyword such as `out` would read as a word of the sentence.


def _as_column_argument(after_flag: str) -> tuple[str, int]:
    """Return consecutive --column flags as one Python argument, and how many characters of `after_flag` they took.

    `after_flag` is the text of a message after the first --column. So ' a=gpus --column b=ignore' gives `column={"a":
    "gpus", "b": "ignore"}`. If no NAME=ROLE follows, return just the keyword's name and 0.
    """
    value_pattern = rf"[ =]({_VALUE_PATTERNS['column']}){_END}"
    roles = {}
    length = 0
    match = re.match(value_pattern, after_flag)
    while match:
        unquoted = shlex.split(match[1])[0]
        name, _, role = unquoted.rpartition("=")
        roles[name] = role
        length += match.end()
        match = re.match(f" --column{value_pattern}", after_flag[length:])
    if not roles:
        return "`column`", 0
    return f"column={_quoted(roles)}", length


def _as_literal(keyword: str, shell_word: str) -> str:
    """Return a flag's value as it is written in Python. A number, or a placeholder for one, gets no quotes."""
    if keyword == "counts":  # "1,2,4" becomes a list.
        return f"[{shell_word.replace(',', ', ')}]"
    is_number = re.fullmatch(r"\d+(\.\d+)?|N", shell_word)
    if is_number and keyword != "sheet":  # A sheet's name is text, even if it is "2024".
        return shell_word
    unquoted = shlex.split(shell_word)[0]
    if keyword == "also":  # Its flag may be repeated, so the keyword takes a list.
        return _quoted([unquoted])
    return _quoted(unquoted)


def _quoted(value: object) -> str:
    """Return text, or a list or dict of it, as a Python literal with double quotes."""
    return json.dumps(value, ensure_ascii=False)
