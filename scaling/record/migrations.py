"""All that exists only to read studies of earlier releases.

Every study so far has format 1. A field that was added since has a default on its record, which is right for the
studies that lack it. Here are the cases in which a default is not enough. One more needs the analysis's types:
`analysis/curves/unmarked.py` breaks down the steps of launches that were stored without marks.
"""

from typing import Any

from scaling.record.code import source_files
from scaling.record.result import RankResult, ScriptFacts, WorkloadFacts
from scaling.record.secret_patterns import hide_secrets
from scaling.record.secrets import numbered_references
from scaling.record.spec import ModelSpec, Spec
from scaling.record.strategies import DDP


def model_args(model: ModelSpec) -> dict[str, Any]:
    """Return the model's arguments without secrets. The first release stored those as they were typed."""
    args: dict[str, Any] = hide_secrets(model.args, numbered_references({}))
    return args


def stored_config(spec: Spec) -> dict[str, Any]:
    """Return the config that a spec stores, with `accumulation=1` if an older release stored it without that key."""
    return {"accumulation": 1} | spec.origin.config


def script_strategy(script: ScriptFacts) -> str | None:
    """Return the name of a script's strategy. The first release stored only whether that was DDP."""
    if script.strategy:
        return script.strategy
    return DDP.name if script.uses_ddp else None


def whole_parameters(facts: WorkloadFacts) -> int | None:
    """Return the number of trainable parameters, or None if the stored number may be only one rank's share."""
    script = facts.script
    if script is None:
        return facts.parameters
    is_from_first_release = script.strategy is None  # That release counted only one rank's part of a sharded model.
    if (script.sharded and is_from_first_release) or not script.layout.knows_parameters:
        return None
    return facts.parameters


def stored_software(spec: Spec, rank: RankResult) -> dict[str, str]:
    """Return torch's version and the environment variables that a launch had.

    Early specs did not store them, so what one of the launch's ranks saw stands in.
    """
    if spec.origin.software:
        return spec.origin.software
    torch_version = rank.environment.versions.get("torch") or ""
    return {"torch": torch_version.partition("+")[0], **rank.environment.nccl_variables}


def code_files(facts: WorkloadFacts, model: ModelSpec) -> list[str]:
    """Return the files from which a launch's `code_hash` was computed.

    Older studies did not store them. For those, return the files that the model's source imports.
    """
    return facts.code_files or [str(path) for path in source_files(model)]
