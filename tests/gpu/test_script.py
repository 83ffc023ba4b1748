import shutil

import pytest

from tests.gpu.support import BACKENDS, launched
from tests.support import REPOSITORY, script


def test_a_launch_of_a_script_sees_its_precision_and_phases(device_type):
    shutil.copy(REPOSITORY / "tests" / "scripts" / "plain.py", "train.py")
    run = launched(*script("train.py --habits mixed"), f"device={device_type}", "gpus=1", "time_cap_s=1")
    (rank,) = run.result.ranks
    assert (run.spec.training.precision, rank.environment.backend) == ("fp16", BACKENDS[device_type])
    assert sum(rank.window.step_s) == pytest.approx(rank.window.window_s, rel=0.1)
    assert all(rank.window.marks.totals_s[phase] > 0 for phase in ("input", "forward", "backward", "optimizer"))
    assert sum(bucket.bytes for bucket in rank.diagnosis.buckets) == 4 * rank.workload.parameters
