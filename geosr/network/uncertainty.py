"""The expected error of each output pixel, in the units of its band."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Architecture
from .filters import blur_gaussian, compute_local_contrast

PREDICTOR_COUNT = 3  # input texture, output gradient and output curvature


def compute_neighbor_differences(pixels: Tensor) -> list[Tensor]:
    """Return the upper, lower, left and right neighbors of each pixel minus the pixel."""
    padded = F.pad(pixels, (1, 1, 1, 1), "replicate")
    neighbors = padded[:, :, :-2, 1:-1], padded[:, :, 2:, 1:-1], padded[:, :, 1:-1, :-2], padded[:, :, 1:-1, 2:]
    return [neighbor - pixels for neighbor in neighbors]


def compute_texture(pixels: Tensor) -> Tensor:
    """Combine curvature, which indicates unresolved detail, with gradient, which scales the error of an edge."""
    up, down, left, right = compute_neighbor_differences(pixels)
    curvature = (up + down + left + right).abs()
    gradient = 0.25 * (up.abs() + down.abs() + left.abs() + right.abs())
    return blur_gaussian(0.5 * curvature + gradient, 0.6) + blur_gaussian(curvature, 2.0)


def upsample_nearest(pixels: Tensor, scale: int) -> Tensor:
    return F.interpolate(pixels, scale_factor=float(scale))


class UncertaintyHead(nn.Module):
    """Maps trunk features to weights for predictors that carry the units of each band."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.band_count, width = config.bands, config.error_width
        self.hidden = nn.Sequential(
            nn.Conv2d(config.width, width, 1), nn.GELU(), nn.Conv2d(width, width, 3, padding=1), nn.GELU()
        )
        self.heads = nn.ModuleDict(
            {f"x{scale}": nn.Conv2d(width, self.count_output_channels(scale), 1) for scale in config.scales}
        )
        for parameter in self.heads.parameters():  # start from nearly constant weights
            parameter.data *= 0.1

    def count_output_channels(self, scale: int) -> int:
        return self.band_count * (PREDICTOR_COUNT + scale * scale)

    def forward(self, features: Tensor, scale: int) -> Tensor:
        return self.heads[f"x{scale}"](self.hidden(features))

    def compute_errors(self, bands: Tensor, upscaled: Tensor, output: Tensor, scale: int) -> Tensor:
        """Return the uncalibrated errors of `upscaled`, given the input `bands` and the `output` of `forward`."""
        weights = F.softplus(output - 2)
        split_index = PREDICTOR_COUNT * self.band_count
        texture_weight, gradient_weight, curvature_weight = weights[:, :split_index].chunk(PREDICTOR_COUNT, 1)
        contrast_weights = weights[:, split_index:].unflatten(1, (self.band_count, scale * scale))
        input_terms = contrast_weights * compute_local_contrast(bands)[:, :, None]
        input_terms = input_terms + (texture_weight * compute_texture(bands))[:, :, None]
        up, down, left, right = compute_neighbor_differences(upscaled)
        gradient = torch.sqrt((up - down).square() + (left - right).square())
        curvature = (up + down + left + right).abs()
        return (
            F.pixel_shuffle(input_terms.flatten(1, 2), scale)
            + upsample_nearest(gradient_weight, scale) * gradient
            + upsample_nearest(curvature_weight, scale) * curvature
        )
