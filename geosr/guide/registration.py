"""Estimating the shift between a guide and the input bands: the shift at which it best predicts their detail."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

MAX_SHIFT = 3  # in input pixels
GUIDE_MARGIN = MAX_SHIFT + 3  # the input pixels of guide that are needed on each side of a window
OVERSAMPLING = 2  # guide pixels per input pixel during the search
BLOCK_SIZE = 8  # each block has its own regression, because the relation between bands depends on the land cover
MIN_EXPLAINED_VARIANCE = 0.15  # the fraction of the detail, beyond chance, that a useful guide explains
SENSOR_BLUR_SIGMA = 0.45  # in input pixels: simulates how the input's sensor would image the guide
HIGH_PASS_SIGMA = 1.0  # in input pixels: detail is what a Gaussian of this width removes

Shift = tuple[float, float]  # rows down and columns right, in input pixels
ScoreFunction = Callable[[float, float], float]


class ShiftEstimate(NamedTuple):
    """How far down and right of its true position the guide shows the ground, in input pixels."""

    row_shift: float
    column_shift: float
    explained_variance: float  # the fraction of the input's detail, beyond chance

    @property
    def shift(self) -> Shift:
        return self.row_shift, self.column_shift


class TiePoint(NamedTuple):
    """A position in the input, in pixels, and the guide's shift there."""

    row: float
    column: float
    estimate: ShiftEstimate

    @property
    def position(self) -> tuple[float, float]:
        return self.row, self.column


def estimate_shift(
    pixels: np.ndarray, guide_pixels: np.ndarray, is_valid: np.ndarray, initial_shift: Shift | None
) -> ShiftEstimate:
    """Return the shift at which `guide_pixels` best predicts the detail of `pixels`.

    `pixels` is (bands, rows, columns), with rows and columns multiples of `BLOCK_SIZE`, and `is_valid` is its mask.
    `guide_pixels` covers the same area plus `GUIDE_MARGIN`, at `OVERSAMPLING` times the resolution. Neither array may
    contain NaN. If `initial_shift` is None, a grid search up to `MAX_SHIFT` finds the starting point.
    """
    target_detail = _extract_detail_blocks(pixels, is_valid)
    score = lru_cache(None)(partial(_compute_explained_variance, target_detail, is_valid, guide_pixels))
    # The guide rotated by 180 degrees has the same statistics but is unrelated to the input.
    chance_score = _compute_explained_variance(target_detail, is_valid, guide_pixels[:, ::-1, ::-1].copy(), 0, 0)
    if initial_shift is None:
        offsets = np.arange(-MAX_SHIFT, MAX_SHIFT + 0.1, 0.75).tolist()
        initial_shift = max(product(offsets, offsets), key=lambda shift: score(*shift))
    row_shift, column_shift = _run_hill_climbing(score, initial_shift, step=0.25)
    for step in (0.25, 0.1):
        offsets = [-step, 0, step]
        row_shift += step * _find_parabola_peak(*(score(row_shift + offset, column_shift) for offset in offsets))
        column_shift += step * _find_parabola_peak(*(score(row_shift, column_shift + offset) for offset in offsets))
    explained_variance = (score(row_shift, column_shift) - chance_score) / (1 - chance_score + 1e-6)
    return ShiftEstimate(row_shift, column_shift, explained_variance)


