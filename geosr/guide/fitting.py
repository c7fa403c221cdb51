"""Creating a `Guide` from the scene that --sharpen-with names, and registering it to the input."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from ..errors import InputError
from ..fill_nodata import fill_gaps
from ..grid import Grid, Window
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.pixels import read_unsaturated, sample_windows
from .registration import (
    BLOCK_SIZE,
    GUIDE_MARGIN,
    MAX_SHIFT,
    MIN_EXPLAINED_VARIANCE,
    OVERSAMPLING,
    ShiftEstimate,
    TiePoint,
    estimate_shift,
)
from .resampling import Guide, GuideReader, TargetGrid

MAX_GUIDE_CHANNELS = 4  # a guide with more bands is reduced to this many principal components
MIN_RESOLUTION_RATIO = 1.2
MAX_REGISTRATION_BANDS = 6  # of the input
MAX_WINDOW_SIZE = 48  # of a registration window, in input pixels
MAX_WINDOWS_PER_AXIS = 6
MIN_VALID_FRACTION = 0.25  # of a registration window
MAX_GRID_SEARCH_COUNT = 6  # a grid search is slow, so only the first windows that match poorly get one
SHIFT_NOISE = 0.04  # the scatter of the estimates of a constant shift, in input pixels


def select_image_bands(scene: Scene, grid: Grid | None = None) -> list[Band]:
    """Return the continuous bands whose native grid is `grid`, which defaults to the finest one.

    Auxiliary bands are excluded, except for a panchromatic band.
    """
    bands = [
        band for band in scene.bands if band.kind == "continuous" and (not band.is_auxiliary or band.role == "pan")
    ]
    if not bands:
        return []
    grid = grid or get_finest_grid(bands)
    return [band for band in bands if band.grid == grid and band.native_placement.step == 1]


def create_guide(guide_scene: Scene, scene: Scene, grid: Grid) -> Guide:
    """Return `guide_scene` as a guide for `scene` on `grid`, positioned by its georeferencing alone.

    Raise `InputError` if it has no continuous band, cannot be positioned, does not overlap, or is not finer.
    """
    bands = select_image_bands(guide_scene)
    guide_location, location = guide_scene.location, scene.location
    if not bands:
        raise InputError(f"{guide_location} has only categorical bands, so it cannot be a guide.")
    guide_grid = bands[0].grid
    if (guide_grid.transform is None) != (grid.transform is None) or bool(guide_grid.crs) != bool(grid.crs):
        raise InputError(f"Only one of {guide_location} and {location} is georeferenced, so they cannot be aligned.")
    (guide_height, guide_width), (height, width) = guide_grid.shape, grid.shape
    if guide_grid.transform is None and not math.isclose(guide_height * width, guide_width * height, rel_tol=0.02):
        raise InputError(
            f"{guide_location} has no transform, and its aspect ratio differs from that of {location}; "
            "warp both to a CRS."
        )
    guide = Guide(tuple(bands), grid, guide_scene.name)
    if guide.overlap.is_empty:
        raise InputError(f"{guide_location} does not overlap {location}, so it cannot sharpen it.")
    if guide.resolution_ratio < MIN_RESOLUTION_RATIO:
        relative_size = 1 / guide.resolution_ratio
        raise InputError(
            f"{guide_location} is not finer than {location}: its pixels are {relative_size:.2g} times as wide."
        )
    if len(bands) > MAX_GUIDE_CHANNELS:
        return replace(guide, projection=_compute_principal_components(bands))
    return guide


def _compute_principal_components(bands: list[Band]) -> np.ndarray:
    """Return the (components, bands) matrix of the combinations of `bands` that contain the most detail."""
    differences_by_window = [np.diff(pixels).reshape(len(bands), -1) for _, pixels in sample_windows(bands)]
    # The column of zeros keeps the statistics defined if no window has valid pixels.
    differences = np.nan_to_num(np.hstack([np.zeros((len(bands), 1)), *differences_by_window]))
    deviations = differences.std(1) + 1e-20
    standardized = differences / deviations[:, None]
    eigenvectors = np.linalg.eigh(standardized @ standardized.T).eigenvectors  # by ascending eigenvalue
    return (eigenvectors[:, ::-1][:, :MAX_GUIDE_CHANNELS].T / deviations).astype(np.float32)


def register_guide(guide: Guide, scene: Scene) -> tuple[Guide | None, str]:
    """Return `guide` with its shift relative to `scene` corrected, and a note that reports the shift.

    The guide is None if it predicts the scene's detail in no window.
    """
    windows, spacing = _compute_registration_windows(guide.overlap)
    if not windows:
        return guide, f"{guide.name} covers too little of the input to be registered, so it is not shifted."
    bands = select_image_bands(scene, guide.input_grid)
    bands = bands or [band for band in scene.bands if band.grid == guide.input_grid]
    bands = bands[:: math.ceil(len(bands) / MAX_REGISTRATION_BANDS)]
    tie_points, has_valid_window = _find_tie_points(guide, bands, windows)
    if not tie_points:
        mismatch = f"shows different or changed ground, or is shifted by more than {MAX_SHIFT} input pixels"
        reason = mismatch if has_valid_window else "has no valid pixels over the input"
        return None, f"{guide.name} helps almost nowhere, and is not used: it {reason}."

    tie_points = _reject_outliers(tie_points)
    shifts = np.array([point.estimate.shift for point in tie_points])
    weights = np.array([point.estimate.explained_variance for point in tie_points]) ** 2
    mean_shift = np.average(shifts, 0, weights)
    scatter = math.sqrt(np.average(np.square(shifts - mean_shift).sum(1), 0, weights))
    shift_varies = scatter > 2 * SHIFT_NOISE and len(tie_points) > 3

    guide_rows, guide_columns = mean_shift * guide.resolution_ratio
    variation = f", varying by {scatter * guide.resolution_ratio:.2f}" if shift_varies else ""
    note = (
        f"{guide.name} was off by {guide_rows:z.2f} of its rows and {guide_columns:z.2f} of its columns{variation}, "
        f"and was registered; it helps in {len(tie_points)} of {len(windows)} windows."
    )
    if not shift_varies:
        tie_points = [TiePoint(0, 0, ShiftEstimate(mean_shift[0], mean_shift[1], 1))]
    return replace(guide, tie_points=tuple(tie_points), tie_point_spacing=spacing), note


def _compute_registration_windows(overlap: Window) -> tuple[list[Window], float]:
    """Return evenly spaced windows in `overlap`, ordered from the centre outwards, and their spacing in pixels."""
    window_shape = [
        min(MAX_WINDOW_SIZE, max(size // 3, 3 * BLOCK_SIZE), size) // BLOCK_SIZE * BLOCK_SIZE for size in overlap.shape
    ]
    if min(window_shape) < 2 * BLOCK_SIZE:
        return [], 1
    starts_by_axis, spacings = [], []
    for (start, stop), window_size in zip(overlap.spans, window_shape, strict=True):
        count = min((stop - start) // window_size, MAX_WINDOWS_PER_AXIS)
        centres = [start + (stop - start) * (index + 0.5) / count for index in range(count)]
        starts_by_axis.append([int(centre - window_size / 2) for centre in centres])
        spacings.append((stop - start) / count)
    mean_corner = [sum(starts) / len(starts) for starts in starts_by_axis]
    corners = sorted(product(*starts_by_axis), key=lambda corner: math.dist(corner, mean_corner))
    height, width = window_shape
    return [Window(top, top + height, left, left + width) for top, left in corners], max(spacings)


def _find_tie_points(guide: Guide, bands: list[Band], windows: list[Window]) -> tuple[list[TiePoint], bool]:
    """Return a tie point for each window in which the guide is useful, and whether any window had valid pixels."""
    tie_points: list[TiePoint] = []
    has_valid_window = False
    grid_search_count = 0
    for window in windows:
        pixels, guide_pixels, is_valid = _read_window_pair(guide, bands, window)
        if is_valid.mean() <= MIN_VALID_FRACTION:
            continue
        has_valid_window = True
        pixels = fill_gaps(pixels)
        row, column = (sum(span) / 2 for span in window.spans)
        nearest = min(tie_points, key=lambda point: math.dist(point.position, (row, column)), default=None)
        estimate = estimate_shift(pixels, guide_pixels, is_valid, nearest.estimate.shift if nearest else (0.0, 0.0))
        if estimate.explained_variance < 2 * MIN_EXPLAINED_VARIANCE and grid_search_count < MAX_GRID_SEARCH_COUNT:
            grid_search_count += 1
            global_estimate = estimate_shift(pixels, guide_pixels, is_valid, None)
            # It must be clearly better, because some of the many shifts of a grid search fit by chance.
            if global_estimate.explained_variance > estimate.explained_variance + MIN_EXPLAINED_VARIANCE:
                estimate = global_estimate
        if estimate.explained_variance > MIN_EXPLAINED_VARIANCE and max(map(abs, estimate.shift)) <= MAX_SHIFT:
            tie_points.append(TiePoint(row, column, estimate))
    return tie_points, has_valid_window


def _read_window_pair(guide: Guide, bands: list[Band], window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the input's pixels in `window`, the guide's as `estimate_shift` takes them, and where both are valid."""
    guide_window = window.expand_window(GUIDE_MARGIN).scale_up(OVERSAMPLING)
    guide_pixels, is_guide_valid = GuideReader(guide, TargetGrid(1 / OVERSAMPLING), guide_window).sample_window(
        guide_window
    )
    is_guide_valid = is_guide_valid[window.scale_up(OVERSAMPLING).to_slices(guide_window)]
    pixels = read_unsaturated(bands, window)
    return pixels, guide_pixels, ~np.isnan(pixels).any(0) & is_guide_valid[::OVERSAMPLING, ::OVERSAMPLING]


def _reject_outliers(tie_points: list[TiePoint]) -> list[TiePoint]:
    """Return the tie points whose shift agrees with those nearby. A match on a cloud or its shadow does not."""
    positions = np.array([point.position for point in tie_points])
    shifts = np.array([point.estimate.shift for point in tie_points])
    nearest_indexes = np.argsort(np.square(positions[:, None] - positions).sum(2), 1)[:, :5]
    residuals = np.hypot(*(shifts - np.median(shifts[nearest_indexes], 1)).T)
    max_residual = max(3 * np.median(residuals), 0.3)
    return [point for point, residual in zip(tie_points, residuals, strict=True) if residual <= max_residual]
