"""No file that a study leaves holds a secret, and the user's code still gets it."""

import gzip
import hashlib
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scaling.config.request import read_requests
from scaling.errors import UsageError
from scaling.execution.scrubbing import scrub
from scaling.record.secret_patterns import hide_secrets
from scaling.record.secrets import forgotten_afterwards, reveal_secrets
from scaling.record.work import setting_of
from scaling.tune import changes
from scaling.tune.try_flag import read_try_flag
from tests.support import FACTORIES, REPOSITORY, cli, statuses

PLANTED = {name: f"planted-{name}-7731" for name in ("flag", "word", "url", "variable", "unnamed", "setup", "store")}
TELLTALE = f"""
import hashlib, os, runpy, sys
print(sys.argv, dict(os.environ), flush=True)
open(sys.argv[1] + "/arguments.txt", "w").write(repr(sys.argv))
given = hashlib.sha256(" ".join(sys.argv[2:]).encode()).hexdigest()
import torch
torch.save({{"args": sys.argv}}, sys.argv[1] + "/last.pt")
open("real.pt", "w").write("changed")
open("seen", "w").write(given + os.environ.get("A_TOKEN", "")[-4:])
if os.path.exists("fail"):
    raise ValueError(sys.argv)
del sys.argv[1:]
runpy.run_path({str(REPOSITORY / "tests" / "scripts" / "plain.py")!r})
"""


@pytest.fixture(autouse=True)
def _environment():
    before = dict(os.environ)
    os.environ.update(MY_TOKEN=PLANTED["variable"], THING=PLANTED["unnamed"])
    with forgotten_afterwards():
        yield
    os.environ.clear()
    os.environ.update(before)


def run_and_search(*overrides):
    Path("train.py").write_text(TELLTALE)
    Path("real.pt").write_text("real")
    template = "--api-key={flag} --token {word} --db postgres://me:{url}@db/x --a {variable} --b {unnamed}"
    typed = template.format(**PLANTED | {"variable": "${oc.env:MY_TOKEN}", "unnamed": "${oc.env:THING}"})
    keys = ["device=cpu", "gpus=1", "batch_size=8", "repeats=1", "warmup=1", "steps=3", "model=script"]
    keys += ["guard.writable=[seen]"]
    done = cli("run", *keys, f"model.command='train.py {{run_dir}} {typed}'", *overrides)
    assert Path("seen").read_text()[:64] == hashlib.sha256(template.format(**PLANTED).encode()).hexdigest(), done.stderr
    left = {path: path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file()}
    assert any(b"--api-key=***" in content for path, content in left.items() if path.name == "launch.log")
    assert [path for path, content in left.items() if b"planted" in content] == []
    assert "planted" not in done.stdout + done.stderr
    assert Path("real.pt").read_text() == "real"


@pytest.mark.slow
def test_a_local_run_and_a_failed_one_leave_no_secret():
    run_and_search()
    assert Path("outputs/mlflow.db").is_file()
    Path("fail").touch()
    os.environ["MLFLOW_TRACKING_URI"] = f"nothing://me:{PLANTED['store']}@localhost/mlflow"
    run_and_search()
    assert statuses() == [(1, "ok"), (1, "failed")]


@pytest.mark.slow
def test_a_slurm_run_leaves_no_secret(slurm):
    lines = ["set -x", 'wandb() { echo "$@"; }', "wandb login planted-login-7731"]
    lines += [f"export A_TOKEN='{PLANTED['setup']}'", "env"]
    Path("site.yaml").write_text(f"setup: {json.dumps(lines)}")
    run_and_search("cluster=slurm", "cluster.site=site.yaml", "cluster.wait=true")
    assert statuses() == [(1, "ok")] and Path("seen").read_text().endswith("7731")
    assert "\nlogin ***\n" in Path("outputs/default/jobs/001/slurm.log").read_text()


def spec_of(arguments):
    return read_requests(["model=script", f"model.command='{FACTORIES} {arguments}'"])[0].spec


@pytest.mark.parametrize(
    "arguments",
    [
        "--password {}",
        "--hf_token={}",
        "wandb.api_key={}",
        '--client-secret "{} and more"',
        "--data https://host/set?user=me&token={}",
        '--header "Authorization: Bearer {}"',
        "--with hf_{}",
        "--key {}",
        "--env=HF_TOKEN={}",
        "--env A=1,WANDB_API_KEY={},B=2",
        '--db "host=h password={} port=1"',
        "--opts WANDB.API_KEY {} SOLVER.LR 0.1",
        "--db-pass {}",
        "--dbpass {}",
        "--api_keys {}",
        "--user=me:{}",
        "--header X-Api-Key:{}",
        '--db "host=h password = a,{}"',
        "--env=DB_PASSWORD=ab){}",
        '--cfg "{{token: {}}}"',
        "--dbPassword={}",
        "--data s3://ID:{}/cd@bucket/set",
        "--data s3://ID:12/{}@bucket/set",
        '--header "Authorization: token {}"',
        '--header "X-Api-Key: {}"',
        '--store "AccountName=me;AccountKey={}/+a==;EndpointSuffix=x"',
        '--json "{{\\"hf_token\\": \\"{}\\"}}"',
        "--token {0} --name run-{0}",
    ],
)
def test_another_key_is_the_same_work(arguments):
    first, second = (spec_of(arguments.format(key)) for key in ("a1b2c3d4e5f6g7h8i9", "z9y8x7w6v5u4t3s2r1"))
    assert setting_of(first) == setting_of(second) and "z9y8" not in repr(second)
    assert "z9y8x7w6v5u4t3s2r1" in reveal_secrets(second.model.args["command"])


