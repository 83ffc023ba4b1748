"""Where the real frames of a padded batch are. It is worked out once a batch, on the host, and serves every layer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class FrameLayout(NamedTuple):
    """Says which frames of a padded batch are real (not padding), in each of the forms that the layers need.

    A row is an index into a (time, batch, features) tensor whose first two dimensions are flattened.
    """

    lengths: Tensor  # (batch,), on the host, where CTC reads them
    batch_sizes: Tensor  # the clips that reach each frame, on the host, where cuDNN reads them
    real: Tensor  # (time, batch): true where a frame is not padding
    real_rows: Tensor  # in the order of a packed sequence, provided that the clips are sorted, longest first
    reversed_rows: Tensor  # each clip backwards within its own length, with its padding still at the end


def layout_of(lengths: list[int], frames: int, device: torch.device) -> FrameLayout:
    """Return the masks and indices that tell audio from padding, for clips of `lengths` frames padded to `frames`.

    "Real" frames are those that are not padding. A row is an index into the flattened (time, batch) dimensions.
    `reversed_rows` reverses each clip within its own length, and `batch_sizes` counts the clips that reach each frame.
    """
    time = np.arange(frames)[:, None]  # (time, 1)
    ends = np.array(lengths)  # (batch,)
    batch = len(lengths)
    real = time < ends  # (time, batch)
    reversed_time = np.where(real, ends - 1 - time, time)
    reversed_rows = reversed_time * batch + np.arange(batch)
    return FrameLayout(
        lengths=torch.from_numpy(ends),
        batch_sizes=torch.from_numpy(real[: ends.max()].sum(1)),
        real=to_device(real, device),
        real_rows=to_device(np.flatnonzero(real), device),
        reversed_rows=to_device(reversed_rows.ravel(), device),
    )


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return the array as a tensor on the device, without waiting for the copy."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # only a copy from pinned memory is queued while the host goes on
    return tensor.to(device, non_blocking=True)


def pack(x: Tensor, layout: FrameLayout) -> Tensor:
    """Return the frames of a batch that are not padding: (time, batch, features) -> (frames, features)."""
    return x.flatten(0, 1).index_select(0, layout.real_rows)


def pad(rows: Tensor, layout: FrameLayout) -> Tensor:
    """Scatter packed frames back into a batch padded with zeros: (frames, features) -> (time, batch, features)."""
    padded = rows.new_zeros(layout.real.numel(), rows.size(1)).index_copy_(0, layout.real_rows, rows)
    return padded.view(*layout.real.shape, -1)


def reverse_each_clip(x: Tensor, layout: FrameLayout) -> Tensor:
    """Return `x`, which is (time, batch, features), with each clip reversed in time and its padding still at the end.

    A plain flip would make the backward direction read the padding first. Reversing twice gives `x` again.
    """
    return x.flatten(0, 1).index_select(0, layout.reversed_rows).view(x.shape)


def zero_padding(x: Tensor, layout: FrameLayout) -> Tensor:
    """Return `x`, which is (time, batch, features), with zeros in the frames that are padding."""
    return x * layout.real[:, :, None]
