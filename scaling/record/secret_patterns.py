"""Finding the keys and passwords in a command line or a config, by the names and the syntax around them.

Scanners such as detect-secrets look for vendors' formats and for quoted strings in source code, so they find next to
nothing in a command line. A setting that is taken for a secret would not tell two curves apart, so each rule is narrow.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scaling.record.quoting import script_command

SecretReplacer = Callable[[str], str]  # from a secret to what stands in its place

# The three patterns for names are matched against a name in snake case.
# Names that secrets have: `db_password`, `hf_token`, `aws_access_key_id`.
_SECRET_NAME = re.compile(
    r".*(password|passwd|passphrase|secret|apikey)"
    r"|(.*_)?(pass|pwd?|credentials?|auth(orization)?|token|signature|webhook(_url)?|dbpass|hftoken"
    r"|(api|access|account|secret|private|auth|licen[sc]e|storage|subscription|wandb|comet)_?(key|token)(s|_?id)?)"
)
# Names that settings have too: `render_pass` and `signature`, but not `db_pass`. A plain value under one is a setting.
_AMBIGUOUS_NAME = re.compile(
    r"(?!(.*_)?(db|database|sql|mysql|pg|redis|smtp|ftp|proxy|user|admin)_).+_pass|.*signature"
)
_PLAIN_VALUE = re.compile(r"[a-z]{1,12}|\d+")  # a short word or a number: `fast`, `42`
# Names that only look like those of secrets: `pad_token`, `forward_pass`.
_SETTING_NAME = re.compile(
    r"(.*_)?((pad|[ebs]os|unk|mask|sep|cls|per|start|end|stop|blank|class|next|first|last|image|special)_token"
    r"|(first|second|third|last|single|one|two|multi|extra|per|forward|backward|fwd|bwd|low|high|band)_pass)"
)
# Values that are no secret under any name: `8080`, `true`, `{run_dir}`, `$TOKEN`, `--next-flag`, `&&`, `***`.
_NEVER_SECRET = re.compile(
    r"(?i)\d{0,5}|true|false|none|null|\{[\w:]+\}|\$\{?\w+\}?|(--[a-z][\w.-]*|-[a-z-]+)(=.*)?|[;&|]+|\*\*\*.*"
)
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")  # long, with letters and digits: `a1b2c3d4e5f6a7b8`
# Text that holds a secret, whatever its name. In each pattern the group is the secret, shown as X in the example.
_SECRET_FORMS = [
    re.compile(r"://[^/:@\s]*:([^/\s]+)@"),  # a password in a URL: `https://me:X@host`
    re.compile(r"://[^/:@\s]+:(?!\d{1,5}/)([^@\s]+)@"),  # the same with a slash in X, unless that is a port and a path
    re.compile(r"\b(?:s3[an]?|gs|oss|az)://[^/:@\s]+:([^@\s]+)@"),  # `s3://id:X@bucket`. A bucket has no port.
    re.compile(r"://([\w-]{20,})@"),  # a token as the user: `https://X@host`
    re.compile(r"(?i)[?&](?:\w*(?:token|key|secret|signature)|password|sig)=([^&\s]+)"),  # `?api_key=X`
    # `Authorization: Basic X`
    re.compile(r"(?i)authorization[\"']?\s*[:=]\s*[\"']?(?:token|basic|bearer|api-?key)\s+([\w.~+/=:-]+)"),
    re.compile(r"Bearer ([\w.~+/=-]+)"),  # `Bearer X`
    re.compile(r"\blogin \S+ password (\S+)"),  # a line of .netrc: `login me password X`
    re.compile(r"hooks\.slack\.com/services/([\w/]+)"),  # `hooks.slack.com/services/X`
    # Keys that start with their vendor's prefix: `hf_...`, `ghp_...`, `AKIA...`
    re.compile(r"\b((?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_)[\w-]{16,}|A[KS]IA[A-Z0-9]{16})"),
]
# NAME=VALUE or NAME: VALUE within a longer text, as in a connection string, a header or JSON.
# All of it is a lookahead, so that a pair inside another pair's value is found too.
_NAMED_VALUE = re.compile(
    r"""
    (?<![\w./-])                # not in the middle of a name or a path
    (?=
        (?P<name>[\w.-]+)
        (?P<quote>["']?)        # which closes a quoted name, as in JSON
        [ ]?(?P<sign>[=:])[ ]?
        (?:
            "(?P<double>[^"]+)"
          | '(?P<single>[^']+)'
          | (?P<bare>[^\s"']+?)
            (?=
                [;,&][ ]?[\w.-]+[ ]?[=:]    # A bare value ends before the next pair,
              | [;,&)}]*(?:[\s"']|$)        # or before the signs that lead up to a space, a quote or the end.
            )
        )
    )
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|\S+""")  # `word` or `'two words'`. A group has what is inside the quotes.
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|\W+")  # the middle of `apiKey`, and the hyphen of `api-key`
_ASSIGNMENT = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)  # `--token=X`, `wandb.key=X`
_FLAG = re.compile(r"-[\w.-]+|password")  # `--token`, and the bare word `password`
_CONFIG_KEY = re.compile(r"\w*[._A-Z][\w.]*")  # more than a plain word: `api_key`, `WANDB.KEY`
_USER_AND_PASSWORD = re.compile(r"[\w.@-]+:[^/].*")  # `me:X`, but not `https://host`
_LOGIN_KEY = re.compile(r"\w[\w+/=-]{5,}([;&|<>)].*)?")  # six or more characters, as in `a1b2c3` and `a1b2c3;ls`
_AUTHORIZATION_SCHEMES = ("token", "basic", "bearer", "apikey", "api-key")  # of an Authorization header
_SHELL_OPERATORS = (";", "&&", "||", "|", "&", ">", ">>")


def is_secret(name: str, value: str) -> bool:
    """Return whether the name of a flag, a key or a variable says that its value is secret."""
    if _NEVER_SECRET.fullmatch(value):  # `true`, `8080`, `$TOKEN`
        return False
    snake_name = _WORD_BREAK.sub("_", name).lower()
    if not _SECRET_NAME.fullmatch(snake_name):
        # Any other `..._key` may be a setting, such as `sort_key`, so its value decides.
        return snake_name.endswith("key") and bool(_RANDOM_LOOKING.fullmatch(value))
    if _AMBIGUOUS_NAME.fullmatch(snake_name) and _PLAIN_VALUE.fullmatch(value):  # `render_pass=fast`
        return False
    is_known_setting = _SETTING_NAME.fullmatch(snake_name)  # `pad_token`, `forward_pass`
    return not is_known_setting


def hide_secrets(value: Any, replace: SecretReplacer, name: str = "") -> Any:
    """Return a config's value with each key or password in it, at any depth, replaced by `replace(secret)`.

    `name` is the key under which the value stands, which may mark all of the value as secret.
    """
    if isinstance(value, dict):
        return {key: hide_secrets(item, replace, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        has_secret_name = is_secret(name, "value")  # Any plain word serves to ask about the name alone.
        if all(isinstance(item, str) for item in value) and not has_secret_name:  # It may be a command line.
            return hide_secrets_in_words(value, replace)
        return [hide_secrets(item, replace, name) for item in value]
    if not isinstance(value, str):
        return value
    if name == "command":
        return _replace_in_command(value, replace)
    is_replaced_already = "{secret:" in value
    if is_secret(name, value) and not is_replaced_already:
        return replace(value)
    return _replace_in_text(value, replace)


def _replace_in_text(text: str, replace: SecretReplacer) -> str:
    """Return the text with each secret inside it, such as a URL's password, replaced by `replace(secret)`."""
    pieces = []
    position = 0
    for start, end in spans_of_secrets(text):
        pieces.append(text[position:start])
        pieces.append(replace(text[start:end]))
        position = end
    pieces.append(text[position:])
    return "".join(pieces)


