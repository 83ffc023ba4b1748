"""Libraries that write in native code, trackers, the model hub and object stores, under the guard."""

import http.server
import importlib.util
import json
import os
import threading
from pathlib import Path

import pytest

from tests.guard.support import guarded, output_of, write_files


def needs(*modules):
    """SCALING_TEST_PYTHON names a Python with the libraries that the project's own environment lacks."""
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    is_absent = bool(missing) and not os.environ.get("SCALING_TEST_PYTHON")
    return pytest.mark.skipif(is_absent, reason=f"it needs {', '.join(missing)}")


def test_torch_and_its_neighbours_save_over_real_files_and_into_new_folders_and_read_that_back():
    names = ["a.pt", "é.pt", "b.safetensors", "c.jit", "d.npy", "e.json", "f.parquet", "g.wav", "h.json", "i/.metadata"]
    write_files({f"real/{name}": "real" for name in names} | {"real/j.db": ""})
    code = """
        import importlib, os, sqlite3
        import numpy, pandas, safetensors.torch, soundfile, tokenizers, torch, torch.distributed.checkpoint as dcp
        x = torch.arange(3.0)
        for folder in ("real", os.path.abspath("new/inner")):
            os.makedirs(folder, exist_ok=True)
            at = lambda name: os.path.join(folder, name)
            for name in ("a.pt", "é.pt"):
                torch.save(x, at(name))
                assert torch.load(at(name), mmap=True).equal(x)
            safetensors.torch.save_file({"x": x}, at("b.safetensors"))
            assert safetensors.torch.load_file(at("b.safetensors"))["x"].equal(x)
            torch.jit.trace(torch.nn.ReLU(), x).save(at("c.jit"))
            assert torch.jit.load(at("c.jit"))(x).equal(x)
            numpy.save(at("d.npy"), x)
            numpy.load(at("d.npy"), mmap_mode="r+")[0] = 7
            assert numpy.load(at("d.npy"))[0] == 7
            tokenizers.Tokenizer(tokenizers.models.BPE()).save(at("e.json"))
            tokenizers.Tokenizer.from_file(at("e.json"))
            pandas.DataFrame({"x": [1]}).to_parquet(at("f.parquet"))
            assert len(pandas.read_parquet(at("f.parquet"))) == 1
            soundfile.write(at("g.wav"), x.numpy() / 4, 8000)
            assert len(soundfile.read(at("g.wav"))[0]) == 3
            with torch.profiler.profile() as profile:
                x + x
            profile.export_chrome_trace(at("h.json"))
            assert "traceEvents" in open(at("h.json")).read()
            dcp.save({"x": x}, checkpoint_id=at("i"))
            dcp.load(state := {"x": torch.zeros(3)}, checkpoint_id=at("i"))
            assert state["x"].equal(x)
            sqlite3.connect(at("j.db")).execute("create table t (x)")
            assert sqlite3.connect(at("j.db")).execute("select * from t").fetchall() == []
            torch.distributed.FileStore(at("k.store"), 2).set("key", "value")

        # The guard passes over a name that a library lacks, so this shows when one has moved.
        from scaling.guard.native import NATIVES
        for native in NATIVES:
            if importlib.util.find_spec(native.module.partition(".")[0]):
                for name in native.names.split():
                    found = eval(f"module.{name}", {"module": importlib.import_module(native.module)})
                    assert hasattr(found, "__wrapped__") or type(found).__name__ == "ForwardingMetaclass", name
    """
    output_of(code)


@needs("h5py", "lmdb", "cv2", "polars", "datasets")
def test_so_do_libraries_for_data():
    write_files({f"real/{name}": "real" for name in ("a.h5", "c.png", "d.parquet")})
    code = """
        import os
        import cv2, datasets, h5py, lmdb, numpy, polars
        for folder in ("real", "new/inner"):
            os.makedirs(folder, exist_ok=True)
            with h5py.File(f"{folder}/a.h5", "w") as file:
                file["x"] = [1]
            assert list(h5py.File(f"{folder}/a.h5")) == ["x"]
            with lmdb.open(f"{folder}/b") as store, store.begin(write=True) as change:
                change.put(b"key", b"value")
            assert lmdb.open(f"{folder}/b", readonly=True).begin().get(b"key") == b"value"
            cv2.imwrite(f"{folder}/c.png", numpy.zeros((2, 2), "uint8"))
            assert cv2.imread(f"{folder}/c.png").shape[0] == 2
            polars.DataFrame({"x": [1]}).write_parquet(f"{folder}/d.parquet")
            assert len(polars.read_parquet(f"{folder}/d.parquet")) == 1
            datasets.Dataset.from_dict({"x": [1]}).save_to_disk(f"{folder}/e")
            assert datasets.load_from_disk(f"{folder}/e").map(lambda row: {"y": 2})[0] == {"x": 1, "y": 2}
            assert len(datasets.Dataset.from_parquet(f"{folder}/d.parquet", cache_dir=f"{folder}/cache")) == 1
    """
    output_of(code)


