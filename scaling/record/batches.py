"""What a rank saw of the first batches of a trial of `scaling.tune`."""

from dataclasses import dataclass
from enum import Enum


class BatchSource(Enum):
    """Where a rank's batches come from, which decides whether they change with the number of loader workers."""

    INDEXED = "indexed"  # A DataLoader over a map-style data set, whose sampler picks the samples for any workers.
    STREAM = "stream"  # A DataLoader over an IterableDataset that never asked which worker it is in.
    SPLIT_STREAM = "split stream"  # One that did ask.
    OTHER = "other"  # A factory's batches that come from no DataLoader.


@dataclass(frozen=True)
class FirstBatches:
    """Checksums of one loader's first batches, which show whether a setting changed the data."""

    source: str  # the value of a BatchSource
    workers: int | None  # of the DataLoader
    checksums: list[list[int | None]]  # by batch, and then by field. None where a field could not be read
