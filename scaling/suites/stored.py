"""`suite.json`: the table that a suite was last asked for. Its figures come from the study's runs."""

from dataclasses import dataclass
from pathlib import Path

from scaling.record.serial import load, save

FILE = "suite.json"


@dataclass(frozen=True)
class Cell:
    """One cell of a suite's table: a model on one kind of hardware, in one mode."""

    model: str
    hardware: str  # "cpu8" for 8 threads, "gpu" or "all_gpus"
    mode: str | None  # under convnet
    gpus: int = 1
    setting: str | None = None  # the hash of its launches' settings, by which they are found
    absent: str | None = None  # why it cannot run here


@dataclass(frozen=True)
class Suite:
    """The cells that a suite was asked for, and the prices to show them with."""

    name: str
    quick: bool
    cells: list[Cell]
    prices: dict[str, float]  # per hour, by hardware. That of "gpu" is for one GPU
    created_unix_s: float


def save_suite(suite: Suite, study_dir: Path) -> None:
    save(study_dir / FILE, suite)


def load_suite(study_dir: Path) -> Suite | None:
    """Return the suite that a study was last asked for, or None if it has never run one."""
    return load(study_dir / FILE, Suite) if (study_dir / FILE).exists() else None