@lru_cache(512)
def _build_gaussian_matrix(size: int, shift: float, margin: int, oversampling: int, sigma: float) -> np.ndarray:
    """Return the matrix that samples an oversampled row with a margin at `size` pixel centres, moved by `shift`."""
    source_centres = (np.arange((size + 2 * margin) * oversampling) + 0.5) / oversampling
    target_centres = margin + shift + 0.5 + np.arange(size)
    distances = source_centres - target_centres[:, None]
    weights = np.exp(-0.5 * np.minimum((distances / sigma) ** 2, 50))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _extract_detail_blocks(pixels: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the high-pass of `pixels`, with unit variance in each band, as (blocks, bands, pixels per block)."""
    band_count, height, width = pixels.shape
    row_blur, column_blur = (_build_gaussian_matrix(size, 0, 0, 1, HIGH_PASS_SIGMA) for size in (height, width))
    detail = (pixels - row_blur @ pixels @ column_blur.T) * is_valid
    detail /= detail.std((1, 2), keepdims=True) + 1e-5 * np.abs(pixels).mean((1, 2), keepdims=True) + 1e-30
    blocks = detail.reshape(band_count, height // BLOCK_SIZE, BLOCK_SIZE, -1, BLOCK_SIZE)
    return blocks.transpose(1, 3, 0, 2, 4).reshape(-1, band_count, BLOCK_SIZE**2)


def _compute_explained_variance(
    target_detail: np.ndarray, is_valid: np.ndarray, guide_pixels: np.ndarray, row_shift: float, column_shift: float
) -> float:
    """Return the fraction of `target_detail` that a ridge regression on the shifted guide explains, block by block."""
    row_sampler, column_sampler = (
        _build_gaussian_matrix(size, round(shift, 3), GUIDE_MARGIN, OVERSAMPLING, SENSOR_BLUR_SIGMA)
        for size, shift in zip(is_valid.shape, (row_shift, column_shift), strict=True)
    )
    guide_detail = _extract_detail_blocks(row_sampler @ guide_pixels @ column_sampler.T, is_valid)
    covariance = guide_detail @ guide_detail.transpose(0, 2, 1)
    cross_covariance = guide_detail @ target_detail.transpose(0, 2, 1)
    regularization = 0.01 * covariance.diagonal(0, 1, 2).mean(1)[:, None, None] + 1e-3
    covariance += np.eye(len(guide_pixels)) * regularization
    explained_energy = (np.linalg.solve(covariance, cross_covariance) * cross_covariance).sum(1)
    # Each block is weighted by the square root of its energy, so that one cloud edge cannot dominate the result.
    weights = (np.square(target_detail).sum(2) + 1e-3) ** 0.5
    return float((explained_energy / weights).sum() / weights.sum())


def _run_hill_climbing(score: ScoreFunction, shift: Shift, step: float) -> Shift:
    """Return the local maximum of `score` that is reached from `shift`, or the first shift beyond `MAX_SHIFT`."""
    while max(map(abs, shift)) <= MAX_SHIFT:
        row, column = shift
        candidates = [shift, (row + step, column), (row - step, column), (row, column + step), (row, column - step)]
        best_shift = max(candidates, key=lambda candidate: score(*candidate))
        if best_shift == shift:
            break
        shift = best_shift
    return shift


def _find_parabola_peak(before: float, centre: float, after: float) -> float:
    """Return the position of the maximum, from -1 to 1, of the parabola through three equally spaced scores."""
    curvature = 2 * centre - before - after
    return float(np.clip((after - before) / (2 * curvature), -1, 1)) if curvature > 0 else 0.0


def interpolate_shifts(
    tie_points: Sequence[TiePoint], spacing: float, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the row and column shifts at the positions (`rows`, `columns`), with shape (2, positions).

    Each is a linear fit to the tie points with Gaussian weights of width `spacing`, so the field is smooth and
    extrapolates a gradient.
    """
    positions = np.array([point.position for point in tie_points])
    shifts = np.array([point.estimate.shift for point in tie_points])
    explained_variances = np.array([point.estimate.explained_variance for point in tie_points])

    offsets = (positions - np.stack([rows, columns], 1)[:, None]) / spacing  # (positions, tie points, 2)
    squared_distances = np.square(offsets).sum(2)
    weights = np.exp(squared_distances.min(1, keepdims=True) - squared_distances) * explained_variances**2
    design = np.concatenate([np.ones_like(offsets[..., :1]), offsets], 2)
    weighted_design = design.transpose(0, 2, 1) * (weights / weights.sum(1, keepdims=True))[:, None]
    slope_penalty = np.diag([0, 0.01, 0.01])
    coefficients = np.linalg.solve(weighted_design @ design + slope_penalty, weighted_design @ shifts)
    return coefficients[:, 0].T
