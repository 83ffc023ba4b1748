"""A user's small YAML file, with every value as it was typed."""

import itertools
from pathlib import Path
from typing import Any

import yaml

from scaling.errors import UsageError
from scaling.sheets.text import read_text

MAX_BYTES, MOST_VALUES = 100_000, 20_000


def read_mapping(path: Path, kind: str, wrapper: str, example: str) -> dict[str, Any]:
    """The keys may stand under `wrapper`."""
    try:
        values = yaml.load(read_text(path, MAX_BYTES, kind), _TextLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "in").split())
        raise UsageError(f"{path} is not valid YAML: {cause:.300}") from error
    if isinstance(values, dict) and list(values) == [wrapper]:
        values = values[wrapper]
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold lines of KEY: VALUE, such as {example}.")
    return values


def check_size(document: yaml.Node) -> None:
    """Aliases of aliases make a few lines stand for billions of values."""
    waiting = [document]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        if isinstance(node := waiting.pop(), yaml.CollectionNode):
            waiting += itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            del waiting[MOST_VALUES:]
    problem = f"with its aliases written out, it has over {MOST_VALUES:,} values; remove some"
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=document.start_mark)


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, and a key that comes twice is refused."""

    def construct_document(self, node: yaml.Node) -> Any:
        check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key comes twice; keep one", problem_mark=node.start_mark)
        return mapping
