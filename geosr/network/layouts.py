"""Conversions between the tensor layouts of the network.

- planes: (batch, channels, height, width)
- tokens: (batch, height, width, channels)
- phases: (batch, bands, scale², height, width), with one channel for each sub-pixel position
- output rows: (batch, bands, height, scale, width x scale). This is a view of the upscaled image against which
  values of the input grid broadcast along a long contiguous axis, so element-wise kernels vectorize.
"""

import torch.nn.functional as F
from torch import Tensor


def to_tokens(planes: Tensor) -> Tensor:
    return planes.permute(0, 2, 3, 1)


def to_planes(tokens: Tensor) -> Tensor:
    return tokens.permute(0, 3, 1, 2)


def to_channels_last(planes: Tensor) -> Tensor:
    """Return `planes` in the memory order of tokens, so that `to_tokens` needs no copy."""
    return to_planes(to_tokens(planes).contiguous())


def to_output_rows(phases: Tensor, scale: int) -> Tensor:
    """Starting from tokens lets OpenVINO transpose the channels-last output of a network once instead of twice."""
    return to_tokens(phases.flatten(1, 2)).unflatten(3, (-1, scale, scale)).permute(0, 3, 1, 4, 2, 5).flatten(4)


def broadcast_to_output_rows(planes: Tensor, scale: int) -> Tensor:
    """Repeat the columns of `planes` so that each pixel broadcasts over its output pixels."""
    return F.interpolate(planes, scale_factor=(1.0, float(scale)))[:, :, :, None]


def average_output_rows(output_rows: Tensor, scale: int) -> Tensor:
    """Return planes with the mean of the output pixels of each input pixel."""
    return output_rows.mean(3).unflatten(3, (-1, scale)).mean(4)
