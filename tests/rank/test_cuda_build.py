"""The driver is made up. The commands and the probe are real."""

import os
import platform
from pathlib import Path

import pytest

from scaling.rank.probes.cuda_build import driver_problem, install_command, kernel_problem, login_node_warning
from scaling.record.machine import Build
from tests.support import cli

CUDA_13, CUDA_12, NO_CUDA = Build("2.14.1+cu130", "13.0"), Build("2.10.0+cu128", "12.8"), Build("2.13.0+cpu", None)
COMMAND = "-m pip install --force-reinstall torch==2.10.0 torchaudio==2.10.0"


@pytest.fixture(autouse=True)
def _x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


@pytest.mark.parametrize(
    ("command", "code"),
    [(["run", "gpus=1", "cluster=local"], 2), (["doctor"], 1), (["run", "gpus=8", "cluster=slurm", "dry_run=true"], 0)],
)
def test_an_old_driver_under_a_cuda_13_build_gets_the_command_that_mends_it(command, code):
    Path("pynvml.py").write_text(
        "import sys, platform\nsys.modules['torch'].version.cuda = '13.0'\nplatform.machine = lambda: 'x86_64'\n"
        "class NVMLError(Exception): ...\n"
        "def nvmlInit(): ...\ndef nvmlSystemGetDriverVersion(): return '550.54.15'\n"
    )
    environment = os.environ | {"PYTHONPATH": ".", "PATH": ""}
    done = cli(*command, "data.utterances=4", env=environment)
    said = done.stdout + done.stderr
    assert done.returncode == code
    assert "driver is 550.54.15" in said and "CUDA 13.0, which needs driver 580" in said and "module" not in said
    assert "torch" in said.partition("-m pip install")[2].partition("\n")[0].partition("torchaudio")[0]


@pytest.mark.parametrize(
    ("build", "driver", "mend"),
    [
        (CUDA_13, "579.1", COMMAND),
        (CUDA_13, "580.65.06", None),
        (CUDA_12, "525.60.13", None),
        (CUDA_12, "470.256.02", "--torch-backend=cu118 torch torchaudio"),
        (NO_CUDA, "580.65.06", COMMAND),
    ],
)
def test_a_build_needs_the_driver_of_its_major_version(build, driver, mend):
    problem = driver_problem(build, driver)
    assert mend in problem if mend else problem is None


@pytest.mark.parametrize(
    ("capability", "architectures", "mend"),
    [
        ((7, 0), ["sm_75", "sm_100", "compute_120"], COMMAND),
        ((6, 0), ["sm_70", "sm_90"], "--torch-backend=cu126"),
        ((10, 0), ["sm_50", "sm_90"], COMMAND),
        ((10, 0), ["sm_90", "compute_90"], None),
        ((8, 9), ["sm_86", "sm_90a"], None),
    ],
)
def test_a_gpu_that_the_build_has_no_kernels_for_is_named(capability, architectures, mend):
    problem = kernel_problem(CUDA_13, "Made-up GPU", capability, architectures)
    assert "no kernels for Made-up GPU" in problem and mend in problem if mend else problem is None


def test_on_arm_the_default_build_would_have_no_cuda(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert "--torch-backend=cu126" in install_command("550.54.15")


def test_a_login_node_without_a_driver_says_what_the_compute_nodes_need():
    assert "driver 580 or later on the compute nodes" in login_node_warning(CUDA_13, None)
    assert COMMAND in login_node_warning(CUDA_13, None) and COMMAND in login_node_warning(NO_CUDA, None)
    assert login_node_warning(CUDA_12, None) is None and login_node_warning(CUDA_13, "580.65.06") is None
