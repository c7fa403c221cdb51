"""Fixed float32 image filters on (batch, bands, height, width).

They use matrix products and sums. CUDA rounds convolutions to TF32 by default, which cannot hold a 16-bit pixel.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .cubic import evaluate_cubic_kernel
from .layouts import broadcast_to_output_rows
from .tensor_cache import cache_tensor

MEAN_SIGMA = 2.0  # in input pixels
CONTRAST_SIGMA = 4.0
BICUBIC_RADIUS = 2


@cache_tensor
def _build_bicubic_weights(scale: int, device: torch.device) -> Tensor:
    """Return the (tap, phase) weights of bicubic upsampling along one axis."""
    phase_offsets = (np.arange(scale) + 0.5) / scale - 0.5
    tap_offsets = np.arange(-BICUBIC_RADIUS, BICUBIC_RADIUS + 1)
    weights = evaluate_cubic_kernel(np.abs(phase_offsets - tap_offsets[:, None]))
    return torch.tensor(weights.tolist()).to(device, non_blocking=True)


def upsample_bicubic(pixels: Tensor, scale: int) -> Tensor:
    """Return `pixels` upsampled by `scale`, in the layout of output rows."""
    weights = _build_bicubic_weights(scale, pixels.device)
    height, width = pixels.shape[2:]
    repeated = broadcast_to_output_rows(F.pad(pixels, (BICUBIC_RADIUS,) * 4, "replicate"), scale)
    column_taps = [repeated.narrow(4, tap * scale, width * scale) for tap in range(len(weights))]
    wide_rows = _compute_weighted_sum(column_taps, weights.repeat(1, width))
    row_taps = [wide_rows.narrow(2, tap, height) for tap in range(len(weights))]
    return _compute_weighted_sum(row_taps, weights[:, :, None])


def _compute_weighted_sum(taps: list[Tensor], weights: Tensor) -> Tensor:
    result = taps[0] * weights[0]
    for index in range(1, len(taps)):
        result = torch.addcmul(result, taps[index], weights[index])
    return result


@cache_tensor
def build_gaussian_matrix(size: int, sigma: float, device: torch.device, scale: int = 1) -> Tensor:
    """Return (size, size x scale) weights that blur and decimate one axis, truncated at 3 `sigma`."""
    source_centers = (torch.arange(size * scale, device=device).float() + 0.5) / scale
    target_centers = torch.arange(size, device=device).float() + 0.5
    distances = (target_centers[:, None] - source_centers) / sigma
    weights = torch.exp(-0.5 * (distances * distances).clamp(max=16)) * (distances.abs() <= 3)
    return weights / weights.sum(1, keepdim=True)


def blur_gaussian(pixels: Tensor, sigma: float) -> Tensor:
    """Blur `pixels`, renormalizing the kernel at the borders."""
    row_weights = build_gaussian_matrix(pixels.shape[2], sigma, pixels.device)
    column_weights = build_gaussian_matrix(pixels.shape[3], sigma, pixels.device)
    return row_weights @ (pixels @ column_weights.T)


def compute_local_contrast(pixels: Tensor) -> Tensor:
    """Return the local mean absolute gradient, with a floor above the rounding error of float32."""
    vertical = F.pad((pixels[:, :, 1:] - pixels[:, :, :-1]).abs(), (0, 0, 0, 1))
    horizontal = F.pad((pixels[:, :, :, 1:] - pixels[:, :, :, :-1]).abs(), (0, 1))
    return blur_gaussian(vertical + horizontal + 1e-6 * pixels.abs(), CONTRAST_SIGMA) + 1e-30


def subtract_local_mean(correction: Tensor) -> Tensor:
    """Return `correction`, in the layout of phases, without the part that would change the local mean of a band."""
    return correction - blur_gaussian(correction.mean(2), CONTRAST_SIGMA)[:, :, None]
