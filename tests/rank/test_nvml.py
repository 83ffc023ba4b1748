"""The real bindings, over made-up GPUs."""

import threading
import time
from pathlib import Path

import pynvml
import pytest
from mlflow import MlflowClient

from scaling.analysis.curves.gpu import gpu_figures
from scaling.rank.probes import nvml
from scaling.record.result import GpuReadings, GpuSample
from tests.ranks import made_up_nvml, unsupported
from tests.support import add_launch, summary_of


@pytest.fixture
def readers(monkeypatch):
    monkeypatch.setattr(nvml, "INTERVAL_S", 0.01)
    monkeypatch.setattr(nvml, "MIN_ENERGY_WINDOW_S", 0.3)
    with made_up_nvml() as threads:
        yield threads
        monkeypatch.undo()  # a test's own patches lie on top of those


def watch(uuid, seconds, before_s=0.0):
    sampler = nvml.GpuSampler(uuid)
    time.sleep(before_s)
    sampler.start()
    time.sleep(seconds)
    return sampler.stop()


def test_only_active_nvlinks_count(readers, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNvLinkState", lambda gpu, link: link % 2 if link < 12 else unsupported())
    assert (nvml.active_nvlinks("GPU-mine"), nvml.active_nvlinks("GPU-absent")) == (6, None)


def test_a_rank_reads_its_own_gpu_over_the_window_and_off_its_thread(readers):
    gpu = gpu_figures(watch("GPU-mine", 1.0, before_s=1.0))
    assert gpu.energy_j == pytest.approx(300, rel=0.4)
    assert (gpu.power_w, gpu.utilization, gpu.peak_memory_bytes) == (300, pytest.approx(0.85), 2**30)
    assert (gpu.peak_temperature_c, gpu.sm_clock_mhz, gpu.memory_clock_mhz) == (70, 1400, 1200)
    assert gpu.throttle_reasons == ["power_cap"]  # idle is not throttled
    assert readers and threading.current_thread() not in readers


def test_an_unsupported_reading_is_null_alone(readers, monkeypatch):
    for name in ("TotalEnergyConsumption", "UtilizationRates", "CurrentClocksEventReasons"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda gpu: 0x1)
    gpu = gpu_figures(watch("GPU-part", 0.5))
    assert (gpu.energy_j, gpu.utilization, gpu.power_w, gpu.throttle_reasons) == (None, None, 50, [])


def test_a_window_too_short_for_the_counter_has_no_energy(readers, monkeypatch):
    monkeypatch.setattr(nvml, "MIN_ENERGY_WINDOW_S", 60)
    assert watch("GPU-mine", 0.05).energy_j is None


def test_a_long_window_keeps_a_bounded_number_of_samples(readers, monkeypatch):
    monkeypatch.setattr(nvml, "MAX_SAMPLES", 8)
    assert 4 <= len(watch("GPU-mine", 1.0).samples) < 8


def test_no_driver_or_no_such_gpu_is_no_error():
    assert watch("GPU-00000000-0000-0000-0000-000000000000", 0) is None
    assert watch(None, 0) is None


@pytest.mark.slow
def test_readings_reach_the_summary_and_mlflow_with_joules_per_sample(call):
    gpu = GpuReadings(120.0, [GpuSample(0.5, 0.9, 2**30, 300.0, 70.0, 1400.0, None, ["power_cap"])])
    add_launch("study", 1, 100, window={"gpu": GpuReadings(None, [])})
    add_launch("study", 2, 190, window={"gpu": gpu})  # 40 samples a rank
    assert "J/sample" in call("summarize", "study").stdout
    unknown, known = summary_of("study")["curves"][0]["points"]
    fields = ("joules_per_sample", "gpu_utilization", "gpu_power_w", "throttle_reasons")
    assert [known[name] for name in fields] == [3, 0.9, 300, ["power_cap"]]
    assert [unknown[name] for name in fields] == [None] * 4
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("study").experiment_id], "params.gpus = '2'")
    assert (run.data.metrics["joules_per_sample"], run.data.metrics["gpu_peak_temperature_c/rank_1"]) == (3, 70)
    assert "gpu_memory_clock_mhz/rank_0" not in run.data.metrics
    assert run.data.tags["scaling.throttle_reasons"] == "power_cap"
