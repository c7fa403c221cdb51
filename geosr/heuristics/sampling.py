"""Samples of a scene's raw values, for the heuristics: all of a small scene, and a few windows of a large one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from ..grid import Shape, Window
from ..scene.bands import Band
from ..scene.pixels import read_raw

MAX_FULL_READ_VALUES = 1 << 22  # a source with no more values than this is read completely
WINDOW_SIZE = 128
FILE_BLOCK_SIZE = 512  # a window that starts at a multiple of this lies within one block of most files
MAX_SAMPLED_BANDS = 16
# A band with no more distinct values than this may be categorical, or the windows may have contained only fill.
MAX_INCONCLUSIVE_VALUE_COUNT = 64
ADDITIONAL_WINDOW_POSITIONS = (0.1, 0.35, 0.6, 0.85)


@dataclass(frozen=True)
class SourceSample:
    """The raw values of some windows, for bands that share a source and a shape."""

    bands: tuple[Band, ...]
    sampled_bands: tuple[Band, ...]  # those that were read: `bands`, or an evenly spaced subset of a long stack
    pixels_by_window: dict[Window, np.ndarray]  # each of shape (sampled bands, rows, columns)

    @property
    def is_complete(self) -> bool:
        """Whether the sample covers every pixel."""
        return Window.from_shape(self.bands[0].grid.shape) in self.pixels_by_window

    def get_planes(self, band: Band) -> list[np.ndarray]:
        """Return each window of `band`, or of the nearest band that was read."""
        distances = [abs(sampled_band.index - band.index) for sampled_band in self.sampled_bands]
        position = distances.index(min(distances))
        return [pixels[position] for pixels in self.pixels_by_window.values()]

    def get_values(self, band: Band) -> np.ndarray:
        """Return the result of `get_planes` as one flat array."""
        return np.concatenate([plane.ravel() for plane in self.get_planes(band)])


def sample_sources(bands: Sequence[Band]) -> Iterator[SourceSample]:
    """Yield a sample for each run of consecutive `bands` that share a source and a shape."""
    for _, group in groupby(bands, lambda band: (band.source, band.grid.shape)):
        yield _sample_source(tuple(group))


def _sample_source(bands: tuple[Band, ...]) -> SourceSample:
    shape = bands[0].grid.shape
    sampled_bands = bands[:: math.ceil(len(bands) / MAX_SAMPLED_BANDS)]

    def read_windows(windows: Sequence[Window]) -> dict[Window, np.ndarray]:
        return {window: read_raw(sampled_bands, window) for window in windows}

    if math.prod(shape) * len(sampled_bands) <= MAX_FULL_READ_VALUES:
        return SourceSample(bands, sampled_bands, read_windows([Window.from_shape(shape)]))
    centre_and_corners = _compute_windows(shape, (0.5,)) + _compute_windows(shape, (0, 1))
    sample = SourceSample(bands, sampled_bands, read_windows(centre_and_corners))
    if all(len(np.unique(sample.get_values(band))) > MAX_INCONCLUSIVE_VALUE_COUNT for band in sampled_bands):
        return sample
    additional_pixels = read_windows(_compute_windows(shape, ADDITIONAL_WINDOW_POSITIONS))
    return SourceSample(bands, sampled_bands, sample.pixels_by_window | additional_pixels)


def _compute_windows(shape: Shape, positions: Sequence[float]) -> list[Window]:
    """Return a window at each pair of `positions`, which are fractions of the height and width."""
    tops, lefts = ([_compute_window_start(size, position) for position in positions] for size in shape)
    return [
        Window(top, top + WINDOW_SIZE, left, left + WINDOW_SIZE).intersect_window(Window.from_shape(shape))
        for top, left in product(tops, lefts)
    ]


def _compute_window_start(size: int, position: float) -> int:
    start = int(max(size - WINDOW_SIZE, 0) * position)
    if position == 1:  # the last window must reach the edge
        return start
    alignment = FILE_BLOCK_SIZE if size > 8 * FILE_BLOCK_SIZE else WINDOW_SIZE
    return start - start % alignment
