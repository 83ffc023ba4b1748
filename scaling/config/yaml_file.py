"""A user's small YAML file, with every value as it was typed."""

from pathlib import Path
from typing import Any

import yaml

from scaling.errors import UsageError
from scaling.sheets.text import read_text

MAX_BYTES = 100_000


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


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, and a key that comes twice is refused."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key comes twice; keep one", problem_mark=node.start_mark)
        return mapping