@pytest.mark.parametrize(
    "flag", ["--pad-token", "--experts-per-token", "--sort-key", "--max-tokens", "--tokenizer", "--second-pass"]
)
def test_a_setting_is_no_secret(flag):
    assert spec_of(f"{flag} longest --use-token --fast").model.args["command"].endswith("longest --use-token --fast")


@pytest.mark.parametrize(
    "arguments",
    [
        "--level token data.txt",
        "--mode login something",
        "--pool avg_token --batch_size 8",
        "--opts MODEL.DIST_TOKEN avg",
        "--num_pass 100000 --render_pass depth --signature rough",
        '--prompt "next token: hello"',
        "--data http://host:8080/set@main",
        "--opts MODEL.PAD_TOKEN zero DATA.KEY image",
        "--filter low_pass=butter,sort_key=length",
    ],
)
def test_nor_is_what_only_looks_like_one(arguments):
    assert spec_of(arguments).model.args["command"].endswith(arguments)


@given(
    st.text("ab1:/@=;, '\"-_{}")
    | st.lists(st.sampled_from(["token", "=", " ", "://", ":", "@", "x1y2z3"])).map("".join)
)
def test_what_is_hidden_can_be_put_back(text):
    found = []
    masked = hide_secrets(text, lambda secret: found.append(secret) or "\0")
    assert masked.replace("%", "%%").replace("\0", "%s") % tuple(found) == text


@pytest.mark.parametrize(
    "line",
    [
        "wandb login {}",
        "module load x && python -m wandb login --relogin {}; echo done",
        "echo {} | wandb login",
        "(wandb login {}>/dev/null)",
        "docker login -u me -p {} registry",
        "aws configure set aws_secret_access_key {}",
        "curl -u me:{} host",
        "export PGPASSWORD={}",
    ],
)
def test_a_set_up_line_keeps_no_key(line):
    (request,) = read_requests([f"cluster.setup=['{line.format('planted7731')}']"])
    assert "planted" not in repr(request)


def test_a_key_among_sbatchs_flags_is_refused_without_being_shown():
    with pytest.raises(UsageError, match=r"^cluster\.extra_flags holds a key") as refusal:
        read_requests(["cluster.extra_flags=['--export=ALL,HF_TOKEN=planted7731']"])
    assert "planted" not in str(refusal.value)


def test_an_exported_key_is_known_under_any_flag():
    assert "planted" not in repr(spec_of(f"--unlock {PLANTED['variable']}"))


def test_the_values_to_try_keep_no_key_and_still_reach_the_script():
    config = spec_of("--db none").origin.config
    also = read_try_flag(["api-key=planted-1,planted-2", "db=postgres://me:planted-3@host"], config)
    changed = changes.changed(config, {key: values[-1] for key, values in also.items()})
    assert "planted" not in repr([also, changed])
    assert reveal_secrets(changed["model"]["command"]).endswith("--db postgres://me:planted-3@host --api-key planted-2")


def test_a_checkpoint_loses_its_key_and_still_loads():
    key, folder = "planted/é-7731", Path("run")
    folder.mkdir()
    torch.save({"key": key, "weights": torch.arange(5.0)}, folder / "a.pt")
    np.savez(folder / "b.npz", key=key)
    (folder / "c.pkl").write_bytes(pickle.dumps(key))
    (folder / "d.json").write_text(json.dumps(key))
    np.savez_compressed(folder / "e.npz", key=key)
    (folder / "f.gz").write_bytes(gzip.compress(key.encode()))
    (folder / "g.gz").write_bytes(gzip.compress(b"clean"))
    (folder / "run-planted-2").mkdir()
    Path("users").write_text(key)
    os.link("users", folder / "h")
    (folder / "i").symlink_to(Path("users").absolute())
    assert sorted(path.name for path in scrub(folder, [key, "planted-2"])) == ["e.npz", "f.gz"]
    saved = torch.load(folder / "a.pt", mmap=True)
    assert saved["weights"].equal(torch.arange(5.0)) and zipfile.ZipFile(folder / "a.pt").testzip() is None
    texts = [saved["key"], str(np.load(folder / "b.npz")["key"]), pickle.loads((folder / "c.pkl").read_bytes())]
    assert set("".join([*texts, json.loads((folder / "d.json").read_text()), (folder / "h").read_text()])) == {"*"}
    assert Path("users").read_text() == key and (folder / "run-***").is_dir() and (folder / "g.gz").exists()


def test_a_variable_that_may_be_a_setting_is_hidden_and_still_makes_a_curve():
    first = spec_of("--model ${oc.env:THING}")
    os.environ["THING"] = "another-model"
    assert setting_of(first) != setting_of(spec_of("--model ${oc.env:THING}")) and "planted" not in repr(first)


@pytest.mark.parametrize("row", ["--db-pass planted7731", "--opts WANDB.API_KEY planted7731", '--token "planted 7731"'])
def test_a_row_of_arguments_in_one_value_keeps_no_key(row):
    spec = read_requests(["model=custom", f"model.factory='{FACTORIES}:sleeper'", f"+model.extra='{row}'"])[0].spec
    assert "planted" not in repr(spec) and reveal_secrets(spec.model.args) == {"extra": row}


def test_a_factorys_arguments_are_hidden_too_and_any_variable_can_be_named():
    keys = ["model=custom", f"model.factory='{FACTORIES}:sleeper'", "+model.hub={token:abcdefg}"]
    spec = read_requests([*keys, "+model.other='{secret:THING}'"])[0].spec
    assert "abcdefg" not in repr(spec)
    assert reveal_secrets(spec.model.args) == {"hub": {"token": "abcdefg"}, "other": PLANTED["unnamed"]}
    with pytest.raises(UsageError, match="UNSET is not in the environment"):
        read_requests([*keys, "+model.other='{secret:UNSET}'"])
