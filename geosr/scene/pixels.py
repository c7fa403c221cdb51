"""Reading the pixels of bands, with nodata values, masks, alpha bands and collars applied."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ..grid import Window
from .bands import Band, Collar

MAX_VALID_MAGNITUDE = 1e30  # a larger float is a fill value, declared or not, and would overflow the network
MAX_ISLAND_SIZE = 64  # an enclosed area with a collar's value is data if it is no wider or taller than this
SAMPLE_SIZE = 192  # the width and height of a sample window
# The positions of sample windows, as fractions of the height and width.
SAMPLE_POSITIONS = ((0.5, 0.5), (0.15, 0.15), (0.85, 0.85), (0.15, 0.85), (0.85, 0.15))
FALLBACK_SAMPLE_POSITIONS = tuple((row / 6, column / 6) for row in range(7) for column in range(7))


def read_raw(bands: Sequence[Band], window: Window) -> np.ndarray:
    """Return the stored values of `bands`, which must share a source, without applying any mask."""
    return bands[0].source.read([band.index for band in bands], window)


def read_bands(bands: Sequence[Band], window: Window, dtype: str = "float32") -> np.ndarray:
    """Return `bands`, which must share a grid, as floats of shape (bands, rows, columns) with NaN where missing."""
    values, is_missing = read_masked(bands, window)
    with np.errstate(over="ignore"):
        pixels = values.astype(dtype)
    pixels[is_missing] = np.nan
    return pixels


def read_unsaturated(bands: Sequence[Band], window: Window) -> np.ndarray:
    """Return the result of `read_bands`, with NaN for saturated pixels too."""
    pixels = read_bands(bands, window)
    for position, is_saturated in find_saturated_pixels(bands, pixels).items():
        pixels[position][is_saturated] = np.nan
    return pixels


def find_saturated_pixels(bands: Sequence[Band], values: np.ndarray) -> dict[int, np.ndarray]:
    """Return a boolean mask of the pixels in `values` that equal their band's saturation flag, by position in `bands`.

    Bands without such pixels are omitted, so the result is usually empty.
    """
    masks = {}
    for position, (band, plane) in enumerate(zip(bands, values, strict=True)):
        if band.saturated is not None and (is_saturated := plane == band.saturated).any():
            masks[position] = is_saturated
    return masks


def read_masked(bands: Sequence[Band], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the stored values of `bands`, and a boolean array of the same shape that is True where missing."""
    is_missing = np.zeros((len(bands), *window.shape), bool)
    values_by_source = []
    start = 0
    for _, group in groupby(bands, lambda band: band.source):
        source_bands = list(group)
        values = read_raw(source_bands, window)
        _mark_missing_pixels(source_bands, values, window, is_missing[start : start + len(source_bands)])
        values_by_source.append(values)
        start += len(source_bands)
    return values_by_source[0] if len(values_by_source) == 1 else np.concatenate(values_by_source), is_missing


def _mark_missing_pixels(bands: Sequence[Band], values: np.ndarray, window: Window, is_missing: np.ndarray) -> None:
    """Set `is_missing` in place for `bands` of one source. A shared mask is read only once."""
    is_valid = None
    for band, plane, is_plane_missing in zip(bands, values, is_missing, strict=True):
        if plane.dtype.kind == "f":
            is_plane_missing |= ~(np.abs(plane) < MAX_VALID_MAGNITUDE)  # includes NaN
        if band.nodata is not None and abs(band.nodata) < MAX_VALID_MAGNITUDE:
            is_plane_missing |= plane == band.nodata
        if band.mask != "none":
            if is_valid is None or band.mask == "own":
                is_valid = read_valid_mask(band, window)
            is_plane_missing |= ~is_valid


def read_valid_mask(band: Band, window: Window) -> np.ndarray:
    """Return True where the mask, alpha band and collar of `band` mark valid pixels. Nodata is not considered."""
    if band.collar and band.mask == "shared":
        return ~_read_collar_mask(band, band.collar, window)
    is_valid = True if band.mask == "alpha" else band.source.read_valid(band.index, window)
    if band.alpha_index:
        is_valid = is_valid & (band.source.read([band.alpha_index], window)[0] > 0)
    return np.asarray(is_valid)


def _read_collar_mask(band: Band, collar: Collar, window: Window) -> np.ndarray:
    """Return True for the pixels of `window` that belong to `collar`.

    The margin that is read contains any island completely, so a pixel's result does not depend on `window`.
    """
    from scipy.ndimage import find_objects, label

    padded_window = window.expand_window(MAX_ISLAND_SIZE).intersect_window(Window.from_shape(band.grid.shape))
    has_collar_value = (band.source.read(collar.indexes, padded_window) == collar.value).all(0)
    labels, _ = label(has_collar_value)
    is_collar_by_label = [False]  # label 0 is the background
    for bounding_slices in find_objects(labels):
        is_collar_by_label.append(
            any(
                span.start == 0 or span.stop == size or span.stop - span.start > MAX_ISLAND_SIZE
                for span, size in zip(bounding_slices, labels.shape, strict=True)
            )
        )
    return np.array(is_collar_by_label)[labels[window.to_slices(padded_window)]]


def sample_windows(
    bands: Sequence[Band], max_count: int = len(SAMPLE_POSITIONS)
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield up to `max_count` windows that contain non-zero valid pixels, each with the result of `read_bands`.

    The fallback positions are tried only if all of `SAMPLE_POSITIONS` are empty. The windows depend only on the
    scene, so every run infers the same from them.
    """
    shape = bands[0].grid.shape
    visited: set[Window] = set()
    yielded_count = 0
    for attempt, position in enumerate(SAMPLE_POSITIONS + FALLBACK_SAMPLE_POSITIONS):
        if yielded_count >= max_count or (yielded_count and attempt == len(SAMPLE_POSITIONS)):
            return
        top, left = (int(max(size - SAMPLE_SIZE, 0) * fraction) for size, fraction in zip(shape, position, strict=True))
        window = Window(top, top + SAMPLE_SIZE, left, left + SAMPLE_SIZE).intersect_window(Window.from_shape(shape))
        if window in visited:
            continue
        visited.add(window)
        pixels = read_bands(bands, window)
        if np.nan_to_num(pixels).any():
            yielded_count += 1
            yield window, pixels
