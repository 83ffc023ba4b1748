"""Scripts whose ranks divide the model: each sample, token, parameter and operation counts once."""

import json
import shutil
import subprocess
import sys

import pytest

from scaling.analysis.curves.replicas import counted_samples, counted_work, repeating_ranks
from scaling.errors import UsageError
from scaling.record.layout_evidence import Evidence, settle
from scaling.record.result import RankResult, Result, ScriptFacts, Window, WorkloadFacts
from scaling.record.serial import from_json
from tests.support import REPOSITORY, cli, script, summary_of

BATCH, LENGTH, WIDTH, VOCABULARY, LAYERS = 8, 16, 32, 64, 4
MULTIPLIED = LAYERS * 5 * WIDTH**2 + WIDTH * VOCABULARY
PARAMETERS = MULTIPLIED + VOCABULARY * WIDTH
FLOPS_PER_TOKEN = 6 * MULTIPLIED + 12 * LAYERS * WIDTH * LENGTH

# By the script's flags: the stated ranks per replica, and the label and replicas that four ranks then have.
LAYOUTS = {
    "": (None, None, 4),
    "--tp 4": (None, "tp 4", 1),
    "--tp 2 --fsdp": (None, "tp 2", 2),
    "--cp 2": (None, "cp 2", 2),
    "--pp 4": (None, "pp 4", 1),
    "--pp 2 --tp 2 --schedule 1F1B": (None, "tp 2, pp 2", 1),
    "--pp 2 --schedule Interleaved1F1B --fsdp": (None, "pp 2", 2),
    "--pp 2 --schedule ZBVZeroBubble --fsdp": (None, "pp 2", 2),
    "--by-hand --pp 2": (None, "pp 2", 2),
    "--by-hand --tp 2": (None, "tp 2", 2),
    "--by-hand --cp 2": (2, "cp 2", 2),
    "--by-hand --cp 2 --functional": (2, "cp 2", 2),
    "--by-hand --cp 2 --functional --compile": (2, "cp 2", 2),
    "--by-hand --cp 4 --functional --compile": (4, "cp 4", 1),  # on DDP's own group
    "--unnamed-cp --cp 2 --tp 2 --functional --fsdp": (4, "tp 2, cp 2", 1),
    "--compile": (None, None, 4),
    "--mean-logit": (None, None, 4),
}


@pytest.fixture(scope="module")
def seen():
    command = [sys.executable, REPOSITORY / "tests" / "layouts.py", *LAYOUTS]
    return json.loads(subprocess.check_output(command, timeout=600))


def result_of(ranks, settled):
    """Return the result of one timed step of those ranks."""
    results = []
    for number, rank in enumerate(ranks):
        facts = WorkloadFacts(0, "", "SGD", {}, False, None, script=ScriptFacts("fp32", 1, 1, False, 1, 0, False))
        work = {unit: rank[unit] for unit in ("tokens", "flops") if rank[unit]}
        window = Window(0.0, 1.0, [1.0], [], rank["samples"], work, None, batch_digests=rank["evidence"]["digests"])
        results.append(RankResult(number, None, settled.applied_to(facts, number, None), window))
    return Result("ok", None, 0.0, results)


@pytest.mark.slow
def test_layouts_are_read_from_real_ranks_and_their_work_counts_once(seen):
    for flags, (stated, label, replicas) in LAYOUTS.items():
        settled = settle([from_json(Evidence, rank["evidence"]) for rank in seen[flags]], stated, "key=")
        result = result_of(seen[flags], settled)
        assert (result.ranks[0].layout.label, result.replicas, settled.is_synchronised) == (label, replicas, True), (
            flags
        )
        assert counted_samples(result) == replicas * BATCH and not repeating_ranks(result), flags
        tokens = replicas * BATCH * LENGTH
        if flags == "--by-hand --tp 2":  # Nothing shows which of its weights are split.
            assert (settled.parameters, counted_work(result)) == (None, {"tokens": tokens})
        else:
            assert settled.parameters == PARAMETERS and not any(rank["unknown"] for rank in seen[flags]), flags
            assert counted_work(result) == {"tokens": tokens, "flops": tokens * FLOPS_PER_TOKEN}, flags

    for flags, stated, message in [
        ("--by-hand --cp 2", None, "Say how many do with key=N"),
        ("--by-hand --cp 2 --functional", None, "Say how many do with key=N"),
        ("--by-hand --cp 2 --functional --compile", None, "Say how many do with key=N"),
        ("--by-hand --cp 4 --functional --compile", None, "Say how many do with key=N"),
        ("--unnamed-cp --cp 2 --tp 2 --functional --fsdp", None, "Say how many do with key=N"),
        ("", 2, "key=2, but the script shows plain data parallelism"),
        ("--tp 2 --fsdp", 1, "key=1, but the script shows tp 2"),
        ("--tp 2 --fsdp", 4, "key=4, but the script shows tp 2"),
        ("--by-hand --pp 2", 1, "key=1, but the script shows pp 2"),
    ]:
        with pytest.raises(UsageError, match=message):
            settle([from_json(Evidence, rank["evidence"]) for rank in seen[flags]], stated, "key=")


