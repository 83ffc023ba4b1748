"""What `converge` asks of a script: a launch for each learning rate, and the placeholders that carry each setting."""

import dataclasses
from collections.abc import Sequence

from scaling.config.request import Request
from scaling.console import say
from scaling.errors import UsageError
from scaling.record.rules import with_batches
from scaling.record.script import lr_rule_of
from scaling.record.spec import Spec

# The `converge` keys that only our own training loop heeds, each with its default.
KEYS_OF_FACTORIES = {"warmup_steps": 20, "held_out": 0.1}


def for_script(typed: Request, by_batch: Sequence[Request], argv: Sequence[str]) -> list[Request]:
    """Return a request for each global batch and learning rate. Raise UsageError if the script cannot be told them.

    `typed` is the user's request, which was read from the overrides `argv`. `by_batch` has it at each global batch.
    """
    _check_keys(typed.spec)
    for request in by_batch:
        _check_batch_placeholders(typed, request.spec)
        _check_lr_placeholder(request.spec)
    repeats = _repeats(typed, argv)
    requests = []
    for request in by_batch:
        goal = request.spec.timing.goal
        assert goal
        time_s = goal.time_s * typed.repeats / (repeats * len(goal.lr_search))  # an equal share for each launch
        for lr_factor in goal.lr_search:
            one_rate = dataclasses.replace(goal, lr_search=[lr_factor], time_s=time_s, warmup_steps=0, held_out=0.0)
            requests.append(dataclasses.replace(request, spec=request.spec.but(goal=one_rate), repeats=repeats))
    return requests


def _check_keys(spec: Spec) -> None:
    """Raise UsageError for a `converge` key that cannot apply to this script."""
    keys = spec.requested.keys().section("converge")
    for name, default in KEYS_OF_FACTORIES.items():
        if keys.raw(name) not in (default, 0):
            keys.refuse(name, "a script sets that itself. Leave the key out.")
    if keys.is_set("metric") and keys.is_set("evaluate_every", unset="auto"):
        keys.refuse("evaluate_every", "the script decides when it reports converge.metric. Leave the key out.")
    if "mode" in keys and keys.raw("mode") == "max" and not keys.is_set("metric"):
        keys.refuse("mode", "a script's loss falls. Name the value that must rise, as with converge.metric=accuracy.")


def _check_batch_placeholders(typed: Request, spec: Spec) -> None:
    """Raise UsageError unless the command has the placeholders that give the script the spec's global batch."""
    command = spec.model.command
    if "{global_batch_size}" in command:  # The script splits it as it sees fit.
        return
    if typed.spec.training.accumulation > 1 and "{accumulation}" not in command:
        raise UsageError(
            f"accumulation={typed.spec.training.accumulation}, but converge sets it for each global batch. Pass the "
            "script {accumulation} in model.command."
        )
    gpus = typed.gpus[0] if typed.gpus else 1
    training = with_batches(spec.but(gpus=gpus)).training
    if training.micro_batch == training.batch_size or "{batch_size}" in command:
        return
    missing = "{batch_size}" if "{accumulation}" in command else "{batch_size} and {accumulation}"
    raise UsageError(
        f"model.command cannot tell the script to train at a global batch of {training.global_batch_size}. Pass it "
        f"{missing}."
    )


def _check_lr_placeholder(spec: Spec) -> None:
    """Raise UsageError if the spec's goal changes the learning rate, and the command has no `{lr}`."""
    goal = spec.timing.goal
    global_batch = spec.training.global_batch_size
    assert goal and global_batch
    if "{lr}" in spec.model.command:
        return
    way_out = "Pass the script {lr} in model.command, and give its present rate, as with model.lr=3e-4"
    if goal.lr_search != [1]:
        raise UsageError(f"converge.lr_search cannot change the script's learning rate. {way_out}.")
    if goal.lr_scale(lr_rule_of(goal), global_batch, lr_factor=1) != 1:
        raise UsageError(
            f"A global batch of {global_batch} needs another learning rate than one of {goal.base_batch}. {way_out}. "
            "If the script chooses its own rate, add converge.lr_rule=none."
        )


def _repeats(typed: Request, argv: Sequence[str]) -> int:
    """Return how often to train at each setting. Without `{seed}`, repeats might be copies that look like agreement."""
    if typed.repeats == 1 or "{seed}" in typed.spec.model.command:
        return typed.repeats
    if any(word.startswith("repeats=") for word in argv):
        raise UsageError(
            f"repeats={typed.repeats}, but the script might train alike each time. Pass it {{seed}} in model.command, "
            "or use repeats=1."
        )
    say("model.command has no {seed}, so each batch size is trained once.")
    return 1
