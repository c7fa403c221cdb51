"""Features for downstream tasks."""

import torch
from torch import Tensor

from .filters import MEAN_SIGMA, blur_gaussian, compute_local_contrast


def append_radiometric_features(features: Tensor, bands: Tensor) -> Tensor:
    """Append the brightness, color, local mean and contrast of `bands`, which local normalization removes."""
    gray = bands.mean(1, keepdim=True)
    color = (bands - gray) / (bands.abs() + gray.abs() + 1e-30)
    return torch.cat([features, bands, color, blur_gaussian(bands, MEAN_SIGMA), compute_local_contrast(bands)], 1)