@pytest.fixture
def server(monkeypatch):
    """Stands for every tracker's server, and lists the requests that reach it."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            requests.append(f"{self.command} {self.path}")
            if "/resolve/" not in self.path:
                return self.send_error(403)
            self.send_response(200)  # a file on the hub
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40, "Content-Length": "7"}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(b"weights")

        do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = answer

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{listening.server_port}"
        for name in ("SERVER", "MLFLOW_TRACKING_URI", "HF_ENDPOINT", "WANDB_BASE_URL", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, url)
        variables = {"COMET_URL_OVERRIDE": f"{url}/clientlib/", "COMET_API_KEY": "a" * 25, "WANDB_API_KEY": "a" * 40}
        variables |= {
            "WANDB_ERROR_REPORTING": "false",
            "COMET_ERROR_TRACKING_ENABLE": "false",
            "HF_TOKEN": "hf_made_up",
        }
        variables |= {
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        variables |= {"HOME": str(Path.cwd()), "XDG_CACHE_HOME": str(Path("outputs/cache").absolute())}
        for name, value in (variables | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
            monkeypatch.setenv(name, value)
        yield requests
        listening.shutdown()


def test_mlflow_and_the_hub_hear_nothing_unless_the_user_asks(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "the-real-run")
    write_files({"model/weights": ""})
    code = """
        import os, huggingface_hub as hub, mlflow
        with mlflow.start_run():
            mlflow.log_metric("loss", 1.0)
        mlflow.set_tracking_uri(os.environ["SERVER"])
        mlflow.set_experiment("mine")
        with mlflow.start_run() as run:
            mlflow.log_artifact("model/weights")
        mlflow.MlflowClient(os.environ["SERVER"]).log_param(run.info.run_id, "lr", 1)
        print(hub.create_repo("me/model").repo_id)
        hub.HfApi().upload_folder(repo_id="me/model", folder_path="model", run_as_future=True).result()
    """
    assert output_of(code).splitlines()[-1] == "me/model"
    assert server == []
    guarded("import huggingface_hub; huggingface_hub.create_repo('me/model')", uploads=True)
    assert "POST /api/repos/create" in server


def test_a_model_is_downloaded_once_into_the_shared_cache_and_each_time_into_a_folder_of_the_scripts(
    server, monkeypatch
):
    monkeypatch.delenv("HF_HOME", raising=False)
    code = """
        from huggingface_hub import hf_hub_download
        for name, place in (("a", {}), ("b", {"cache_dir": "mine"}), ("c", {"local_dir": "local"})):
            print(open(hf_hub_download("me/model", name, **place)).read())
    """
    assert output_of(code) == output_of(code) == "weights\n" * 3
    assert [request[-1] for request in server if request.startswith("GET /me")] == list("abcbc")


@needs("wandb")
def test_wandb_hears_nothing_even_where_the_script_insists(server):
    code = """
        import wandb
        wandb.login(key="b" * 40)
        with wandb.init(project="mine", mode="online", settings=wandb.Settings(mode="online")) as run:
            run.log({"loss": 1})
    """
    output_of(code)
    assert server == []


@needs("comet_ml", "neptune", "tensorboardX")
def test_nor_do_comet_and_neptune_and_tensorboard_gets_no_file(server):
    token = json.dumps({"api_address": os.environ["SERVER"], "api_url": os.environ["SERVER"], "api_key": "made-up"})
    code = """
        import base64, sys, comet_ml, neptune, tensorboardX
        comet_ml.login(api_key="b" * 25)
        for experiment in (lambda: comet_ml.Experiment(disabled=False), lambda: comet_ml.start(online=True)):
            experiment().log_metric("loss", 1)
            comet_ml.end()
        token = base64.b64encode(sys.argv[1].encode()).decode()
        with neptune.init_run(project="me/mine", api_token=token, mode="sync") as run:
            run["loss"].append(1)
        with tensorboardX.SummaryWriter("runs") as writer:
            writer.add_scalar("loss", 1, 1)
    """
    output_of(code, token)
    assert server == []


@pytest.mark.parametrize(
    "code",
    [
        "import fsspec, os; fsspec.open(os.environ['SERVER'] + '/me/model/last.pt', 'wb').open()",
        pytest.param(
            "import boto3; boto3.client('s3').put_object(Bucket='me', Key='model/last.pt')", marks=needs("boto3")
        ),
    ],
)
def test_a_checkpoint_for_an_object_store_stops_the_launch_first(server, code):
    assert "me/model/last.pt" in guarded(code).refusal
    assert server == []
