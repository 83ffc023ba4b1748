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
# A set-up line has this in the place of "${" while OmegaConf holds it. The middle character is one for private use.
MASKED_INTERPOLATION = "$\ue000{"

_NAME_KEYS = "|".join(["study", "output_dir", r"model\.name", *(rf"cluster\.{key}" for key in TEXT_KEYS)])
_PATH_KEYS = (
    r"output_dir|data\.root|data\.manifest|"
    r"cluster\.(?:site|wrapper|python|srun_flags)|model\.factory|model\.command"
)
_NAME_LIKE_A_NUMBER = rf"(?P<key>\+*(?:{_NAME_KEYS}))=(?P<value>\d+(?:_\d+)+)"
# A path with a character that Hydra's grammar refuses, unless it is quoted or may be a sweep or an interpolation.
_PATH_THAT_NEEDS_QUOTES = rf"(?P<key>\+*(?:{_PATH_KEYS}))=(?=.*[~={{\x80-\U0010ffff])(?P<value>[^'\",$\\]+)"


@contextlib.contextmanager
def yaml_loader() -> Iterator[None]:
    """Make OmegaConf keep a cluster's values as they were typed, in the files that it reads within this context.

    OmegaConf has no public way to change its loader, so this replaces the private function that makes one. All
    releases that we allow have it.
    """
    original = omegaconf._utils.get_yaml_loader

    def patched() -> Any:
        """Return OmegaConf's own YAML loader, changed to keep a cluster's values as they were typed."""
        loader = original()
        loader.construct_document = _construct_document
        return loader

    omegaconf._utils.get_yaml_loader = patched
    try:
        yield
    finally:
        omegaconf._utils.get_yaml_loader = original


def quoted(argv: Sequence[str]) -> list[str]:
    """Return the arguments, with quotes around each name or path that Hydra would misread.

    Hydra would read the name 2022_011 as 2022011, and refuse the path ~/données.
    """
    arguments = []
    for argument in argv:
        match = re.fullmatch(_NAME_LIKE_A_NUMBER, argument) or re.fullmatch(_PATH_THAT_NEEDS_QUOTES, argument)
        arguments.append(f"{match['key']}='{match['value']}'" if match else argument)
    return arguments


def resolve(config: DictConfig) -> dict[str, Any]:
    """Return a config as a dict with its interpolations resolved, except in the shell lines of `cluster.setup`.

    In those lines `${NAME}` is meant for the shell. So they are taken out of `config` before it is resolved, and put
    into the result afterwards. Where they came from a file, `${` was masked on reading, and is restored here.
    """
    unresolved: Any = OmegaConf.to_container(config)
    cluster = unresolved.get("cluster")
    setup = cluster.get("setup") if isinstance(cluster, dict) else None
    if setup is not None:
        config.cluster.setup = None
    resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if isinstance(setup, list):
        resolved["cluster"]["setup"] = [_unmasked(line) for line in setup]
    elif setup is not None:
        resolved["cluster"]["setup"] = _unmasked(setup)
    return dict(resolved)


def _unmasked(line: Any) -> Any:
    """Return a line of `cluster.setup` with each `${` restored, which was masked to hide it from OmegaConf.

    A value that is not text is returned as it is.
    """
    return line.replace(MASKED_INTERPOLATION, "${") if isinstance(line, str) else line


def _construct_document(loader: yaml.SafeLoader, document: yaml.Node) -> Any:
    """Build the values of a parsed YAML file, keeping a cluster's values and the study's name as they were typed.

    Otherwise YAML would read `time: 12:00:00` as 43200, and `account: 0123` as 83.
    """
    check_size(document)
    # An experiment's file has the cluster's keys under `cluster`. A file of the cluster group has them at its top.
    section = _child(document, "cluster")
    cluster = section or document
    for key in TEXT_KEYS:
        node = _child(cluster, key)
        if not isinstance(node, yaml.ScalarNode):
            continue
        # At the top of a file the key may be another group's, so there only what YAML would misread is kept as text.
        would_be_misread = re.search(r":|^0\d|\d_\d", node.value)  # 12:00:00, 0123 or 2022_011
        if section or would_be_misread:
            _keep_as_text(node)
    study = _child(document, "study")
    if isinstance(study, yaml.ScalarNode):
        _keep_as_text(study)
    setup = _child(cluster, "setup")
    if setup:
        _mask_interpolations(setup)
    return yaml.SafeLoader.construct_document(loader, document)


def _mask_interpolations(setup: yaml.Node) -> None:
    """Hide each `${` from OmegaConf, in the YAML node of one set-up line or of a list of them."""
    lines = setup.value if isinstance(setup, yaml.SequenceNode) else [setup]
    for line in lines:
        if isinstance(line, yaml.ScalarNode):
            line.value = line.value.replace("${", MASKED_INTERPOLATION)


def _keep_as_text(node: yaml.ScalarNode) -> None:
    """Make YAML build this value as a string, unless it is null."""
    if not node.tag.endswith(":null"):
        node.tag = "tag:yaml.org,2002:str"


def _child(mapping: yaml.Node, key: str) -> yaml.Node | None:
    """Return the node under a key of a YAML mapping. Return None if there is no such key, or this is no mapping."""
    if not isinstance(mapping, yaml.MappingNode):
        return None
    return next((value for name, value in mapping.value if name.value == key), None)
