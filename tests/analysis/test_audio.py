"""A script's rate in audio, in its summary and in a plan."""

import dataclasses

import pytest

from scaling.config.request import read_requests
from scaling.errors import UsageError
from scaling.record.layout import Layout
from scaling.record.result import ScriptFacts
from scaling.record.spec import ModelSpec
from scaling.record.watched.log import WatchSettings
from tests.support import REPOSITORY, SPEC, add_curve, add_launch, change_ranks, script, summarized
from tests.watch.made_up import add_job

FACTS = {"script": ScriptFacts("fp32", 10, 1, True, 1, 0, False, strategy="ddp")}
MODEL = ModelSpec("train", "/train.py:__main__", {"command": "train.py", "batch_dim": 0, "check_batch": True})
WITH_RATE = dataclasses.replace(MODEL, args=MODEL.args | {"sample_rate": 16_000})


def add_script(model):
    add_curve("study", spec=SPEC.but(model=model, data=None), facts=FACTS, window={"work": {}})


def test_a_stated_length_gives_the_same_plan_before_or_after_the_launches(plan):
    add_script(MODEL)
    by_samples = plan("study", "--samples", 36_000)
    afterwards = plan("study", "--audio-hours", 50, "--audio-s-per-sample", 5)
    add_script(dataclasses.replace(MODEL, per_sample={"audio_s": 5.0}))
    before = plan("study", "--audio-hours", 50)
    for planned in (afterwards, before):
        assert planned["options"][0]["wall_s"] == pytest.approx(by_samples["options"][0]["wall_s"])
    assert any("5 s of audio, as stated" in note for note in afterwards["notes"])
    assert summarized().curves[0].points[0].audio_s_per_s == pytest.approx(500, rel=1e-3)


@pytest.mark.parametrize(("model", "names_the_rate"), [(MODEL, True), (WITH_RATE, False)])
def test_a_plan_without_a_rate_in_audio_says_what_to_give(call, model, names_the_rate):
    add_script(model)
    done = call("plan", "study", "--audio-hours", 50)
    assert done.returncode == 2 and "--audio-s-per-sample" in done.stderr
    assert ("model.sample_rate" in done.stderr) == names_the_rate


def test_a_rank_that_could_not_measure_its_clips_withholds_the_rate():
    files = add_launch("study", 2, 100, spec=SPEC.but(model=WITH_RATE, data=None), facts=FACTS)
    change_ranks(files, {}, {"window": {"work": {}}})
    (curve,) = summarized().curves
    assert (curve.points[0].audio_s_per_s, curve.points[0].padding_share) == (None, None)
    assert any("model.audio_s_per_sample" in note for note in curve.notes)


@pytest.mark.parametrize(("layout", "clip_s"), [(Layout(tp=2), 6.3), (Layout(cp=2, sequence_parts=2), None)])
def test_the_ranks_of_a_replica_count_each_clip_once_or_not_at_all(layout, clip_s):
    facts = {"script": dataclasses.replace(FACTS["script"], layout=layout)}
    add_launch("study", 2, 100, spec=SPEC.but(model=WITH_RATE, data=None), facts=facts)
    (point,) = summarized().curves[0].points
    assert point.audio_s_per_s == (pytest.approx(clip_s * point.samples_per_s) if clip_s else None)


def test_a_watched_job_takes_a_stated_length():
    add_job(settings=WatchSettings(per_sample={"audio_s": 4.0}))
    (point,) = summarized().curves[0].points
    assert point.audio_s_per_s == pytest.approx(4 * point.samples_per_s)


def test_a_sampling_rate_in_khz_is_refused(call):
    with pytest.raises(UsageError, match="in Hz"):
        read_requests([*script(f"{REPOSITORY}/tests/scripts/plain.py"), "model.sample_rate=16"])
    done = call("watch", "--sample-rate", 16, "--", "true")
    assert done.returncode == 2 and "in Hz" in done.stderr