def hide_secrets_in_words(words: Sequence[str], replace: SecretReplacer) -> list[str]:
    """Return the words of a command line, with each key or password replaced by `replace(secret)`.

    `hide_secrets` does the replacing. Given `name="password"`, it treats the whole word as a secret.
    """
    result = []
    for index, word in enumerate(words):
        assignment = _ASSIGNMENT.fullmatch(word)
        if _follows_secret_name(words, index) or _is_given_to_login(words, index):
            result.append(hide_secrets(word, replace, name="password"))
        elif _is_user_and_password(words, index):
            user, _, password = word.partition(":")
            result.append(user + ":" + hide_secrets(password, replace, name="password"))
        elif assignment:
            name, value = assignment.groups()
            # Pass the name as a flag, since `hide_secrets` would parse the value of a bare "command" as a command line.
            flag = "-" + name
            result.append(name + "=" + hide_secrets(value, replace, name=flag))
        else:
            result.append(hide_secrets(word, replace))
    return result


def spans_of_secrets(text: str) -> list[tuple[int, int]]:
    """Return where the secrets inside a text start and end, from left to right and without overlaps."""
    # Of two that start together, the longer comes first.
    candidates = sorted(_candidate_spans(text), key=lambda span: (span[0], -span[1]))
    spans = []
    previous_end = 0
    for start, end in candidates:
        is_replaced_already = "{secret:" in text[start:end]
        if start >= previous_end and not is_replaced_already:
            spans.append((start, end))
            previous_end = end
    return spans


