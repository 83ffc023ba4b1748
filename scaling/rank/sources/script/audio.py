"""Measuring the clips that a script gives its model as waveforms, without their padding.

Only tensors on the host are read, so nothing waits for a GPU.
"""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from scaling import torch_private
from scaling.rank.inputs import tensors_in
from scaling.rank.patching import wrap
from scaling.rank.sources.script.observer import Observer
from scaling.record.audio import ClipTotals

MASK_NAME = "attention_mask"  # A mask of any other name may mark either the audio or the padding.
MASK_COLUMNS = 512  # that are read at least, evenly spaced. Reading a whole mask would slow the step
MAX_WAITING_BATCHES = 1024  # A loop may load all the batches of a step before it trains on the first.


class _Waveforms(NamedTuple):
    """The shape of a batch of padded clips."""

    clips: int
    width: int  # the values of each, with its padding


class _Batch(NamedTuple):
    waveforms: _Waveforms
    audio_values: float  # of all its clips, without padding


class ClipCounter:
    """Adds up the lengths of the clips that the model trains on.

    The lengths come from the model's arguments if those are on the host. Otherwise they come from the oldest batch of
    the same shape that a DataLoader has given.
    """

    def __init__(self, observer: Observer, sample_rate: int) -> None:
        """Begin to watch the calls of the observer's model, and all DataLoaders."""
        self._observer = observer
        self._sample_rate = sample_rate
        self._loaded: collections.deque[_Batch] = collections.deque(maxlen=MAX_WAITING_BATCHES)
        self.reset()
        observer.on_arguments = self._on_arguments
        wrap(torch_private.LoaderIterator, "__next__", self._around_next)

    def reset(self) -> None:
        """Forget the clips that were counted so far."""
        self.totals: ClipTotals | None = ClipTotals()  # None once a batch could not be measured

    def _around_next(self, next_batch: Callable[..., Any], iterator: Any) -> Any:
        """Return a loader's next batch, and keep its lengths if it may be trained on."""
        batch = next_batch(iterator)
        is_evaluation = not torch.is_grad_enabled() or self._observer.loaders.uses == {"evaluation"}
        if not is_evaluation:
            measured = _measure(batch)
            if measured:
                self._loaded.append(measured)
        return batch

    def _on_arguments(self, arguments: Any) -> None:
        """Add the clips of a training call of the model to the totals."""
        waveforms = _waveforms_in(arguments)
        batch = None
        if waveforms and not self._observer.batch_dim:
            loaded = self._take_loaded(waveforms)
            batch = _measure(arguments) or loaded
        if batch is None or self.totals is None:
            self.totals = None
            return
        clips, width = batch.waveforms
        self.totals = ClipTotals(
            clips=self.totals.clips + clips,
            audio_s=self.totals.audio_s + batch.audio_values / self._sample_rate,
            padded_audio_s=self.totals.padded_audio_s + clips * width / self._sample_rate,
        )

    def _take_loaded(self, waveforms: _Waveforms) -> _Batch | None:
        """Return the oldest loaded batch of that shape, and forget it and all before it. None if there is none."""
        while self._loaded:
            batch = self._loaded.popleft()
            if batch.waveforms == waveforms:
                return batch
        return None


def count_clips(observer: Observer, sample_rate: int | None) -> ClipCounter | None:
    """Begin to measure the clips of the observer's model, and return the counter. Without a rate, do nothing."""
    return ClipCounter(observer, sample_rate) if sample_rate else None


def _measure(batch: Any) -> _Batch | None:
    """Return the shape and the audio of a batch of waveforms, or None unless a mask or lengths on the host show it."""
    waveforms = _waveforms_in(batch)
    if waveforms is None:
        return None
    for mask in _masks_in(batch):
        if _is_readable(mask) and mask.shape == (waveforms.clips, waveforms.width):
            stride = max(1, waveforms.width // MASK_COLUMNS)
            columns = mask[:, stride // 2 :: stride]
            audio_share = int(columns.count_nonzero()) / columns.numel()
            return _Batch(waveforms, audio_share * mask.numel())
    for tensor in tensors_in(batch):
        if _is_readable(tensor) and tensor.shape == (waveforms.clips,):
            lengths = tensor.tolist()
            if max(lengths) == waveforms.width:  # This tells them from labels, and from lengths in other units.
                return _Batch(waveforms, sum(lengths))
    return None


def _waveforms_in(batch: Any) -> _Waveforms | None:
    """Return the shape of a batch's first matrix of floats, or None if there is none or it has several channels.

    Features such as Whisper's have several, and say nothing of the length of the audio that they were made from.
    """
    for tensor in tensors_in(batch):
        if not tensor.is_floating_point() or tensor.ndim < 2:
            continue
        if tensor.is_nested or not tensor.numel():
            return None
        clips, *channels, width = tensor.shape
        return _Waveforms(clips, width) if channels in ([], [1]) else None
    return None


def _masks_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the attention masks in a batch or in a model's arguments."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _masks_in(item)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name == MASK_NAME and isinstance(item, torch.Tensor):
                yield item
            else:
                yield from _masks_in(item)


def _is_readable(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is a plain one of integers or bools on the host."""
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_plain and tensor.is_cpu and not tensor.is_floating_point() and not tensor.is_complex()
