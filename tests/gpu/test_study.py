"""The default study, as a user's first command runs it. On the CPU, its layers are narrow and its clips short."""

import json

import pytest

from tests.gpu.support import BACKENDS, SMALL, launched
from tests.support import cli, summary_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(device_type, tmp_path_factory):
    size = [*SMALL, "model.hidden_size=32", "model.conv_channels=4", "time_cap_s=2"] if device_type == "cpu" else []
    place = f"output_dir='{tmp_path_factory.mktemp('outputs')}'"
    return launched(
        "time_cap_s=12", *size, place, "gpus=1", f"device={device_type}", "profile=true", "peak_tflops=measure"
    )


def test_ds2_trains_in_the_precision_on_record(run, device_type, record_property):
    (rank,) = run.result.ranks
    rate = rank.window.samples / rank.window.window_s
    record_property(
        "launch", {"samples_per_s": rate, "precision": run.spec.training.precision, "dtypes": rank.workload.dtypes}
    )
    record_property("environment", vars(rank.environment))
    assert (run.spec.model.name, rank.environment.backend) == ("ds2", BACKENDS[device_type])
    assert (
        rank.workload.dtypes["SummedBidirectional"]
        == {"fp16": "float16", "fp32": "float32"}[run.spec.training.precision]
    )
    assert not rank.workload.optimizer_waits


def test_its_clocks_agree(run):
    (rank,) = run.result.ranks
    assert sum(rank.window.step_s) == pytest.approx(rank.window.window_s, rel=0.1)
    assert sum(rank.window.marks.totals_s.values()) == pytest.approx(rank.window.window_s, rel=0.1)
    assert sum(bucket.bytes for bucket in rank.diagnosis.buckets) == 4 * rank.workload.parameters


def test_its_trace_has_the_devices_work(run, device_type):
    events = json.loads(run.files.trace(0).read_text())["traceEvents"]
    assert {"cpu": "cpu_op", "cuda": "kernel"}[device_type] in {event.get("cat") for event in events}


def test_nvml_saw_the_gpu_at_work(run, device_type, record_property):
    (rank,) = run.result.ranks
    if device_type == "cpu" or rank.environment.is_rocm:
        pytest.skip("NVML reads only NVIDIA's GPUs")
    assert rank.environment.driver and rank.window.gpu.samples
    record_property("last reading", vars(rank.window.gpu.samples[-1]))
    if None in (rank.window.gpu.energy_j, rank.window.gpu.samples[-1].utilization):
        pytest.skip("this GPU reports no energy or no utilisation, as under MIG")
    assert max(sample.utilization or 0.0 for sample in rank.window.gpu.samples) > 0.2
    assert 20 < rank.window.gpu.energy_j / rank.window.window_s < 1500  # watts


def test_it_is_summarized(run):
    for package in ("scipy", "matplotlib", "jinja2"):
        pytest.importorskip(package, reason=f"the summary needs {package}")
    done = cli("summarize", run.files.study_dir, "--no-mlflow")
    assert done.returncode == 0, done.stderr
    ((point,),) = (curve["points"] for curve in summary_of(run.files.study_dir)["curves"])
    assert point["samples_per_step"] == run.spec.training.batch_size
    (rank,) = run.result.ranks
    assert point["mfu"] == pytest.approx(rank.window.work["flops"] / rank.window.window_s / rank.peak_flops_per_s)
    assert 0 < point["mfu"] < 1
