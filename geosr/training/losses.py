"""Pixel losses and the paper's NCC, SSIM and balance losses, on (batch, bands, height, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .recipe import Losses

SSIM_WINDOW_SIZE, SSIM_SIGMA = 11, 1.5


def compute_patch_texture(bands: Tensor) -> Tensor:
    """Return the mean absolute gradient of each band. Errors are divided by it, so all bands and units weigh alike."""
    gradient = sum(bands.diff(dim=axis).abs().mean((2, 3), keepdim=True) for axis in (2, 3))
    return gradient + 1e-4 * bands.abs().mean((2, 3), keepdim=True) + 1e-20


def compute_local_range(bands: Tensor) -> Tensor:
    return F.max_pool2d(bands, 3, 1, 1) + F.max_pool2d(-bands, 3, 1, 1)


def compute_symmetry_loss(prediction: Tensor, flipped_prediction: Tensor, bands: Tensor) -> Tensor:
    """Penalize dependence on orientation, which gives one pass the benefit of averaging over flips."""
    return ((prediction - flipped_prediction) / compute_patch_texture(bands)).square().mean()


def compute_image_loss(
    prediction: Tensor, target: Tensor, bands: Tensor, weights: Losses, ssim_range: Tensor | None = None
) -> Tensor:
    """Return the weighted sum of the losses of `prediction` from the input `bands`, ignoring NaN in `target`.

    `ssim_range` holds the minimum and the maximum of each band; by default they are those of each patch.
    """
    is_known = target.isfinite()
    target = torch.where(is_known, target, prediction.detach())
    texture = compute_patch_texture(bands)
    error = (prediction - target) / texture
    mean_square = error.square().mean((2, 3))
    known_band_fraction = is_known.flatten(2).any(2).float().mean().clamp(min=1e-6)
    loss = prediction.new_zeros(())
    if weights.rms:
        loss = loss + weights.rms * (mean_square + 1e-4).sqrt().mean() / known_band_fraction
    if weights.log:
        loss = loss + weights.log * (mean_square + 4e-3).log().mean() / 2 / known_band_fraction
    if weights.flatness:
        local_range = F.interpolate(compute_local_range(bands) / texture, error.shape[2:], mode="bilinear")
        loss = loss + weights.flatness * (error.abs() / (local_range + 0.1)).mean() / known_band_fraction
    if weights.mse:
        loss = loss + weights.mse * mean_square.mean()
    if weights.l1:
        loss = loss + weights.l1 * error.abs().mean()
    if weights.ncc:
        loss = loss + weights.ncc * compute_ncc_loss(prediction, target)
    if weights.ssim:
        minimum, maximum = (target.amin((2, 3), True), target.amax((2, 3), True)) if ssim_range is None else ssim_range
        span = maximum - minimum + 1e-20
        loss = loss + weights.ssim * (1 - compute_ssim((prediction - minimum) / span, (target - minimum) / span).mean())
    return loss


def compute_ssim(first: Tensor, second: Tensor) -> Tensor:
    """Return the SSIM of each band with a Gaussian window, for values scaled to 0..1."""
    window_size = min(SSIM_WINDOW_SIZE, *first.shape[2:])
    offsets = torch.arange(window_size, device=first.device) - (window_size - 1) / 2
    taps = torch.softmax(-(offsets**2) / (2 * SSIM_SIGMA**2), 0)
    moments = torch.cat([first, second, first * first, second * second, first * second], 1)
    channel_count = moments.shape[1]
    for kernel_shape in ((window_size, 1), (1, window_size)):
        kernel = taps.to(moments.dtype).view(kernel_shape).expand(channel_count, 1, *kernel_shape)
        moments = F.conv2d(moments, kernel, groups=channel_count)
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = moments.chunk(5, 1)
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x * mean_x + mean_y * mean_y + 0.01**2)
    variance_sum = mean_xx - mean_x * mean_x + mean_yy - mean_y * mean_y
    structure = (2 * (mean_xy - mean_x * mean_y) + 0.03**2) / (variance_sum + 0.03**2)
    return (luminance * structure).mean((2, 3))


def compute_ncc_loss(prediction: Tensor, target: Tensor) -> Tensor:
    first, second = ((image - image.mean((2, 3), keepdim=True)).flatten(2) for image in (prediction, target))
    return 1 - (F.cosine_similarity(first, second, dim=2).mean() + 1) / 2


def compute_balance_loss(gates: list[Tensor]) -> Tensor:
    """Penalize uneven use of the experts. `gates` holds the (batch, experts) gate values of each block."""
    gate_values = torch.stack(gates)
    loads = torch.stack([gate_values.sum(1), (gate_values > 0).sum(1).to(gate_values.dtype)])
    return 0.01 * (loads.var(2) / loads.mean(2).square()).sum()
