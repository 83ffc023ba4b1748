"""The tables of strategies and of kinds of model, and the typed view of a stored config."""

import ast

import pytest

from scaling.record.model_kinds import kind_of_work
from scaling.record.spec import ModelSpec
from scaling.record.strategies import STRATEGIES, STRATEGY_CHOICES, traits_of
from scaling.record.work import specified
from tests.support import REPOSITORY, SPEC


@pytest.mark.parametrize("name", STRATEGY_CHOICES)
def test_a_strategy_names_a_class_that_exists(name):
    module, _, class_name = STRATEGIES[name].rank_class.partition(":")
    source = REPOSITORY.joinpath(*module.split(".")).with_suffix(".py").read_text()
    assert class_name in [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    assert STRATEGIES[name].across_nodes in (None, *STRATEGY_CHOICES)


def test_an_unknown_strategy_shards_nothing():
    assert not traits_of(None).shards_anything
    assert not traits_of("of-a-later-release").shards_anything


def test_a_curve_has_the_kind_of_its_model():
    script = ModelSpec("train", "/train.py:__main__", {"command": "train.py", "check_batch": True})
    assert script.kind != SPEC.model.kind
    for model in (script, SPEC.model):
        assert kind_of_work(specified(SPEC.but(model=model))) == model.kind


def test_what_was_requested_outlasts_what_was_settled():
    requested = SPEC.but(config={"gpus": [1, 2], "threads": "auto", "batch_size": "max", "data": None}).requested
    assert requested.counts == [1, 2]
    assert requested.is_auto("threads") and requested.largest_batch
    assert not requested.is_auto("steps")
    assert (requested.accumulation, requested.repeats, requested.max_buckets) == (1, 1, None)
