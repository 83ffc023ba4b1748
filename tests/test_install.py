"""The wheel, installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY, summary_of


@pytest.mark.slow
def test_the_wheel_runs_the_quickstart_from_an_empty_folder(tmp_path):
    def run(*arguments, **options):
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=900, **options)
        assert done.returncode == 0, done.stderr
        return done

    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", REPOSITORY)  # by way of the sdist
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
        *Path("dist").glob("*.whl"),
    )
    assert Path("site/scaling/launch/study.sbatch").is_file()
    Path("empty").mkdir()
    options = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = run(sys.executable, "-c", "from scaling.paths import shipped; print(shipped('conf'))", **options)
    assert where.stdout.strip() == str(tmp_path / "site" / "scaling" / "conf")

    done = run(tmp_path / "site" / "bin" / "scaling", "run", **options)
    assert "Found no GPU. Running experiment=quickstart" in done.stderr
    assert "Warning" not in done.stderr
    assert Path(done.stdout.partition("\nPlot: ")[2].splitlines()[0]).is_file()
    (curve,) = summary_of("empty/outputs/quickstart")["curves"]
    assert [(point["gpus"], point["launches"]) for point in curve["points"]] == [(1, 3), (2, 3)]
    low, high = curve["points"][1]["speedup_ci"]
    assert low < curve["points"][1]["speedup"] < high
    assert {"CPU ranks", "synthetic data"} < set(curve["notes"])
    assert Path("empty/outputs/mlflow.db").is_file()
