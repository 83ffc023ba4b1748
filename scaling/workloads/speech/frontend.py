"""From audio to the first recurrent layer: log spectra and two convolutions, on the training device."""

import numpy as np
import torch
import torchaudio
from torch import Tensor, nn

from scaling.data.clips import HOP_SAMPLES, WINDOW_SAMPLES, output_frames
from scaling.eager import uncompiled
from scaling.workloads.speech.layout import FrameLayout, layout_of, to_device
from scaling.workloads.speech.tall_conv import TallConv2d

BINS = WINDOW_SAMPLES // 2 + 1  # 161
BINS_AFTER_CONVS = 41  # halved twice, rounding up
INT16_FULL_SCALE = 2**15
POWER_FLOOR = 1e-10  # keeps the log of silence finite
VARIANCE_FLOOR = 1e-5


class LogSpectrum(nn.Module):
    """Turns audio into log power spectra, normalised over each clip's own frames so that padding changes nothing."""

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
        """Return the log spectra of 16-bit audio: (batch, samples) -> (batch, bins, time).

        `frames` has each clip's length. A clip is normalised to a mean of 0 and a variance of 1, and its padding is 0.
        """
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = self.spectrogram(audio.float() / INT16_FULL_SCALE)  # (batch, bins, time), complex
            x = (spectrum.real.square() + spectrum.imag.square() + POWER_FLOOR).log()
            is_audio = (torch.arange(x.size(2), device=x.device) < frames[:, None])[:, None, :]  # (batch, 1, time)
            unpadded_count = (frames * BINS)[:, None, None]
            mean = (x * is_audio).sum((1, 2), keepdim=True) / unpadded_count
            x = (x - mean) * is_audio
            variance = x.square().sum((1, 2), keepdim=True) / unpadded_count
            features: Tensor = x * (variance + VARIANCE_FLOOR).rsqrt()
        return features


class Frontend(nn.Module):
    """DeepSpeech2's first layers: log spectra, then two convolutions, each with a batch norm and a clipped ReLU."""

    def __init__(self, channels: int, time_stride: int, bias: bool, ceiling: float) -> None:
        super().__init__()
        self.time_stride = time_stride
        self.ceiling = ceiling  # of the clipped ReLU
        self.output_size = channels * BINS_AFTER_CONVS
        self.channels_last = False  # for the convolutions' inputs only, since FSDP needs contiguous weights
        self.features = LogSpectrum()
        self.convs = nn.ModuleList(
            [
                nn.Conv2d(1, channels, (41, 11), stride=(2, time_stride), padding=(20, 5), bias=bias),
                TallConv2d(channels, channels, (21, 11), stride=(2, 1), padding=(10, 5), bias=bias),
            ]
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in self.convs)

    def forward(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, FrameLayout]:
        """Turn a padded batch of audio into features, (time, batch, features), by log spectra and two convolutions.

        Also return the layout, which says which frames are padding. The features of those frames are zero.
        """
        x, layout = self._spectra(audio, audio_lengths)
        is_audio = layout.real.T[:, None, None, :]  # (batch, 1, 1, time), false on the padding
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = conv(self._in_memory_format(x)) * is_audio  # (batch, channels, bins, time)
            # Apply the batch norm and a clipped ReLU (hardtanh). On the CPU, leave channels-last first: that batch norm
            # sums in float32, which puts the gradient off by up to 1%.
            x = nn.functional.hardtanh(norm(x.contiguous() if x.is_cpu else x), 0.0, self.ceiling) * is_audio
        x = x.permute(3, 0, 1, 2).flatten(2).contiguous()  # (time, batch, channels x bins)
        return x, layout

    def _in_memory_format(self, x: Tensor) -> Tensor:
        """Return a convolution's input as channels-last if that is switched on, and otherwise as it is."""
        return x.to(memory_format=torch.channels_last) if self.channels_last else x

    @uncompiled  # the compiler would start anew for each list of lengths, and has no complex arithmetic
    def _spectra(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, FrameLayout]:
        """Return the log spectra as (batch, 1, bins, time), and which frames will be padding after the convolutions."""
        spectrum_frames = [output_frames(samples, 1) for samples in audio_lengths]  # a stride of 1: before convolving
        strided_frames = [output_frames(samples, self.time_stride) for samples in audio_lengths]
        padded_frames = output_frames(audio.size(1), self.time_stride)
        layout = layout_of(strided_frames, padded_frames, audio.device)
        spectra = self.features(audio, to_device(np.array(spectrum_frames), audio.device))
        return spectra[:, None], layout


def normalise_frames(norm: nn.Module, x: Tensor) -> Tensor:
    """Apply a batch norm to `x`, which is (time, batch, features), over time and batch together."""
    normalised: Tensor = norm(x.flatten(0, 1))
    return normalised.view(x.shape)
