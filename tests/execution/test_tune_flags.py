"""Tuning a script, and advising on it, through the flags of Hugging Face's Trainer."""

import argparse
import dataclasses
import json
import shlex
import sys
import time
from pathlib import Path

import pytest

from scaling.config.request import read_requests
from scaling.execution.place import Place
from scaling.rank import command_line
from scaling.record.batches import FirstBatches
from scaling.record.frameworks import PERSISTENT_WORKERS, PREFETCH_FACTOR, FlagSettings
from scaling.record.machine import Machine
from scaling.record.result import InputTotals, Result, ScriptFacts, StepMarks
from scaling.record.script_flags import with_flags
from scaling.record.serial import load
from scaling.record.store import load_runs
from tests.support import REPOSITORY, add_launch, cli, script, summarized
from tests.watch.made_up import add_job

KEYS = ["warmup=4", "steps=16", "threads=1", "cluster=local", "--try", "threads=1", "--try", "tune.bind_numa=false"]


class MadeUpTrainer:
    """Stands in for `launch`, with a script that computes for 0.1 s on 8 samples in fp32 and has Trainer's flags."""

    def __init__(self):
        self.load_s = 0.0  # that one worker takes for a batch
        self.restart_s = 0.0  # of each step, unless its workers persist
        self.exchange_s = 0.0  # of each step, and twice that if DDP looks for unused parameters
        self.overridden = {}  # the flags whose values it sets in its code
        self.commands = []

    def __call__(self, files, spec, *_):
        self.commands.append(spec.model.command)
        words = shlex.split(spec.model.command)[1:]
        given = dict(zip(words[::2], map(json.loads, words[1::2]), strict=True)) | self.overridden
        workers = given.get("--dataloader_num_workers", 0)
        accumulation = given.get("--gradient_accumulation_steps", 1)
        precision = "bf16" if given.get("--bf16") else "fp32"
        values = {"loader_workers": workers, "accumulation": accumulation, "precision": precision}
        values["batch_size"] = batch = given.get("--per_device_train_batch_size", 8)
        assert batch == spec.training.batch_size  # A real launch checks that too.
        values["ddp.find_unused_parameters"] = given.get("--ddp_find_unused_parameters", True)
        if workers:
            values[PERSISTENT_WORKERS] = given.get("--dataloader_persistent_workers", False)

        own_s = accumulation * batch / 8 * (0.05 if precision == "bf16" else 0.1)
        restart_s = 0.0 if values.get(PERSISTENT_WORKERS, True) else self.restart_s
        input_s = restart_s + (max(0.0, self.load_s / workers - own_s) if workers else self.load_s)
        wait_s = self.exchange_s * (2 if values["ddp.find_unused_parameters"] else 1)
        steps = spec.timing.steps
        window = {
            "marks": StepMarks([input_s] * steps, [own_s] * steps, [wait_s] * steps, {"forward": own_s * steps}, []),
            "input": InputTotals(input_s * steps, 0, 0, restart_s * steps, workers),
            "work": {},
        }
        flags = FlagSettings("transformers", values)
        facts = {
            "script": ScriptFacts(precision, batch, accumulation, True, 1, 0, False, strategy="ddp", flags=flags),
            "first_batches": [FirstBatches("indexed", workers, [[1], [2]])],
        }
        rate = spec.gpus * batch * accumulation / (input_s + own_s + wait_s) * (1 + len(self.commands) % 3 / 1000)
        seen = spec.but(accumulation=accumulation)
        made_up = add_launch("made-up", spec.gpus, rate, facts=facts, window=window, own_s=own_s, spec=seen)
        return dataclasses.replace(load(made_up.result, Result), finished_unix_s=time.time() + 10)


@pytest.fixture
def trainer(monkeypatch):
    Path("train.py").touch()
    made_up = MadeUpTrainer()
    monkeypatch.setattr("scaling.execution.launcher.launch", made_up)
    monkeypatch.setattr("scaling.execution.here.find_place", lambda *_: Place([Machine([], 64, "Made-up CPU")]))
    return made_up


