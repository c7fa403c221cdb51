"""Detecting an undeclared collar: the black or white fill between the imaged area and the edges of the raster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..grid import Shape, Window
from ..scene import names
from ..scene.bands import Band, Collar, Scene
from ..scene.pixels import read_raw
from .nodata import NODATA_OVERRIDE_HINT
from .sampling import WINDOW_SIZE, SourceSample

MIN_COLLAR_PIXEL_COUNT = 16
MIN_EDGE_CONTRAST = 3  # the height of a collar's edge, relative to the texture next to it
MAX_ROUGH_EDGE_FRACTION = 0.15  # of a straight edge: the fraction of its pixels that a majority filter may change
MIN_IMAGE_LEVEL_COUNT = 8  # a raster with fewer distinct values is a chart and not an image
MAX_VERIFICATION_VALUES = 1 << 25  # the most values that are read to verify that the fill value is never data


class _CollarCandidate(NamedTuple):
    """A window that contains the edge of an area with the fill value."""

    pixels: np.ndarray  # (bands, rows, columns)
    is_fill: np.ndarray  # (rows, columns): the connected area that reaches the border of the raster


def detect_collar(scene: Scene, sample: SourceSample) -> Scene:
    """Return `scene` with a collar declared if `sample` shows one, and if its bands have no nodata value or mask.

    A collar is zero, or the maximum of an unsigned type, in every band, from a corner up to a sharp edge. Without
    one, NaN is declared as nodata if it occurs.
    """
    continuous_sample = _select_continuous_bands(scene, sample)
    bands = continuous_sample.bands
    if not continuous_sample.sampled_bands or any(band.nodata is not None or band.mask != "none" for band in bands):
        return scene
    dtype = np.dtype(bands[0].dtype)
    # Shadows in an 8-bit image and water in a single band can be zero with sharp, irregular edges. Real ground is
    # never zero in three bands of a wider type.
    allows_irregular_edge = dtype.itemsize > 1 and len(bands) >= 3
    has_documented_fill = dtype.itemsize > 1 and scene.sensor == names.SENTINEL2
    for fill_value in (0, np.iinfo(dtype).max) if dtype.kind == "u" else (0,):
        candidates = [
            candidate
            for candidate in _find_candidates(continuous_sample, fill_value, allows_irregular_edge)
            if _compute_edge_contrast(candidate, fill_value, quantile=0.5) > MIN_EDGE_CONTRAST
        ]
        confirmed_count = sum(
            has_documented_fill
            or _has_straight_edge(candidate.is_fill)
            or (allows_irregular_edge and _compute_edge_contrast(candidate, fill_value, quantile=0.01) > 1)
            for candidate in candidates
        )
        required_count = 2 if fill_value == 255 else 1  # a white roof can cover one corner
        if confirmed_count >= required_count:
            return _declare_collar(scene, continuous_sample, fill_value, has_documented_fill)
        if candidates and fill_value == 0:
            return scene.with_notes("An area of 0 in a corner is kept as data; --nodata 0 masks it.")
    if any(np.isnan(pixels).any() for pixels in continuous_sample.pixels_by_window.values()):
        return scene.replace_bands({band: replace(band, nodata=math.nan) for band in bands}, "NaN is taken as nodata.")
    return scene


def _select_continuous_bands(scene: Scene, sample: SourceSample) -> SourceSample:
    """Return `sample` restricted to the bands that are still continuous in `scene`."""
    bands = tuple(band for band in map(scene.get_current_band, sample.bands) if band.kind == "continuous")
    positions = [
        position
        for position, band in enumerate(sample.sampled_bands)
        if scene.get_current_band(band).kind == "continuous"
    ]
    sampled_bands = tuple(sample.sampled_bands[position] for position in positions)
    pixels_by_window = {window: pixels[positions] for window, pixels in sample.pixels_by_window.items()}
    return SourceSample(bands, sampled_bands, pixels_by_window)


def _find_candidates(sample: SourceSample, fill_value: float, include_edges: bool) -> Iterator[_CollarCandidate]:
    """Yield a candidate for each corner of the raster that has `fill_value`, and for each side if `include_edges`."""
    fill_masks = {window: (pixels == fill_value).all(0) for window, pixels in sample.pixels_by_window.items()}
    data_window = next((window for window, has_fill in fill_masks.items() if has_fill.mean() < 0.5), None)
    for row, column in _find_seed_pixels(sample.bands[0].grid.shape, fill_masks if include_edges else {}):
        window = next(
            window
            for window in fill_masks
            if window.top <= row < window.bottom and window.left <= column < window.right
        )
        pixels, has_fill = sample.pixels_by_window[window], fill_masks[window]
        seed = row - window.top, column - window.left
        if not has_fill[seed]:
            continue
        from scipy.ndimage import label  # imported late, because most scenes have no fill at their border

        if has_fill.mean() > 0.9 and data_window:  # the edge is outside this window
            pixels = _bisect_for_edge(sample.sampled_bands, fill_value, window, data_window)
            labels, _ = label((pixels == fill_value).all(0))
            largest_label = 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax()
            is_fill = labels == largest_label
        else:
            labels, _ = label(has_fill)
            is_fill = labels == labels[seed]
        if is_fill.sum() >= MIN_COLLAR_PIXEL_COUNT:
            yield _CollarCandidate(pixels, is_fill)


def _find_seed_pixels(shape: Shape, fill_masks: dict[Window, np.ndarray]) -> list[tuple[int, int]]:
    """Return the corners of a raster of `shape`, and the middle fill pixel that each mask has on each of its sides."""
    last_row, last_column = shape[0] - 1, shape[1] - 1
    seeds = list(product((0, last_row), (0, last_column)))
    for window, has_fill in fill_masks.items():
        rows, columns = np.nonzero(has_fill)
        rows, columns = rows + window.top, columns + window.left
        for is_on_edge in (rows == 0, rows == last_row, columns == 0, columns == last_column):
            if len(indexes := np.flatnonzero(is_on_edge)):
                middle = indexes[len(indexes) // 2]
                seeds.append((rows[middle], columns[middle]))
    return list(dict.fromkeys(seeds))


def _bisect_for_edge(bands: Sequence[Band], fill_value: float, fill_window: Window, data_window: Window) -> np.ndarray:
    """Return the pixels of a window between `fill_window` and `data_window` that contains both fill and data."""
    while True:
        row_distance, column_distance = data_window.top - fill_window.top, data_window.left - fill_window.left
        middle_window = fill_window.translate_window(row_distance // 2, column_distance // 2)
        pixels = read_raw(bands, middle_window)
        fill_fraction = (pixels == fill_value).all(0).mean()
        if 0.1 < fill_fraction < 0.9 or max(abs(row_distance), abs(column_distance)) < WINDOW_SIZE // 8:
            return pixels
        if fill_fraction > 0.5:
            fill_window = middle_window
        else:
            data_window = middle_window


def _compute_edge_contrast(candidate: _CollarCandidate, fill_value: float, quantile: float) -> float:
    """Return a `quantile` of the edge's height, divided by the median difference of the adjacent pixels outside it.

    Clipped imagery approaches `fill_value` gradually, whereas a collar ends at a step edge.
    """
    from scipy.ndimage import maximum_filter

    pixels, is_fill = candidate
    is_fill_or_adjacent = maximum_filter(is_fill, 3)  # a warp may have blended the adjacent pixels with the fill
    inner_ring = maximum_filter(is_fill, 5) & ~is_fill_or_adjacent
    outer_ring = maximum_filter(is_fill, 9) & ~is_fill_or_adjacent
    heights = np.abs(np.nan_to_num(pixels.astype("float32")) - fill_value).max(0)
    if len(np.unique(heights[~is_fill])) < MIN_IMAGE_LEVEL_COUNT or not inner_ring.any():
        return 0
    differences_by_axis = [
        np.abs(np.diff(plane))[ring[:, 1:] & ring[:, :-1]]
        for plane, ring in ((heights, outer_ring), (heights.T, outer_ring.T))
    ]
    texture = max(np.median(differences) if len(differences) else 0 for differences in differences_by_axis)
    min_texture = 1e-9 if pixels.dtype.kind == "f" else 1
    return float(np.quantile(heights[inner_ring], quantile) / max(texture, min_texture))


def _has_straight_edge(is_fill: np.ndarray) -> bool:
    """Return whether a 7 x 7 majority filter leaves the edge of `is_fill` almost unchanged."""
    from scipy.ndimage import maximum_filter, uniform_filter

    interior = np.s_[3:-3, 3:-3]  # the filter distorts a line at the border of the window
    is_changed = (uniform_filter(is_fill.astype("float32"), 7) > 0.5) != is_fill
    is_edge = maximum_filter(is_fill, 3) & ~is_fill
    return bool(is_changed[interior].sum() <= MAX_ROUGH_EDGE_FRACTION * is_edge[interior].sum())


def _declare_collar(scene: Scene, sample: SourceSample, fill_value: float, has_documented_fill: bool) -> Scene:
    """Declare `fill_value` as nodata if that masks no data, and otherwise as a `Collar`."""
    occurs_as_data = _occurs_inside_image(sample, fill_value)
    if occurs_as_data is None:
        occurs_as_data = not has_documented_fill
    collar = Collar(fill_value, tuple(band.index for band in sample.sampled_bands))
    replacements = {}
    for band in sample.bands:
        saturated = None if band.saturated == fill_value else band.saturated
        if occurs_as_data:
            replacements[band] = replace(band, mask="shared", collar=collar, saturated=saturated)
        else:
            replacements[band] = replace(band, nodata=fill_value, collar=None, saturated=saturated)
    exception = f", but not small areas of {fill_value} inside it" if occurs_as_data else ""
    note = f"The border of {fill_value} around the image is taken as nodata{exception}; {NODATA_OVERRIDE_HINT}."
    return scene.replace_bands(replacements, note)


def _occurs_inside_image(sample: SourceSample, fill_value: float) -> bool | None:
    """Return whether any band has `fill_value` in an area enclosed by data, or None if it is too large to check."""
    from scipy.ndimage import binary_fill_holes

    full_window = Window.from_shape(sample.bands[0].grid.shape)
    if sample.is_complete:
        planes = sample.pixels_by_window[full_window]
    elif full_window.area * len(sample.sampled_bands) <= MAX_VERIFICATION_VALUES:
        planes = read_raw(sample.sampled_bands, full_window)
    else:
        return None
    return any((binary_fill_holes(plane != fill_value) & (plane == fill_value)).any() for plane in planes)
