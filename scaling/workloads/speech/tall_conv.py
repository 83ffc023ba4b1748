"""A convolution with a tall kernel, which the CPU computes with a quarter of the operations by the convolution theorem.

Along the height, a discrete Fourier transform turns the convolution into one product for each frequency. Along time, it
stays a convolution. Complex numbers are pairs of channels, so every step is a real product or convolution.
"""

import math

import torch
from torch import Tensor, nn

MIN_CHANNELS = 32  # With fewer, the transforms cost more than they save.


class TallConv2d(nn.Conv2d):
    """An nn.Conv2d with zero padding, no groups and no dilation."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the convolution of the input: by a Fourier transform where that is faster, and otherwise by torch."""
        is_full_precision_cpu = input.is_cpu and input.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        # oneDNN is switched off while a GPU's memory use is estimated on the CPU. The plain convolution must run
        # then, as it would on a GPU.
        if is_full_precision_cpu and torch.backends.mkldnn.enabled and self.in_channels >= MIN_CHANNELS:
            return self.by_fourier_transform(input)
        return super().forward(input)

    def by_fourier_transform(self, x: Tensor) -> Tensor:
        """Return the 2D convolution of `x`, which is (batch, channels, height, time), by the convolution theorem.

        A discrete Fourier transform along the height turns it into one 1D convolution in time for each frequency.
        `_waves` gives the transform's matrix. "x 2" in a shape stands for the real and the imaginary part.
        """
        batch, _, height, time = x.shape
        height_padding, time_padding = map(int, self.padding)
        kernel_height = self.kernel_size[0]
        # The transform treats the height as periodic. Adding the padding keeps the top from mixing with the bottom.
        period = height + height_padding
        if period % 2 == 0:
            period += 1  # an odd period has no Nyquist frequency, which would be a special case

        # 1. Transform the input along its height.
        input_waves = _waves(torch.arange(height), period).to(x.dtype)
        spectrum = input_waves.flatten(0, 1) @ x.transpose(1, 2).flatten(2)  # (batch, frequency x 2, channels x time)

        # 2. Transform the kernel, and write each complex factor as the real matrix [[re, -im], [im, re]].
        # Its rows are flipped, because torch's convolution is really a cross-correlation.
        kernel_waves = _waves(height_padding - torch.arange(kernel_height), period).to(x.dtype)
        real, imaginary = torch.einsum("fpk,oikt->pfoit", kernel_waves, self.weight)  # (frequency, out, in, time) each
        to_real = torch.cat([real, -imaginary], dim=2)
        to_imaginary = torch.cat([imaginary, real], dim=2)
        kernels = torch.cat([to_real, to_imaginary], dim=1).flatten(0, 1)  # (frequency x 2 x out, 2 x in, time)

        # 3. Convolve along time, with one group for each frequency.
        products = nn.functional.conv1d(
            spectrum.view(batch, -1, time), kernels, None, self.stride[1], time_padding, groups=len(kernel_waves)
        )  # (batch, frequency x 2 x out, time)

        # 4. Transform back, to only those rows that the stride keeps.
        output_rows = torch.arange(0, height + 2 * height_padding - kernel_height + 1, self.stride[0])
        output_waves = _waves(output_rows, period) / period
        output_waves[1:] *= 2  # The negative frequencies were left out, so each positive one counts twice.
        inverse = output_waves.flatten(0, 1).T.to(x.dtype)
        y: Tensor = inverse @ products.view(batch, inverse.size(1), -1)  # (batch, height, channels x time)
        y = y.unflatten(2, (self.out_channels, -1)).transpose(1, 2).contiguous()  # (batch, channels, height, time)
        if self.bias is None:
            return y
        return y + self.bias[:, None, None]


def _waves(rows: Tensor, period: int) -> Tensor:
    """Return the matrix of a discrete Fourier transform, as (frequency, real and imaginary part, row).

    Its entries are exp(-2 pi i * frequency * row / period), for the frequencies from 0 to period // 2.
    """
    angles = torch.outer(torch.arange(period // 2 + 1), rows).double() * (-2 * math.pi / period)
    return torch.stack([angles.cos(), angles.sin()], dim=1)
