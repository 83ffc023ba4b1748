"""A search's changes, in the command that it prints and in the file that it writes."""

import shlex
import subprocess
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from scaling.config.request import command_line, read_requests
from scaling.errors import UsageError
from scaling.record.quoting import hydra_string
from scaling.tune.changes import ARGUMENT, as_experiment, as_overrides, changed
from scaling.tune.try_flag import read_try_flag


def config(*words):
    (request,) = read_requests(words)
    return request.spec.origin.config


def printed(command, **arguments):
    changes = {ARGUMENT + name: value for name, value in arguments.items()}
    return command_line(as_overrides({"model": {"command": command}}, changes))


def test_the_command_is_printed_as_the_manual_types_it():
    assert (
        printed("lm.py --batch {batch_size} --lr=1", accumulate="4", lr="2")
        == """python -m scaling.run model.command="'lm.py --batch {batch_size} --lr=2 --accumulate 4'\""""
    )


@given(st.text("a {}$`!\\'\"*;,=", min_size=1, max_size=8))
@example("${a}")
@example(r"\${a}")
def test_any_value_comes_through_the_shell_and_hydra_as_it_was(value):
    line = printed("lm.py", name=value).replace("python -m scaling.run", "printf %s", 1)
    override = subprocess.check_output(["bash", "-c", line], text=True)
    composed = OmegaConf.create({"command": OverridesParser.create().parse_override(override).value()})
    assert shlex.split(composed.command) == ["lm.py", "--name", value]


@given(st.text("aé \\'\",", min_size=1, max_size=8))
def test_hydra_reads_a_keys_value_as_it_was(value):
    for override in (f"label={hydra_string(value)}", *as_overrides({}, {"label": value})):
        assert OverridesParser.create().parse_override(override).value() == value


@pytest.mark.parametrize(
    "words",
    [
        ["cluster=slurm", "cluster.account='0123'", "cluster.time=12:00:00", "study=2022_011", "output_dir=my runs"],
        ["cluster.partition=big", "cluster.setup=['source ${HOME}/env.sh']"],
        ["cluster=manual", "cluster.gpus_per_node=4", "model=ds2_tiny", "data=synthetic"],
        ["cluster=local", "model=mlp", "global_batch_size=64"],
        ["model=script", r"model.command='train.py --log \${name} --lr 1e-3'", "label='1e3'"],
    ],
)
def test_the_config_file_asks_for_the_same_as_the_command(words):
    Path("train.py").touch()
    Path(file := "tuned (a=b), é.yaml").write_text(as_experiment(changed(config(*words), {"threads": 3})))
    assert config(f"experiment={file}") == config(*words, "threads=3")


def test_the_command_line_overrules_the_config_files_cluster():
    Path("tuned.yaml").write_text(as_experiment(config("cluster.partition=big")))
    assert config("experiment=tuned.yaml", "cluster=slurm") == config("cluster=slurm", "cluster.partition=big")


FACTORY = {"model": {"factory": "a.py:build", "option": 1}}
SCRIPT = {"model": {"command": "a.py"}}


@pytest.mark.parametrize(
    ("words", "values"),
    [
        (["model.option=3e-4,1e3,2.0,7"], [0.0003, 1000.0, 2.0, 7]),
        (["model.option=off,no,false,null"], ["off", "no", False, None]),
        (["model.option=[4,8]"], [[4, 8]]),
        (["model.option=[4,8], [a,[1.5]], {b:1}"], [[4, 8], ["a", [1.5]], {"b": 1}]),
        (["model.option='1e3','a,b',''"], ["1e3", "a,b", ""]),
        (["model.option=1,2", "+model.option=2,3"], [1, 2, 3]),
        (["model.option=range(2,7,2)"], [2, 4, 6]),
        ({"model.option": [[4, 8], "a,b", 3e-4, True]}, [[4, 8], "a,b", 0.0003, True]),
    ],
)
def test_values_to_try_are_read_and_printed_as_an_overrides_are(words, values):
    assert repr(read_try_flag(words, FACTORY)) == repr({"model.option": values})
    for value in values:
        (override,) = as_overrides(FACTORY, {"model.option": value})
        assert repr(OverridesParser.create().parse_override(override).value()) == repr(value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3e-4,007, 3.10,True,off", ["3e-4", "007", "3.10", "True", "off"]),
        ("[4,8],'a,b'", ["[4,8]", "a,b"]),
        ("range(1,3)", ["1", "2"]),
    ],
)
def test_a_scripts_argument_gets_its_values_as_they_were_typed(text, words):
    assert read_try_flag([f"--size={text}"], SCRIPT) == {f"{ARGUMENT}--size": words}


@pytest.mark.parametrize(
    "text", ["", "[planted", "planted,,2", "range(1000000000)", "glob(*)", "interval(0,1)", "${planted}", "nan"]
)
def test_values_that_cannot_be_tried_are_refused_without_being_shown(text):
    with pytest.raises(UsageError) as refusal:
        read_try_flag([f"model.option={text}"], FACTORY)
    assert "planted" not in str(refusal.value)
