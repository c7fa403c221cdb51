"""Selecting the windows that a report shows and searches. Only an overview is read, so any output size works."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from ..grid import Shape, Window
from ..io.raster import RasterFile
from .comparison import LOCAL_MEAN_SIZE, Comparison

OVERVIEW_SIZE = 1024
CROP_SIZE = 112  # input pixels
CROP_COUNT = 3
CANDIDATE_STRIDE = 4  # overview pixels between the candidate centres of crops
MAX_CANDIDATE_COUNT = 20_000
MAX_SEARCH_WINDOWS = 48  # that are searched for artifacts at full resolution


@dataclass(frozen=True)
class Overview:
    pixels: np.ndarray
    factor: int  # output pixels along one overview pixel
    dark_levels: np.ndarray  # the 1st percentile of each band
    value_ranges: np.ndarray  # from there to the 99th percentile; never 0

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> Overview:
        factor = max(max(comparison.shape) // OVERVIEW_SIZE, 1)
        band_indexes = [band.index for band in comparison.output_bands.values()]
        shape = Window.from_shape(comparison.shape).scale_down(factor).shape
        with RasterFile(str(comparison.output_path)).open() as dataset:
            pixels = dataset.read(band_indexes, out_shape=shape, masked=True).astype("float32").filled(np.nan)
        low, high = np.nanpercentile(pixels, (1, 99), axis=(1, 2))
        return cls(pixels, factor, low, high - low + 1e-3 * np.abs(high) + 1e-20)


def create_centred_window(centre: Shape, size: int, image_shape: Shape, alignment: int = 1) -> Window:
    """Return a square at `centre`, moved or cropped to fit `image_shape`. Its corner is a multiple of `alignment`."""
    height, width = min(size, image_shape[0]), min(size, image_shape[1])
    top = min(max(centre[0] - height // 2, 0), image_shape[0] - height) // alignment * alignment
    left = min(max(centre[1] - width // 2, 0), image_shape[1] - width) // alignment * alignment
    return Window(top, top + height, left, left + width)


def select_textured_windows(comparison: Comparison, overview: Overview) -> list[Window]:
    """Return up to CROP_COUNT disjoint windows with the most texture and valid pixels, and at least one."""
    plane, crop_size = overview.pixels[0].astype(float), comparison.scale_length(CROP_SIZE)
    gradient = np.nan_to_num(sum(np.abs(np.diff(plane, axis=axis, prepend=np.nan)) for axis in (0, 1)))
    # The square root keeps one strong edge, such as a cloud's, from outscoring dense texture.
    pixel_scores = np.sqrt(gradient) + 1e-6 * np.isfinite(plane)
    scores = uniform_filter(pixel_scores, max(crop_size // overview.factor, 1), mode="constant")
    scores, stride = scores[::CANDIDATE_STRIDE, ::CANDIDATE_STRIDE], CANDIDATE_STRIDE * overview.factor
    alignment = comparison.scale_length(LOCAL_MEAN_SIZE)

    windows: list[Window] = []
    for flat_index in np.argsort(-scores, axis=None)[:MAX_CANDIDATE_COUNT].tolist():
        row, column = divmod(flat_index, scores.shape[1])
        window = create_centred_window((stride * row, stride * column), crop_size, comparison.shape, alignment)
        is_disjoint = all(window.intersect_window(other).is_empty for other in windows)
        if not windows or (scores[row, column] > 0 and is_disjoint):
            windows.append(window)
        if len(windows) == CROP_COUNT:
            break
    return windows


def select_search_windows(comparison: Comparison, overview: Overview) -> tuple[list[Window], float]:
    """Return the windows that are most likely to have artifacts, and their fraction of all windows with data.

    An overview hides artifacts but shows their causes. Windows are ranked by contrast relative to their darkest
    pixel, by peak brightness and by flatness, and are taken from the three rankings in turn.
    """
    normalized = (overview.pixels - overview.dark_levels[:, None, None]) / overview.value_ranges[:, None, None]
    overview_window, size = Window.from_shape(normalized.shape[1:]), comparison.scale_length(CROP_SIZE)
    risk_scores = {}
    for window in Window.from_shape(comparison.shape).split_window(size, size):
        pixels = normalized[window.scale_down(overview.factor).to_slices(overview_window)]
        if np.isfinite(pixels).any():
            low, high = np.fmin.reduce(pixels, (1, 2)), np.fmax.reduce(pixels, (1, 2))
            relative_contrast, flatness = (high - low) / (low.clip(0) + 0.1), low - high
            risk_scores[window] = np.fmax.reduce([relative_contrast, high, flatness], 1)  # the maximum over bands
    rankings = [sorted(risk_scores, key=lambda window: -risk_scores[window][criterion]) for criterion in range(3)]
    interleaved = dict.fromkeys(window for rank in zip(*rankings, strict=True) for window in rank)
    windows = list(interleaved)[:MAX_SEARCH_WINDOWS]
    return windows, len(windows) / max(len(risk_scores), 1)
