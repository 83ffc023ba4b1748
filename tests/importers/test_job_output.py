"""What a training job leaves is pointed to `scaling.watch`, and tables are still tables."""

import gzip
from pathlib import Path

import pytest

from tests.support import add_launch

POINTER = "python -m scaling.watch -- COMMAND"
STATE = b'{\n  "epoch": 1.0,\n  "log_history": [\n    {\n      "loss": 2.1,\n      "step": 10\n    }\n  ]\n}\n'
EVENTS = b'\x18\0\0\0\0\0\0\0\xa3\x7fK"\t\0\0\0\0\0\0\0\0\x1a\rbrain.Event:2'
METRICS = b"epoch,step,train_loss\n0,49,2.1\n0,99,1.9\n"
LOG = "".join(f"step {step} | loss 2.{step} | 310 ms | 1200 tokens/s\n" for step in range(5))
TABLE = "gpus,seconds\n1,100\n2,55\n"


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


@pytest.mark.parametrize(
    ("file", "content", "given", "kind"),
    [
        ("out/checkpoint-10/trainer_state.json", STATE, "out", "Trainer's folder"),
        ("state.json", STATE, "state.json", "Trainer's state"),
        ("out/runs/Jan01_node/events.out.tfevents.1.node", EVENTS, "out", "TensorBoard"),
        ("renamed", EVENTS, "renamed", "TensorBoard"),
        ("lightning_logs/version_0/metrics.csv", METRICS, "lightning_logs", "Lightning"),
        ("version_0/metrics.csv", METRICS, "version_0/metrics.csv", "Lightning"),
        ("slurm-123.out", b"Loading modules\n", "slurm-123.out", "job's log"),
        ("train.log", LOG.encode(), "train.log", "job's log"),
        ("train.log", LOG.encode("utf-16"), "train.log", "job's log"),
        ("train.log.gz", gzip.compress(LOG.encode(), mtime=0), "train.log.gz", "job's log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_jobs_output_is_pointed_to_watch_and_left_as_it_was(call, file, content, given, kind):
    write(file, content)
    before = set(Path().rglob("*"))
    done = call("summarize", given)
    message = " ".join(done.stderr.split())
    assert done.returncode == 2 and POINTER in message and kind in message and "--column" not in message
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("command", ["plan", "compare"])
def test_so_do_the_other_commands(call, command):
    write("train.log", LOG.encode())
    assert POINTER in " ".join(call(command, "train.log").stderr.split())


def test_a_table_in_a_log_is_read_or_gets_its_own_error(call):
    write("slurm-1.out", f"Loading modules\n{TABLE}".encode())
    assert call("plan", "slurm-1.out").returncode == 0
    write("slurm-1.out", f"{TABLE}4,-3\n".encode())
    done = call("plan", "slurm-1.out")
    assert done.returncode == 2 and "watch" not in done.stderr


def test_a_table_whose_cells_read_like_progress_is_asked_for_its_columns(call):
    write("runs.csv", b"run,a,b\nepoch 1,1,100\nepoch 1,2,55\nepoch 1,4,30\n")
    assert "no count of GPUs" in call("plan", "runs.csv").stderr


def test_a_study_with_a_scripts_event_files_is_a_study(call):
    for gpus in (1, 2):
        files = add_launch("study", gpus, 100 * gpus)
    write(files.folder / "events.out.tfevents.1.node", EVENTS)
    assert call("plan", "study").returncode == 0
