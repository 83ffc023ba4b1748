"""`suite.json`: the table that a suite was last asked for. Its figures come from the study's runs."""

from dataclasses import dataclass
from pathlib import Path

from scaling.record.serial import load, save

FILE = "suite.json"


@dataclass(frozen=True)
class Cell:
    model: str
    hardware: str  # "cpu8" for 8 threads, "gpu" or "all_gpus"
    mode: str | None  # under convnet
    gpus: int = 1
    setting: str | None = None  # of its launches
    absent: str | None = None  # why it has none


@dataclass(frozen=True)
class Suite:
    name: str
    quick: bool
    cells: list[Cell]
    prices: dict[str, float]  # per hour, by hardware. That of "gpu" is for each
    created_unix_s: float


def save_suite(suite: Suite, study_dir: Path) -> None:
    save(study_dir / FILE, suite)


def load_suite(study_dir: Path) -> Suite | None:
    return load(study_dir / FILE, Suite) if (study_dir / FILE).exists() else None