@pytest.fixture
def tune(call):
    def tune(command, *words, gpus=1):
        done = call("tune", *script(command), f"gpus={gpus}", *KEYS, *words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return tune


def test_the_winner_is_given_as_flags_and_as_a_command(trainer, tune):
    trainer.load_s = 0.4
    trainer.restart_s = 0.05
    tuned = tune("train.py --dataloader_num_workers 0 --seed 1")
    flags = "--dataloader_num_workers 5 --dataloader_persistent_workers true"
    assert tuned["flags"] == flags.split() and tuned["gain"] == pytest.approx(5, rel=0.01)
    assert [change["kind"] for change in tuned["changes"]] == ["same", "order"]
    for words in (shlex.split(tuned["command"])[3:], [f"experiment={tuned['config_file']}"]):
        (request,) = read_requests(words)
        assert request.spec.model.command == f"train.py --seed 1 {flags}"


@pytest.mark.parametrize(
    ("allowed", "flags"),
    [
        ([], {"--ddp_find_unused_parameters"}),
        (["--allow=numerics"], {"--ddp_find_unused_parameters", "--bf16"}),
        (["--allow=batch"], {"--gradient_accumulation_steps"}),  # It leaves too little of the wait for the other.
    ],
)
def test_flags_that_alter_the_mathematics_need_to_be_allowed(trainer, tune, allowed, flags):
    trainer.exchange_s = 0.05
    tuned = tune("train.py", *allowed, gpus=2)
    assert set(tuned["flags"][::2]) == flags


def test_a_larger_batch_is_also_stated_in_the_config(trainer, tune):
    tuned = tune("train.py", "--allow=batch")
    assert ["batch_size=16", "model.command='train.py --per_device_train_batch_size 16'"] in [
        trial["overrides"] for trial in tuned["trials"]
    ]


def test_a_flag_that_the_script_overrides_is_not_offered(trainer, tune):
    trainer.load_s = 0.4
    trainer.overridden = {"--dataloader_num_workers": 0}
    tuned = tune("train.py")
    assert tuned["flags"] == tuned["overrides"] == []
    assert any("--dataloader_num_workers 5 is not offered" in note for note in tuned["notes"])


def test_the_users_values_for_a_flag_replace_the_searchs_own(trainer, tune):
    trainer.load_s = 0.4
    tune("train.py", "--try", "dataloader_num_workers=2")
    assert {command.partition("--dataloader_num_workers ")[2] for command in trainer.commands} == {"", "2"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("t.py --a_b --lr 1", "t.py --lr 1 --a_b true"),
        ("t.py --a-b=no --lr 1 --a_b no", "t.py --lr 1 --a_b true"),
        ("t.py --a_bc 2 --out {run_dir}", "t.py --a_bc 2 --out {run_dir} --a_b true"),
        ("accelerate launch --a_b no t.py", "accelerate launch --a_b no t.py --a_b true"),
    ],
)
def test_a_flag_is_replaced_and_not_repeated(command, expected):
    assert with_flags(command, {"--a_b": "true"}) == expected


@pytest.mark.parametrize(
    ("words", "is_noted"),
    [(None, True), (["--from_a_file", "1", "--dataloader_num_workers", "3"], True), (["--bf16", "1"], False)],
)
def test_only_what_a_frameworks_parser_reads_from_the_command_line_is_noted(monkeypatch, words, is_noted):
    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", argparse.ArgumentParser.parse_known_args)
    monkeypatch.setattr(command_line, "PARSED", {})
    monkeypatch.setattr(sys, "argv", ["train.py", "--dataloader_num_workers", "3"])
    command_line.watch_parsers()
    theirs = type("HfArgumentParser", (argparse.ArgumentParser,), {"__module__": "transformers.hf_argparser"})
    for parser_class, expected in ((argparse.ArgumentParser, False), (theirs, is_noted)):
        parser = parser_class()
        parser.add_argument("--dataloader_num_workers", type=int)
        parser.parse_known_args(words)
        assert ({"transformers": {"--dataloader_num_workers": 3}} if expected else {}) == command_line.PARSED


def test_a_watched_jobs_finding_names_its_flag():
    folder = add_job(plant=lambda step, rank: {"input": 0.2})
    for path in folder.iterdir():
        log = json.loads(path.read_text())
        log["training"]["workload"]["script"]["flags"] = {"framework": "transformers", "values": {"loader_workers": 0}}
        path.write_text(json.dumps(log))
    (finding,) = [finding for finding in summarized().curves[0].findings if finding.code == "input_bound"]
    assert "Try --dataloader_num_workers 2 (up to" in finding.message
    assert (finding.remedies[0].flags, finding.remedies[0].overrides) == (["--dataloader_num_workers", "2"], [])


@pytest.mark.slow
def test_a_real_trainers_settings_are_seen_and_its_finding_names_its_flag(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    start = f"{REPOSITORY}/tests/scripts/with_trainer_flags.py --use_cpu --report_to none --ddp_bucket_cap_mb 50"
    done = cli("run", *script(f"{start} --dataloader_num_workers 1"), "gpus=2", "warmup=3", "steps=8", "cluster=local")
    assert done.returncode == 0, done.stderr
    (run,) = load_runs(Path("outputs/default")).runs
    assert run.result.ranks[0].workload.script.flags.values == {
        "loader_workers": 1,
        PERSISTENT_WORKERS: False,
        PREFETCH_FACTOR: 2,
        "ddp.find_unused_parameters": True,
        "ddp.broadcast_buffers": True,
        "batch_size": 8,
        "accumulation": 1,
        "precision": "fp32",
    }
    (finding,) = [found for found in summarized("outputs/default").curves[0].findings if found.code == "input_bound"]
    assert "Try --dataloader_num_workers 2" in finding.message
    (request,) = read_requests([*script(start), *finding.remedies[0].overrides])
    assert request.spec.model.command == f"{start} --dataloader_num_workers 2"
