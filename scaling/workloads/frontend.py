"""From audio to the first recurrent layer: log spectra and two convolutions, on the training device."""

from typing import NamedTuple

import torch
import torchaudio
from torch import Tensor, nn

from scaling.data.clips import HOP_SAMPLES, WINDOW_SAMPLES, output_frames
from scaling.workloads.eager import uncompiled

BINS = WINDOW_SAMPLES // 2 + 1  # 161
BINS_AFTER_CONVS = 41  # halved twice, rounding up


class Lengths(NamedTuple):
    """Each clip's real frames, kept in both places so that no layer reads them back from the GPU."""

    host: Tensor
    device: Tensor


def real_frames(lengths: Tensor, frames: int) -> Tensor:
    """(batch, frames): true where a frame is not padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


class LogSpectrum(nn.Module):
    """Log power, normalised over each clip's real frames: a clip's features don't depend on its padding."""

    def __init__(self) -> None:
        super().__init__()
        self.spectrogram = torchaudio.transforms.Spectrogram(
            n_fft=WINDOW_SAMPLES,
            hop_length=HOP_SAMPLES,
            window_fn=torch.hamming_window,
            power=None,
            pad_mode="constant",
        )

    def forward(self, audio: Tensor, frames: Tensor) -> Tensor:
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = self.spectrogram(audio.float() / 2**15)  # (batch, bins, time), complex
            x = (spectrum.real.square() + spectrum.imag.square() + 1e-10).log()
            real = real_frames(frames, x.size(2))[:, None, :]
            values = (frames * BINS)[:, None, None]
            x = (x - (x * real).sum((1, 2), keepdim=True) / values) * real
            features: Tensor = x * (x.square().sum((1, 2), keepdim=True) / values + 1e-5).rsqrt()
        return features


class Frontend(nn.Module):
    def __init__(self, channels: int, time_stride: int, bias: bool, ceiling: float) -> None:
        super().__init__()
        self.time_stride, self.ceiling = time_stride, ceiling
        self.output_size = channels * BINS_AFTER_CONVS
        self.features = LogSpectrum()
        self.convs = nn.ModuleList(
            [
                nn.Conv2d(1, channels, (41, 11), stride=(2, time_stride), padding=(20, 5), bias=bias),
                nn.Conv2d(channels, channels, (21, 11), stride=(2, 1), padding=(10, 5), bias=bias),
            ]
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in self.convs)

    def forward(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, Lengths]:
        x, lengths = self._spectra(audio, audio_lengths)
        real = real_frames(lengths.device, output_frames(audio.size(1), self.time_stride))[:, None, None, :]
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = nn.functional.hardtanh(norm(conv(x) * real), 0.0, self.ceiling) * real
        x = x.permute(3, 0, 1, 2).flatten(2).contiguous()  # (time, batch, channels x bins)
        return x, lengths

    @uncompiled  # which would start anew for each list of lengths, and has no complex arithmetic
    def _spectra(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, Lengths]:
        """(batch, 1, bins, time), and the lengths after the convolutions."""
        frames = torch.tensor(
            [[output_frames(samples, stride) for samples in audio_lengths] for stride in (1, self.time_stride)],
            pin_memory=audio.is_cuda,
        )
        frames_in, frames_out = frames.to(audio.device, non_blocking=True)
        return self.features(audio, frames_in)[:, None], Lengths(frames[1], frames_out)


def normalise_frames(norm: nn.Module, x: Tensor) -> Tensor:
    """Batch norm over time and batch together: (time, batch, features)."""
    normalised: Tensor = norm(x.flatten(0, 1))
    return normalised.view(x.shape)
