"""A user's small YAML file, with every value as it was typed."""

import itertools
from pathlib import Path
from typing import Any

import yaml

from scaling.errors import UsageError
from scaling.sheets.text import read_text

MAX_BYTES = 100_000
MAX_VALUES = 20_000


def read_mapping(path: Path, kind: str, wrapper: str, example: str) -> dict[str, Any]:
    """Return the keys and values of a YAML file, with every value as text. They may stand under the key `wrapper`.

    `kind` says what the file is, and `example` shows a line of it. Both are for the UsageError if it is wrong.
    """
    text = read_text(path, MAX_BYTES, kind).replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    try:
        values = yaml.load(text, _TextLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "in").split())
        raise UsageError(f"{path} is not valid YAML: {cause:.300}") from error
    if isinstance(values, dict) and list(values) == [wrapper]:
        values = values[wrapper]
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold lines of KEY: VALUE, such as {example}.")
    return values


def check_size(document: yaml.Node) -> None:
    """Raise a YAML error if a parsed document has too many values once its aliases are written out.

    Aliases of aliases make a few lines stand for billions of values.
    """
    waiting = [document]  # Each turn of the loop counts one value, and queues the values inside it.
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            waiting += itertools.chain.from_iterable(node.value)  # its keys and its values
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        del waiting[MAX_VALUES:]  # More than this would never be reached.
    problem = f"with its aliases written out, it has over {MAX_VALUES:,} values; remove some"
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=document.start_mark)


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that keeps every value as text, and refuses a key that comes twice."""

    def construct_document(self, node: yaml.Node) -> Any:
        check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key comes twice; keep one", problem_mark=node.start_mark)
        return mapping
