"""Twins: B8A at 20 m and B08 at 10 m cover nearly the same wavelengths, so each Sentinel-2 scene is a real x2 pair."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, zoom

from ..datasets.sensor import compute_detector_weights, compute_relative_sigma
from ..fill_nodata import fill_gaps
from .patches import Example, ImagePool, sample_band_indices

INPUT_BANDS = ("B05", "B06", "B07", "B8A", "B11", "B12")
TWIN_BAND, TARGET_BAND = "B8A", "B08"
NYQUIST_MTF = np.array([0.3])
LOW_PASS_SIGMA = 3.0  # in 20 m pixels: the target takes lower frequencies from the twin band


def build_degradation_matrix(size: int, coarse_size: int) -> np.ndarray:
    """Return (coarse_size, size) weights that resample one axis to a coarser sensor with the same MTF."""
    scale = size / coarse_size
    return compute_detector_weights(
        (np.arange(coarse_size)[None] + 0.5) * scale, size, compute_relative_sigma(NYQUIST_MTF, scale), 0
    )[0]


def match_radiometry(target: np.ndarray, twin: np.ndarray) -> np.ndarray:
    """Return `target` with the contrast and the low frequencies of `twin`. Both are (1, rows, columns)."""
    reference, source = fill_gaps(twin)[0], fill_gaps(target)[0]
    row_weights, column_weights = map(build_degradation_matrix, source.shape, reference.shape)
    degraded = row_weights @ source @ column_weights.T
    reference_contrast, source_contrast = (
        (gaussian_filter(image, 1.0) - gaussian_filter(image, 4.0)).std() for image in (reference, degraded)
    )
    gain = reference_contrast / (source_contrast + 1e-20)
    offset = gaussian_filter(reference - gain * degraded, LOW_PASS_SIGMA)
    return (gain * target + zoom(offset, 2, order=1, mode="nearest", grid_mode=True)).astype(np.float32)


@dataclass(frozen=True)
class TwinSampler:
    """Uses real 20 m bands as the input. Only TWIN_BAND has a target, which is x2 at every scale."""

    pool: ImagePool
    patch_size: int
    slot_count: int

    def sample_example(self, scale: int, rng: Generator) -> Example:
        (pixels, target), _ = self.pool.sample_crop(self.patch_size, rng)
        twin_index = INPUT_BANDS.index(TWIN_BAND)
        while twin_index not in (bands := sample_band_indices(len(INPUT_BANDS), self.slot_count, rng)):
            pass
        return Example(pixels[bands], np.where((bands == twin_index)[:, None, None], target, np.float32(np.nan)))
