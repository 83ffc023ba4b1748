"""Telling one version of a model's code from another."""

import ast
import re

from omegaconf import OmegaConf

from scaling.record.code import BUILT_IN_VERSIONS
from scaling.record.serial import digest
from tests.support import REPOSITORY


def test_each_shipped_model_has_a_stated_version():
    configs = map(OmegaConf.load, (REPOSITORY / "conf" / "model").glob("*.yaml"))
    factories = {config.get("model", config).get("factory") for config in configs}
    assert factories - {None} == {f"scaling.workloads.{name}" for name in BUILT_IN_VERSIONS}


def test_a_built_in_model_is_not_changed_unnoticed():
    """If this fails, change the model's entry in BUILT_IN_VERSIONS where its step is another, and then these."""
    workloads, found = REPOSITORY / "scaling" / "workloads", {}
    for family, patterns in {"speech": ["ds2*.py", "speech/*.py"], "classic": ["classic/*.py"]}.items():
        trees = [ast.parse(path.read_bytes()) for pattern in patterns for path in sorted(workloads.glob(pattern))]
        code = [
            node
            for tree in trees
            for node in tree.body
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign)
        ]
        found[family] = digest([re.sub(r"[()\s]", "", ast.unparse(node)) for node in code])  # as every Python puts it
    assert found == {"speech": "da535ca08b04", "classic": "2db47c8b994f"}
