"""A search's changes, in the command that it prints."""

import shlex
import subprocess

from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from scaling.config.changes import ARGUMENT, as_overrides
from scaling.config.request import command_line
from scaling.record.quoting import hydra_string


def printed(command, **arguments):
    changes = {ARGUMENT + name: value for name, value in arguments.items()}
    return command_line(as_overrides({"model": {"command": command}}, changes))


def test_the_command_is_printed_as_the_manual_types_it():
    assert (
        printed("lm.py --batch {batch_size} --lr=1", accumulate="4", lr="2")
        == """python -m scaling.run model.command="'lm.py --batch {batch_size} --lr=2 --accumulate 4'\""""
    )


@given(st.text("a {}$`!\\'\"*;,=", min_size=1, max_size=8))
def test_any_value_comes_through_the_shell_and_hydra_as_it_was(value):
    line = printed("lm.py", name=value).replace("python -m scaling.run", "printf %s", 1)
    override = subprocess.check_output(["bash", "-c", line], text=True)
    assert shlex.split(OverridesParser.create().parse_override(override).value()) == ["lm.py", "--name", value]


@given(st.text("aé \\'\",", min_size=1, max_size=8))
def test_hydra_reads_a_keys_value_as_it_was(value):
    for override in (f"label={hydra_string(value)}", *as_overrides({}, {"label": value})):
        assert OverridesParser.create().parse_override(override).value() == value
