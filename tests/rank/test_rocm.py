"""AMD's GPUs are made up, with the properties that a ROCm build of torch gives for them."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.torch_version import TorchVersion

from scaling.analysis.curves.mfu import known_peak
from scaling.errors import UsageError
from scaling.rank import precision
from scaling.rank.probes import environment, rocm
from scaling.rank.probes.machine import look_at_machine
from scaling.record.machine import ProbeRequest
from tests.config.support import plan
from tests.support import add_launch, summarized

GPU = torch.device("cuda", 0)
POWERSGD = "ddp.compression=powersgd"


@pytest.fixture
def amd(monkeypatch):
    """Makes torch a ROCm build. Call it to add two GPUs that have no UUID of their own, and get the probe's answer."""
    monkeypatch.setattr(torch.version, "hip", "6.4.43484")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0+rocm6.4"))
    monkeypatch.setattr(rocm, "SYSFS", Path("sys"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def add_gpus(architecture="gfx90a", name="AMD Instinct MI250X"):
        properties = SimpleNamespace(
            name=name,
            major=9,
            minor=0,
            gcnArchName=f"{architecture}:sramecc+:xnack-",
            uuid="58580000-0000-0000-0000-000000000000",
            total_memory=2**36,
            multi_processor_count=110,
        )
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["gfx90a", "gfx942"])
        return probe()

    return add_gpus


def probe():
    return look_at_machine("node", 0, 0, ProbeRequest([], []))


def test_a_rank_is_described_without_nvml_or_output(amd, capfd):
    Path("sys/module/amdgpu").mkdir(parents=True)
    Path("sys/module/amdgpu/version").write_text("6.10.5\n")
    machine = amd()
    assert (len(machine.gpus), machine.driver, machine.cuda_problem) == (2, "6.10.5", None)
    described = environment.describe_environment(GPU)
    assert (described.driver, described.nvlinks, described.compute_units) == ("6.10.5", None, 110)
    assert described.is_rocm and described.versions["cuda"] is None
    assert capfd.readouterr() == ("", "")


def test_gpus_with_one_uuid_are_told_apart_however_they_are_picked(amd, monkeypatch):
    amd()
    first, second = (environment.gpu_uuid(torch.device("cuda", index)) for index in (0, 1))
    assert first != second
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,0")
    assert environment.gpu_uuid(GPU) == second
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert environment.gpu_uuid(GPU) == first
    assert rocm.pci_address(SimpleNamespace(pci_domain_id=0, pci_bus_id=193, pci_device_id=0)) == "0000:c1:00.0"


@pytest.mark.parametrize(
    ("architecture", "overrides", "expected"),
    [
        ("gfx90a", ["model=mlp"], "bf16"),
        ("gfx906", ["model=mlp"], "fp16"),
        ("gfx90a", [POWERSGD], "fp32"),
        ("gfx942", [POWERSGD], "tf32"),
    ],
)
def test_auto_precision_goes_by_the_architecture(amd, architecture, overrides, expected):
    (spec,) = plan(amd(architecture), "gpus=2", "repeats=1", *overrides)
    assert spec.training.precision == expected


def test_tf32_is_neither_accepted_nor_recorded_where_it_would_not_run(amd, monkeypatch):
    monkeypatch.setattr(precision, "_allows_tf32", lambda settings, fallback: True)
    with pytest.raises(UsageError, match="tf32 needs an MI300"):
        plan(amd("gfx90a"), "gpus=2", "precision=tf32")
    assert not precision.products_use_tf32(GPU)
    amd("gfx942")
    assert precision.products_use_tf32(GPU) and not precision.cudnn_uses_tf32([nn.Conv2d(1, 1, 1)], [], GPU)
    monkeypatch.setattr(torch, "__version__", "2.9.1+rocm6.4")
    assert not precision.products_use_tf32(GPU)
    monkeypatch.setenv("HIPBLASLT_ALLOW_TF32", "1")
    assert precision.products_use_tf32(GPU)


def test_instinct_gpus_that_torch_misses_are_explained(amd, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("scaling.rank.probes.nvml.driver_version", lambda: None)
    properties = Path("sys/class/kfd/kfd/topology/nodes/1/properties")
    properties.parent.mkdir(parents=True)
    properties.write_text("simd_count 32\ngfx_target_version 90012\n")  # a laptop's graphics
    assert probe().cuda_problem is None
    properties.write_text("simd_count 440\ngfx_target_version 90010\n")
    assert "ROCR_VISIBLE_DEVICES" in probe().cuda_problem
    monkeypatch.setattr(torch.version, "hip", None)
    assert "Use a ROCm build" in probe().cuda_problem


@pytest.mark.parametrize(
    ("variables", "gpus", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": "4,5"}, 1, None),
        ({"HIP_VISIBLE_DEVICES": "4,5,6"}, 2, "4,5"),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6"}, 2, "0,1"),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6"}, 0, "-1"),
    ],
)
def test_unused_gpus_are_hidden_from_rocm_too(variables, gpus, expected):
    assert rocm.hip_visibility(variables, gpus).get("HIP_VISIBLE_DEVICES") == expected


@pytest.mark.parametrize(
    ("name", "units", "gigahertz", "operations_per_cycle"),
    [
        ("MI100", 120, 1.502, {"fp32": 256, "fp16": 1024, "bf16": 512}),
        ("MI210", 104, 1.7, {"fp32": 256, "bf16": 1024}),
        ("MI250X", 110, 1.7, {"fp32": 256, "bf16": 1024}),
        ("MI250X/MI250", 110, 1.7, {"bf16": 1024}),
        ("MI250X / MI250", 104, 1.7, {"fp32": 256, "bf16": 1024}),
        ("MI300A", 228, 2.1, {"fp32": 256, "tf32": 1024, "bf16": 2048}),
        ("MI300X", 304, 2.1, {"fp32": 256, "tf32": 1024, "bf16": 2048}),
        ("MI325X", 304, 2.1, {"fp16": 2048}),
        ("MI350X", 256, 2.2, {"fp32": 256, "bf16": 4096}),
        ("MI355X", 256, 2.4, {"fp32": 256, "bf16": 4096}),
    ],
)
def test_a_peak_follows_from_the_units_and_the_clock(name, units, gigahertz, operations_per_cycle):
    for dtype, operations in operations_per_cycle.items():
        expected = units * gigahertz * 1e9 * operations
        assert known_peak(f"AMD Instinct {name}", dtype, units) == pytest.approx(expected, rel=2e-3)


def test_a_partition_or_an_unclear_name_has_no_peak():
    assert known_peak("AMD Instinct MI300X", "bf16", 38) is None
    assert known_peak("AMD Instinct MI250X/MI250", "bf16") is None
    assert known_peak("AMD Radeon Graphics", "bf16", 304) is None


def test_a_curve_has_the_mfu_of_one_die_and_says_that_it_is_untested():
    die = {"device_name": "AMD Instinct MI250X/MI250", "compute_units": 110, "versions": {"rocm": "6.4"}}
    work = {"work": {"flops": 191.5e12 / 2}}  # in a window of one second
    add_launch("study", 1, 40, environment=die, window=work, device="cuda", precision="bf16")
    (curve,) = summarized().curves
    assert curve.points[0].mfu == pytest.approx(0.5)
    assert any("untested on AMD" in note and "two dies" in note for note in curve.notes)