def pairs(kind, digests, **fields):
    """Return the evidence of ranks that are in groups of two, each with the letters of its text as its digests."""
    return [
        Evidence(groups={kind: [rank // 2 * 2, rank // 2 * 2 + 1]}, digests=list(text), parameters=10, **fields)
        for rank, text in enumerate(digests)
    ]


def test_split_weights_with_different_inputs_are_asked_about_and_either_answer_is_taken():
    ranks = pairs("tp", ["ab", "cd"])
    with pytest.raises(UsageError, match=r"same samples, say key=2\. If each rank has samples of its own, say key=1"):
        settle(ranks, None, "key=")
    assert settle(ranks, 2, "key=").layouts[0].label == "tp 2"
    own_samples = settle(ranks, 1, "key=")
    assert [layout.replica for layout in own_samples.layouts] == [0, 1] and own_samples.is_synchronised


@pytest.mark.parametrize(
    ("digests", "fields", "parts"),
    [
        (["ab", "cd"], {}, 2),
        (["ab", "ab"], {}, 1),  # The model cuts the sequence itself.
        (["aa", "aa"], {}, None),
        (["ab", "ab"], {"digests_are_of_input": False}, None),
        (["", ""], {"cuts_sequence": True}, 2),
    ],
)
def test_whether_a_context_parallel_input_is_a_part_is_never_guessed(digests, fields, parts):
    assert settle(pairs("cp", digests, **fields), None, "key=").layouts[0].sequence_parts == parts


def test_only_whole_replicas_repeat_each_other():
    def repeating(*digests):
        evidence = pairs("tp", digests)
        ranks = [{"samples": 1, "tokens": 0, "flops": 0, "evidence": vars(one)} for one in evidence]
        return repeating_ranks(result_of(ranks, settle(evidence, None, "key=")))

    assert repeating("ab", "ab", "cd", "cd") == set()
    assert repeating("ab", "ab", "ab", "ab") == {2, 3}


def test_expert_parallel_ranks_are_replicas_and_their_experts_add_up():
    settled = settle(pairs("ep", ["ab", "cd"], expert_parameters=4, gradient_ranks=2), None, "key=")
    assert (settled.layouts[0].label, settled.layouts[0].ranks_per_replica, settled.parameters) == ("ep 2", 1, 14)


@pytest.mark.slow
def test_a_pipeline_that_follows_the_count_is_one_curve_and_diloco_is_timed_in_whole_periods(plan):
    shutil.copy(REPOSITORY / "tests" / "scripts" / "divided.py", "train.py")
    done = cli("run", "gpus=[1,2]", "warmup=3", "steps=5", *script("train.py --pp {gpus}"))
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    assert (curve["label"], curve["parameters"]) == ("train, strong, fp32, pp 1 to 2", PARAMETERS)
    assert [(point["replicas"], point["samples_per_step"]) for point in curve["points"]] == [(1, BATCH)] * 2
    predictions = plan("outputs/default")["predictions"]
    assert [count["speedup"] for count in predictions] == [None, None]
    assert all("layout follows the count" in count["reason"] for count in predictions)

    done = cli("run", "study=diloco", "gpus=2", "warmup=3", "steps=5", *script("train.py --average 12"))
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/diloco")["curves"]
    assert curve["parameters"] == PARAMETERS and curve["points"][0]["timed_steps"][0] % 12 == 0
