"""Keeps a cluster's values as the user typed them, in any file that Hydra reads.

YAML reads `time: 12:00:00` as 43200, which SLURM takes as 30 days, and `account: 0123` as 83. OmegaConf reads the
shell's `${NAME}` in a set-up line as an interpolation of its own.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import omegaconf._utils
import yaml
from omegaconf import DictConfig, OmegaConf

from scaling.config.yaml_file import check_size

TEXT_KEYS = ("time", "account", "partition", "qos", "constraint", "gpu_type")
HIDDEN = "$\ue000{"  # a character for private use stands between the two


@contextlib.contextmanager
def yaml_loader() -> Iterator[None]:
    """OmegaConf has no public way to change its loader. The releases that we allow all make it here."""
    original = omegaconf._utils.get_yaml_loader

    def patched() -> Any:
        loader = original()
        loader.construct_document = _construct_document
        return loader

    omegaconf._utils.get_yaml_loader = patched
    try:
        yield
    finally:
        omegaconf._utils.get_yaml_loader = original


def quoted(argv: Sequence[str]) -> list[str]:
    """On the command line, Hydra would read the name 2022_011 as 2022011, and refuse the path ~/données."""
    names = "|".join(["study", "output_dir", r"model\.name", *(rf"cluster\.{key}" for key in TEXT_KEYS)])
    paths = r"output_dir|data\.root|data\.manifest|cluster\.site|model\.factory|model\.command"
    odd_name = rf"(\+*(?:{names}))=(\d+(?:_\d+)+)"
    odd_path = rf"(\+*(?:{paths}))=(?=.*[~={{\x80-\U0010ffff])([^'\",$\\]+)"  # unless it may be a sweep, or is quoted
    found = [re.fullmatch(odd_name, argument) or re.fullmatch(odd_path, argument) for argument in argv]
    return [f"{match[1]}='{match[2]}'" if match else argument for match, argument in zip(found, argv, strict=True)]


def resolve(config: DictConfig) -> dict[str, Any]:
    """Resolves all but the set-up lines, which may have come from the command line too."""
    unresolved: Any = OmegaConf.to_container(config)
    cluster = unresolved.get("cluster")
    setup = cluster.get("setup") if isinstance(cluster, dict) else None
    if setup is not None:
        config.cluster.setup = None
    resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if setup is not None:
        resolved["cluster"]["setup"] = [_shown(line) for line in setup] if isinstance(setup, list) else _shown(setup)
    return dict(resolved)


def _shown(line: Any) -> Any:
    return line.replace(HIDDEN, "${") if isinstance(line, str) else line


def _construct_document(loader: yaml.SafeLoader, document: yaml.Node) -> Any:
    check_size(document)
    cluster = _value(document, "cluster") or document  # in an experiment's file, or in a file of the cluster group
    for key in TEXT_KEYS:
        node = _value(cluster, key)
        if isinstance(node, yaml.ScalarNode) and (cluster is not document or re.search(r":|^0\d|\d_\d", node.value)):
            _as_text(node)
    if isinstance(study := _value(document, "study"), yaml.ScalarNode):
        _as_text(study)
    if setup := _value(cluster, "setup"):
        for line in setup.value if isinstance(setup, yaml.SequenceNode) else [setup]:
            if isinstance(line, yaml.ScalarNode):
                line.value = line.value.replace("${", HIDDEN)
    return yaml.SafeLoader.construct_document(loader, document)


def _as_text(node: yaml.ScalarNode) -> None:
    if not node.tag.endswith(":null"):
        node.tag = "tag:yaml.org,2002:str"


def _value(mapping: yaml.Node, key: str) -> yaml.Node | None:
    pairs = mapping.value if isinstance(mapping, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)
