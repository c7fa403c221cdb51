"""Detecting Sentinel-2's 20 m and 60 m bands in a stack that was already resampled to 10 m."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..grid import Placement, Window
from ..scene import names
from ..scene.bands import Band, Scene
from ..scene.crs import compute_ground_resolution
from ..scene.pixels import sample_windows

Samples = list[tuple[Window, np.ndarray]]  # windows, each with pixels of shape (bands, rows, columns)

ROLES_BY_STEP = {2: names.SENTINEL2_20M, 6: names.SENTINEL2_60M}  # by native pixel size, in 10 m pixels
# Interpolated bands have a roughness near 0.65, and under 0.8 of that of the 10 m bands. Native bands have 0.9 or more.
MAX_INTERPOLATED_ROUGHNESS = 0.8
MAX_RELATIVE_ROUGHNESS = 0.86
MIN_EXCESS_EQUAL_FRACTION = 0.2  # by which equal neighbours exceed those of the 10 m bands after nearest resampling
MIN_CHANGE_COUNT = 16  # the fewest value changes from which block boundaries are inferred


class _Upsampling(NamedTuple):
    native_placement: Placement
    description: str


def detect_resampled_bands(scene: Scene) -> Scene:
    """Return `scene` with `native_placement` set for the Sentinel-2 bands that were upsampled to the 10 m grid.

    The pixels decide and not the band names, because bands that are already sharpened must not be downsampled.
    """
    fine_bands = [band for band in scene.bands if band.role in names.SENTINEL2_10M]
    if scene.sensor != names.SENTINEL2 or not fine_bands:
        return scene
    grid = fine_bands[0].grid
    fine_bands = [band for band in fine_bands if band.grid == grid]
    coarse_roles = names.SENTINEL2_20M + names.SENTINEL2_60M
    coarse_bands = [band for band in scene.bands if band.role in coarse_roles and band.grid == grid]
    if not coarse_bands:
        return scene

    is_10m_grid = 7 < (compute_ground_resolution(grid) or 10) < 12.5
    sampled_bands = fine_bands + coarse_bands
    samples = list(sample_windows(sampled_bands))
    fine_samples = [(window, pixels[: len(fine_bands)]) for window, pixels in samples]
    replacements: dict[Band, Band] = {}
    notes = []
    for step, roles in ROLES_BY_STEP.items():
        bands = [band for band in coarse_bands if band.role in roles]
        positions = [sampled_bands.index(band) for band in bands]
        coarse_samples = [(window, pixels[positions]) for window, pixels in samples]
        upsampling = _detect_upsampling(coarse_samples, fine_samples, step, is_10m_grid) if bands and samples else None
        if upsampling:
            replacements |= {band: replace(band, native_placement=upsampling.native_placement) for band in bands}
            labels = ", ".join(band.label for band in bands)
            notes.append(f"{labels}: {10 * step} m bands {upsampling.description}; they are downsampled again first.")
        elif bands or not is_10m_grid:
            break  # the grid may not be at 10 m, so the step of the 60 m bands on it is unknown
    return scene.replace_bands(replacements, *notes)


def _detect_upsampling(samples: Samples, fine_samples: Samples, step: int, is_10m_grid: bool) -> _Upsampling | None:
    """Return how the bands in `samples` were upsampled by a factor of `step`, or None if they were not."""
    if _find_block_offsets(fine_samples, 2):  # the whole stack was upsampled to a grid finer than 10 m
        return None
    if offsets := _find_block_offsets(samples, step):
        row, column = (-(-offset % step) for offset in offsets)  # the first block starts at or before pixel 0
        return _Upsampling(Placement(step, row, column), "repeated onto the 10 m grid")
    if not is_10m_grid:
        return None
    is_nearest = _compute_equal_fraction(samples) > _compute_equal_fraction(fine_samples) + MIN_EXCESS_EQUAL_FRACTION
    max_roughness = min(MAX_INTERPOLATED_ROUGHNESS, MAX_RELATIVE_ROUGHNESS * _compute_roughness(fine_samples))
    if is_nearest or _compute_roughness(samples) < max_roughness:
        return _Upsampling(Placement(step), "resampled to the 10 m grid")
    return None


def _find_block_offsets(samples: Samples, step: int) -> list[int] | None:
    """Return the row and column, modulo `step`, at which constant blocks start, or None if values change elsewhere."""
    offsets = []
    for axis, other_axis in ((1, 2), (2, 1)):
        change_counts = np.zeros(step)  # by offset
        for window, pixels in samples:
            counts = (np.abs(np.diff(pixels, axis=axis)) > 0).sum((0, other_axis))
            start, _ = window.spans[axis - 1]
            np.add.at(change_counts, (start + 1 + np.arange(len(counts))) % step, counts)
        if change_counts.max() < MIN_CHANGE_COUNT or change_counts.max() < 0.999 * change_counts.sum():
            return None
        offsets.append(int(change_counts.argmax()))
    return offsets


def _compute_differences(samples: Samples, lag: int, order: int) -> np.ndarray:
    """Return the absolute finite differences of `order` along both axes, with shape (bands, differences)."""
    differences = [
        np.diff(view[:, ::lag], order, axis=1).reshape(len(pixels), -1)
        for _, pixels in samples
        for view in (pixels, pixels.transpose(0, 2, 1))
    ]
    return np.abs(np.concatenate(differences, axis=1))


def _compute_equal_fraction(samples: Samples) -> float:
    """Return the fraction of adjacent valid pixels that are equal."""
    differences = _compute_differences(samples, lag=1, order=1)
    return float((differences == 0).sum() / max(np.isfinite(differences).sum(), 1))


def _compute_roughness(samples: Samples) -> float:
    """Return the median over bands of the summed second differences at lag 1, divided by those at lag 2."""
    at_lag_1, at_lag_2 = (np.nansum(_compute_differences(samples, lag, order=2), axis=1) for lag in (1, 2))
    varies = at_lag_2 > 0
    return float(np.median(at_lag_1[varies] / at_lag_2[varies])) if varies.any() else np.nan