def _candidate_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each secret that any rule finds in a text. They may overlap, and are in no order."""
    for form in _SECRET_FORMS:
        for match in form.finditer(text):
            yield match.span(1)
    yield from _spans_of_named_values(text)
    yield from _spans_after_flags(text)


def _spans_of_named_values(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each secret that a text gives as `NAME=VALUE` or `NAME: VALUE`."""
    for match in _NAMED_VALUE.finditer(text):
        # The value is in one of three groups, by whether it has double quotes, single quotes or none.
        value_group = next(group for group in ("double", "single", "bare") if match[group])
        value = match[value_group]
        is_scheme = value.lower() in _AUTHORIZATION_SCHEMES  # In `Authorization: Bearer X`, "Bearer" is no secret.
        if is_scheme or not is_secret(match["name"], value):
            continue
        if match["sign"] == ":":
            is_reference = match["name"] == "secret" and text[: match.start()].endswith("{")  # `{secret:NAME}`
            is_word_or_path = _PLAIN_VALUE.fullmatch(value) or value.startswith("/")
            may_be_prose = is_word_or_path and not match["quote"]  # `password: wrong`
            if is_reference or may_be_prose:
                continue
        yield match.span(value_group)


def _spans_after_flags(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each secret in a row of arguments that is given as one text, as in `--token X`."""
    # Of a quoted word, the span is that of the group inside the quotes. Group 0 is the whole of any other word.
    spans = [match.span(match.lastindex or 0) for match in _WORD.finditer(text)]
    words = [text[start:end] for start, end in spans]
    if not any(word.startswith("--") for word in words):  # Without any flag, the text is more likely prose.
        return
    for index, span in enumerate(spans):
        if _follows_secret_name(words, index):
            yield span


def _replace_in_command(command: str, replace: SecretReplacer) -> str:
    """Return a command line with each secret replaced by `replace(secret)`. One without any stays as typed."""
    try:
        words = shlex.split(command)
    except ValueError:  # an open quote
        return " ".join(hide_secrets_in_words(command.split(" "), replace))
    masked = hide_secrets_in_words(words, replace)
    if masked == words:
        return command
    return script_command(masked)


def _follows_secret_name(words: Sequence[str], index: int) -> bool:
    """Return whether the word before `words[index]` names it as a secret, as in `--token X` and `WANDB.API_KEY X`.

    A plain word such as `token` does not count as a name, since it is more likely a value itself.
    """
    name = words[index - 1] if index else ""
    if name == "-p":  # It gives a password only in commands such as `docker login -p X` and `sshpass -p X`.
        return "login" in words[:index] or words[index - 2] == "sshpass"
    is_flag = _FLAG.fullmatch(name)
    is_key = _CONFIG_KEY.fullmatch(name)
    is_token_key = is_key and name.lower().endswith("token")
    if is_token_key and _PLAIN_VALUE.fullmatch(words[index]):  # `MODEL.CLS_TOKEN first` is a setting.
        return False
    return bool(is_flag or is_key) and is_secret(name, words[index])


def _is_user_and_password(words: Sequence[str], index: int) -> bool:
    """Return whether `words[index]` holds a user and a password, as in `-u me:X` and `--user=me:X`."""
    follows_flag = index > 0 and words[index - 1] in ("-u", "--user")
    is_user_argument = follows_flag or words[index].startswith("--user=")
    if not is_user_argument:
        return False
    return bool(_USER_AND_PASSWORD.fullmatch(words[index].removeprefix("--user=")))


def _is_given_to_login(words: Sequence[str], index: int) -> bool:
    """Return whether `words[index]` is a login's key, as in `wandb login --relogin X` and `echo X | wandb login`."""
    if not _LOGIN_KEY.fullmatch(words[index]):  # It is too short to be a key, or is a flag.
        return False
    follows_echo = index > 0 and words[index - 1] == "echo"
    is_piped = words[index + 1 : index + 2] == ["|"]
    if follows_echo and is_piped:
        return "login" in words[index:]
    # Look back for `login`, as far as the start of this command.
    for earlier in reversed(range(1, index)):
        if words[earlier] in _SHELL_OPERATORS or words[earlier].endswith(";"):
            break
        if words[earlier] == "login":
            is_value_of_flag = words[earlier - 1].startswith("-")  # as in `--partition login`
            return not is_value_of_flag
    return False
