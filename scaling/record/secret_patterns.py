"""Finding the keys and passwords in a command line or a config, by the names and the syntax around them.

Scanners such as detect-secrets look for vendors' formats and for quoted strings in source code, so they find next to
nothing in a command line. A setting that is taken for a secret would not tell two curves apart, so each rule is narrow.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scaling.record.quoting import script_command

Keep = Callable[[str], str]  # from a secret to what stands in its place

_SECRET_NAME = re.compile(
    r".*(password|passwd|passphrase|secret|apikey)"
    r"|(.*_)?(pass|pwd?|credentials?|auth(orization)?|token|signature|webhook(_url)?|dbpass|hftoken"
    r"|(api|access|account|secret|private|auth|licen[sc]e|storage|subscription|wandb|comet)_?(key|token)(s|_?id)?)"
)
# Settings have such names too, so a plain word or a number under one is taken for a setting.
_DOUBTFUL_NAME = re.compile(r"(?!(.*_)?(db|database|sql|mysql|pg|redis|smtp|ftp|proxy|user|admin)_).+_pass|.*signature")
_PLAIN = re.compile(r"[a-z]{1,12}|\d+")
_SETTING_NAME = re.compile(
    r"(.*_)?((pad|[ebs]os|unk|mask|sep|cls|per|start|end|stop|blank|class|next|first|last|image|special)_token"
    r"|(first|second|third|last|single|one|two|multi|extra|per|forward|backward|fwd|bwd|low|high|band)_pass)"
)
_NO_SECRET = re.compile(
    r"(?i)\d{0,5}|true|false|none|null|\{[\w:]+\}|\$\{?\w+\}?|(--[a-z][\w.-]*|-[a-z-]+)(=.*)?|[;&|]+|\*\*\*.*"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")
# In each of these, the group is the secret.
_SECRET_FORMS = [
    re.compile(r"://[^/:@\s]*:([^/\s]+)@"),  # a password in a URL
    re.compile(r"://[^/:@\s]+:(?!\d{1,5}/)([^@\s]+)@"),  # one with a slash, which is not a port and a path
    re.compile(r"\b(?:s3[an]?|gs|oss|az)://[^/:@\s]+:([^@\s]+)@"),  # A bucket has no port.
    re.compile(r"://([\w-]{20,})@"),
    re.compile(r"(?i)[?&](?:\w*(?:token|key|secret|signature)|password|sig)=([^&\s]+)"),
    re.compile(r"(?i)authorization[\"']?\s*[:=]\s*[\"']?(?:token|basic|bearer|api-?key)\s+([\w.~+/=:-]+)"),
    re.compile(r"Bearer ([\w.~+/=-]+)"),
    re.compile(r"\blogin \S+ password (\S+)"),  # a line of .netrc
    re.compile(r"hooks\.slack\.com/services/([\w/]+)"),
    re.compile(r"\b((?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_)[\w-]{16,}|A[KS]IA[A-Z0-9]{16})"),
]
# NAME=VALUE or NAME: VALUE within a longer text, as in a connection string, a header or JSON.
# A bare value ends at a space, or at a sign that ends the text or comes before the next name.
_NAMED_VALUE = re.compile(
    r"""(?<![\w./-])(?=(?P<name>[\w.-]+)(?P<quote>["']?) ?(?P<sign>[=:]) ?(?:"(?P<double>[^"]+)"|'(?P<single>[^']+)'"""
    r"""|(?P<bare>[^\s"']+?)(?=[;,&] ?[\w.-]+ ?[=:]|[;,&)}]*(?:[\s"']|$))))"""
)
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|\S+""")
_SCHEMES = ("token", "basic", "bearer", "apikey", "api-key")  # of an Authorization header
_SHELL_OPERATORS = (";", "&&", "||", "|", "&", ">", ">>")


def is_secret(name: str, value: str) -> bool:
    """Return whether the name of a flag, a key or a variable says that its value is secret."""
    if _NO_SECRET.fullmatch(value):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
    if _SECRET_NAME.fullmatch(words):
        is_doubtful = _DOUBTFUL_NAME.fullmatch(words) and _PLAIN.fullmatch(value)
        return not (is_doubtful or _SETTING_NAME.fullmatch(words))
    return words.endswith("key") and bool(_RANDOM.fullmatch(value))


def hidden(value: Any, keep: Keep, name: str = "") -> Any:
    """Return a config's value with each secret replaced by what `keep` gives for it."""
    if isinstance(value, dict):
        return {key: hidden(item, keep, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        is_command = all(isinstance(item, str) for item in value) and not is_secret(name, "value")
        return hidden_words(value, keep) if is_command else [hidden(item, keep, name) for item in value]
    if not isinstance(value, str):
        return value
    if name == "command":
        return _hidden_command(value, keep)
    if is_secret(name, value) and "{secret:" not in value:
        return keep(value)
    pieces, done = [], 0
    for start, end in spans_of_secrets(value):
        pieces += [value[done:start], keep(value[start:end])]
        done = end
    return "".join([*pieces, value[done:]])


def hidden_words(words: Sequence[str], keep: Keep) -> list[str]:
    """Return the words of a command line with each secret replaced."""
    result = []
    for index, word in enumerate(words):
        assignment = re.fullmatch(r"([\w.+-]+)=(.+)", word, re.DOTALL)
        if _follows_its_name(words, index) or _is_given_to_login(words, index):
            result.append(hidden(word, keep, "password"))
        elif _is_user_and_password(words, index):
            user, _, password = word.partition(":")
            result.append(f"{user}:{hidden(password, keep, 'password')}")
        elif assignment:
            result.append(f"{assignment[1]}={hidden(assignment[2], keep, '-' + assignment[1])}")
        else:
            result.append(hidden(word, keep))
    return result


def spans_of_secrets(text: str) -> list[tuple[int, int]]:
    """Return where the secrets inside a text start and end, from left to right."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_candidates(text), key=lambda span: (span[0], -span[1])):
        if "{secret:" not in text[start:end] and (not spans or start >= spans[-1][1]):
            spans.append((start, end))
    return spans


def _candidates(text: str) -> Iterator[tuple[int, int]]:
    for form in _SECRET_FORMS:
        yield from (found.span(1) for found in form.finditer(text))
    for found in _NAMED_VALUE.finditer(text):
        group = next(group for group in ("double", "single", "bare") if found[group])
        value = found[group]
        is_reference = text[: found.start()].endswith("{") and found["name"] == "secret" and found["sign"] == ":"
        may_be_prose = found["sign"] == ":" and not found["quote"] and (_PLAIN.fullmatch(value) or value[0] == "/")
        if is_secret(found["name"], value) and not (is_reference or may_be_prose or value.lower() in _SCHEMES):
            yield found.span(group)
    yield from _values_of_flags(text)


def _values_of_flags(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of the secrets in a row of arguments that was given as one text."""
    found = list(_WORD.finditer(text))
    words = [word[word.lastindex or 0] for word in found]
    if not any(word.startswith("--") for word in words):
        return
    for index, word in enumerate(found):
        if _follows_its_name(words, index):
            yield word.span(word.lastindex or 0)


def _hidden_command(command: str, keep: Keep) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        return " ".join(hidden_words(command.split(" "), keep))
    masked = hidden_words(words, keep)
    return command if masked == words else script_command(masked)


def _follows_its_name(words: Sequence[str], index: int) -> bool:
    """As in `--token X` and `WANDB.API_KEY X`. A plain word such as `token` is more likely a value itself."""
    name = words[index - 1] if index else ""
    if name == "-p":
        return "login" in words[:index] or words[index - 2] == "sshpass"
    is_flag = re.fullmatch(r"-[\w.-]+|password", name)
    is_key = re.fullmatch(r"\w*[._A-Z][\w.]*", name)
    if is_key and name.lower().endswith("token") and _PLAIN.fullmatch(words[index]):
        return False
    return bool(is_flag or is_key) and is_secret(name, words[index])


def _is_user_and_password(words: Sequence[str], index: int) -> bool:
    """As in `-u me:X` and `--user=me:X`."""
    follows_flag = index > 0 and words[index - 1] in ("-u", "--user")
    word = words[index].removeprefix("--user=")
    return (follows_flag or word != words[index]) and bool(re.fullmatch(r"[\w.@-]+:[^/].*", word))


def _is_given_to_login(words: Sequence[str], index: int) -> bool:
    """As in `wandb login --relogin X` and `echo X | wandb login`."""
    if not re.fullmatch(r"\w[\w+/=-]{5,}([;&|<>)].*)?", words[index]):
        return False
    if index and words[index - 1] == "echo" and words[index + 1 : index + 2] == ["|"]:
        return "login" in words[index:]
    for before in reversed(range(1, index)):
        if words[before] in _SHELL_OPERATORS or words[before].endswith(";"):
            break
        if words[before] == "login":
            return not words[before - 1].startswith("-")
    return False
