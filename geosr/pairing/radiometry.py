"""Comparing the values of a coarse and a fine patch, and converting the fine one to the coarse one's radiometry."""

from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter

from ..engine.resample import resize_bicubic

ColourMethod = Literal["transfer", "histogram", "none"]
ILLUMINATION_SIGMA = 4.0  # coarse pixels; differences at larger scales are attributed to illumination
HISTOGRAM_QUANTILES = np.linspace(0, 1, 33)


def standardize_bands(pixels: np.ndarray) -> np.ndarray:
    return (pixels - pixels.mean((1, 2), keepdims=True)) / (pixels.std((1, 2), keepdims=True) + 1e-20)


def apply_band_pass(pixels: np.ndarray, noise_sigma: float = 0.7) -> np.ndarray:
    """Return `pixels` without noise and illumination, as a difference of Gaussians."""
    return _blur_bands(pixels, noise_sigma) - _blur_bands(pixels, ILLUMINATION_SIGMA)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean of the bands' Pearson correlations."""
    return float((standardize_bands(first) * standardize_bands(second)).mean())


def match_colour(fine: np.ndarray, coarse: np.ndarray, downsampled: np.ndarray, method: ColourMethod) -> np.ndarray:
    """Return `fine` in the radiometry of `coarse`. `downsampled` is `fine` at the resolution of `coarse`.

    Converting in this direction makes a model learn to preserve its input's values.
    """
    if method == "histogram":
        return np.stack([_match_histogram(*planes) for planes in zip(fine, coarse, downsampled, strict=True)])
    if method == "transfer":
        coarse_contrast, fine_contrast = (
            apply_band_pass(pixels, noise_sigma=1.0).std((1, 2), keepdims=True) for pixels in (coarse, downsampled)
        )
        gain = coarse_contrast / (fine_contrast + 1e-20)
        offset = _blur_bands(coarse - gain * downsampled, ILLUMINATION_SIGMA)
        return gain * fine + resize_bicubic(offset, fine.shape[1:])
    return fine


def _match_histogram(fine: np.ndarray, coarse: np.ndarray, downsampled: np.ndarray) -> np.ndarray:
    source_levels, target_levels = (np.quantile(plane, HISTOGRAM_QUANTILES) for plane in (downsampled, coarse))
    # Fine detail exceeds the range of the downsampled values, and is extrapolated linearly.
    excess = fine - np.clip(fine, source_levels[0], source_levels[-1])
    return np.interp(fine, source_levels, target_levels) + excess * coarse.std() / (downsampled.std() + 1e-20)


def _blur_bands(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return gaussian_filter(pixels, (0, sigma, sigma))
