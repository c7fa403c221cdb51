"""Checking that a coarse and a fine image show the same area, in the same bands and units."""

import math
from fractions import Fraction

import numpy as np
from pyproj import Transformer
from scipy.ndimage import gaussian_filter

from ..engine.resample import resize_bicubic
from ..fill_nodata import fill_gaps
from ..grid import Grid, Window
from ..scene.bands import Band
from ..scene.pixels import read_bands, sample_windows

MAX_CORNER_DISTANCE = 2  # coarse pixels between the two top left corners
MIN_DETAIL_CORRELATION = 0.35  # two real sensors give 0.65 or more, and unrelated areas about 0
MAX_CONTRAST_RATIO = 10  # the contrasts of two sensors differ by less, and those of two units by more
MIN_DETAIL_TO_NOISE = 0.5  # white noise gives 0.3


def find_mismatch(fine_bands_by_coarse: dict[Band, Band], scale: Fraction) -> str | None:
    """Return the reason why the coarse and the fine bands are not a pair, or None if they are one."""
    coarse_bands, fine_bands = list(fine_bands_by_coarse), list(fine_bands_by_coarse.values())
    for coarse_band, fine_band in fine_bands_by_coarse.items():
        if coarse_band.role and fine_band.role and coarse_band.role != fine_band.role:
            return f"one has {coarse_band.label} where the other has {fine_band.label}"
    distance = _compute_corner_distance(coarse_bands[0].grid, fine_bands[0].grid)
    if distance > MAX_CORNER_DISTANCE:
        return f"their corners are {distance:.0f} pixels apart; `geosr pair` cuts matching patches"

    for window, coarse_pixels in sample_windows(coarse_bands, max_count=1):
        fine_window = Window(*(round(edge * scale) for edge in window))
        downsampled = resize_bicubic(read_bands(fine_bands, fine_window), window.shape)
        is_valid = np.isfinite(coarse_pixels + downsampled)
        coarse_planes, fine_planes = (
            fill_gaps(np.where(is_valid, pixels, np.nan)) for pixels in (coarse_pixels, downsampled)
        )
        for band, coarse_plane, fine_plane in zip(coarse_bands, coarse_planes, fine_planes, strict=True):
            if band.kind == "continuous" and (mismatch := _compare_detail(band.label, coarse_plane, fine_plane)):
                return mismatch
    return None


def _compare_detail(label: str, coarse_plane: np.ndarray, fine_plane: np.ndarray) -> str | None:
    """Return the reason why two planes of one shape do not match, or None."""
    coarse_detail, coarse_noise = _compute_detail_and_noise(coarse_plane)
    fine_detail, _ = _compute_detail_and_noise(fine_plane)
    coarse_std, fine_std = coarse_detail.std(), fine_detail.std()
    if coarse_std <= MIN_DETAIL_TO_NOISE * coarse_noise:  # a featureless area, such as water, cannot be compared
        return None
    covariance = np.mean((coarse_detail - coarse_detail.mean()) * fine_detail)
    if covariance <= MIN_DETAIL_CORRELATION * coarse_std * fine_std:
        return f"they show different things in {label}; remove them, or align them with `geosr pair`"
    if not 1 / MAX_CONTRAST_RATIO < coarse_std / fine_std < MAX_CONTRAST_RATIO:
        return f"their units differ in {label}; `geosr pair` converts the fine image to the coarse image's units"
    return None


def _compute_corner_distance(coarse: Grid, fine: Grid) -> float:
    """Return the distance between the top left corners in coarse pixels, or 0 without georeferencing."""
    if coarse.transform is None or fine.transform is None or not (coarse.crs and fine.crs):
        return 0
    fine_corner = fine.transform @ (0, 0)
    if coarse.crs != fine.crs:
        fine_corner = Transformer.from_crs(fine.crs, coarse.crs, always_xy=True).transform(*fine_corner)
    return math.hypot(*~coarse.transform @ fine_corner)


def _compute_detail_and_noise(plane: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `plane` band-pass filtered, and the standard deviation of the frequencies above that band."""
    plane = plane.astype(float) - plane.flat[0]
    smoothed = gaussian_filter(plane, 1.0)
    return smoothed - gaussian_filter(plane, 4.0), float((plane - smoothed).std())
