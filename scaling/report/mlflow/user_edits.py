"""Keeps the name, notes and tags that a user gave one of our runs, when we update or replace that run.

The tag `scaling.written` has a hash of the name and of each line of the description, as we wrote them. Any other name
or line is the user's. Earlier releases set no such tag, and their text is known by its form.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

from scaling.record.serial import digest

NAME_TAG = "mlflow.runName"
DESCRIPTION_TAG = "mlflow.note.content"
PARENT_TAG = "mlflow.parentRunId"
WRITTEN_TAG = "scaling.written"

MAX_DESCRIPTION_LENGTH = 5000  # that every MLflow store takes
HASH_LENGTH = 6
PARAGRAPH_BREAK = "\n\n"
EARLIER_NAME = re.compile(r"(Summary|Suite|Tuning|Trial|Proof|Work to the target): .*|.* #\d+( \(.*\))?", re.DOTALL)
EARLIER_INDENT = "    "  # of each line of a description

Tags = Mapping[str, str]


def hashes_of(name: str, lines: Sequence[str]) -> str:
    """Return the value of the tag `scaling.written` for a run with this name and these lines of description."""
    return " ".join(_hash(text) for text in [name, *lines])


def with_user_edits(name: str, lines: Sequence[str], stored_runs: Sequence[Tags]) -> dict[str, str]:
    """Return the tags that give a run our name and description, and what users added to `stored_runs`.

    `stored_runs` has the tags of the run itself and of those that it replaces. Where they disagree, the first wins.
    """
    tags = {NAME_TAG: name, WRITTEN_TAG: hashes_of(name, lines)}
    for stored in reversed(stored_runs):
        tags |= _users_tags(stored)
    notes = ""
    for stored in stored_runs:
        more_notes = _users_notes(stored)
        if more_notes not in notes:
            notes = _joined([notes, more_notes])
    description = _description(lines, notes)
    if description or any(DESCRIPTION_TAG in stored for stored in stored_runs):
        tags[DESCRIPTION_TAG] = description
    return tags


def _users_tags(stored: Tags) -> dict[str, str]:
    """Return the tags that a user gave a run. Its name is among them if the user changed that."""
    ours = [DESCRIPTION_TAG, PARENT_TAG]
    if _is_our_name(stored):
        ours.append(NAME_TAG)
    return {name: value for name, value in stored.items() if name not in ours and not name.startswith("scaling.")}


def _is_our_name(stored: Tags) -> bool:
    name = stored.get(NAME_TAG, "")
    if WRITTEN_TAG in stored:
        return _hash(name) in stored[WRITTEN_TAG].split()
    return EARLIER_NAME.fullmatch(name) is not None


def _users_notes(stored: Tags) -> str:
    """Return the lines of a run's description that a user added or changed."""
    lines = stored.get(DESCRIPTION_TAG, "").splitlines()
    if WRITTEN_TAG in stored:
        our_hashes = stored[WRITTEN_TAG].split()
        kept = [line for line in lines if _hash(line) not in our_hashes]
    else:
        kept = _without_first_indented_block(lines)
    return re.sub(r"\n{3,}", PARAGRAPH_BREAK, "\n".join(kept)).strip("\n")


def _without_first_indented_block(lines: list[str]) -> list[str]:
    before = list(itertools.takewhile(lambda line: not line.startswith(EARLIER_INDENT), lines))
    after = itertools.dropwhile(lambda line: line.startswith(EARLIER_INDENT), lines[len(before) :])
    return [*before, *after]


def _description(lines: Sequence[str], notes: str) -> str:
    """Return our lines and then the user's notes. If that is too long, leave out the last of our lines."""
    kept = list(lines)
    while kept and len(_joined([*kept, notes])) > MAX_DESCRIPTION_LENGTH:
        kept.pop()
    return _joined([*kept, notes])


def _joined(paragraphs: Sequence[str]) -> str:
    return PARAGRAPH_BREAK.join(paragraph for paragraph in paragraphs if paragraph)


def _hash(text: str) -> str:
    return digest(text.strip())[:HASH_LENGTH]
