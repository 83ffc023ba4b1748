"""A padded batch of speech clips, and its CTC loss."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from scaling import torch_private
from scaling.data.audio import decode_into
from scaling.data.clips import BLANK, Clip, encode
from scaling.record.spec import SAMPLE_RATE

CLIP_NORM = 400.0  # the gradient of the CTC loss is clipped to this norm

# Writes a clip's audio to the start of an array.
ReadClip = Callable[[Clip, NDArray[np.int16]], None]


@dataclass(frozen=True)
class SpeechBatch:
    """The audio and the transcripts of some clips, padded with zeros.

    The longest clip comes first, as cuDNN's packed sequences require.
    """

    audio: Tensor  # (batch, padded samples), int16
    audio_lengths: Tensor  # (batch,)
    text: Tensor  # (batch, longest text)
    text_lengths: Tensor  # (batch,)

    def pin_memory(self) -> "SpeechBatch":
        """Return a copy of the batch in pinned memory. A DataLoader calls this."""
        return SpeechBatch(
            self.audio.pin_memory(),
            self.audio_lengths.pin_memory(),
            self.text.pin_memory(),
            self.text_lengths.pin_memory(),
        )

    def to(self, device: torch.device, non_blocking: bool = False) -> "SpeechBatch":
        """Return the batch on the device, but for its lengths, which cuDNN and CTC read on the host."""
        return dataclasses.replace(
            self,
            audio=self.audio.to(device, non_blocking=non_blocking),
            text=self.text.to(device, non_blocking=non_blocking),
        )


def load_batch(
    clips: Sequence[Clip], padded_samples: int, padded_text: int = 0, read: ReadClip = decode_into
) -> SpeechBatch:
    """Read the clips into one batch, longest first.

    The audio is padded to `padded_samples`, and the transcripts to at least `padded_text` characters.
    """
    clips = sorted(clips, key=lambda clip: clip.samples, reverse=True)
    text_lengths = [len(clip.text) for clip in clips]
    audio = np.zeros((len(clips), padded_samples), np.int16)
    text = np.zeros((len(clips), max(padded_text, *text_lengths)), np.int64)
    for row, clip in enumerate(clips):
        read(clip, audio[row])
        text[row, : len(clip.text)] = encode(clip.text)
    return SpeechBatch(
        torch.from_numpy(audio),
        torch.tensor([clip.samples for clip in clips]),
        torch.from_numpy(text),
        torch.tensor(text_lengths),
    )


def ctc_loss(model: nn.Module, batch: SpeechBatch) -> Tensor:
    """Run the model on the batch, and return the mean CTC loss of its clips, in fp32 whatever the model's precision."""
    # The lengths go in as a list, since DDP would move a tensor of them to the GPU.
    logits, frames = model(batch.audio, batch.audio_lengths.tolist())  # (time, batch, classes)
    log_probabilities = logits.float().log_softmax(dim=-1)
    text_lengths = batch.text_lengths.tolist()
    return torch_private.ctc_losses(log_probabilities, batch.text, frames.tolist(), text_lengths, BLANK).mean()


def audio_work(batch: SpeechBatch) -> dict[str, float]:
    """Return the seconds of audio in the batch, without and with its padding."""
    return {
        "audio_s": int(batch.audio_lengths.sum()) / SAMPLE_RATE,
        "padded_audio_s": batch.audio.numel() / SAMPLE_RATE,
    }
