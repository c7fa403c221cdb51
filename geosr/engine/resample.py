"""Separable resampling of pixels to another grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..grid import Shape, Window
from ..namespace import Array, get_array_namespace, may_have_nan
from ..network.cubic import evaluate_cubic_kernel
from ..plan.steps import AxisSampling, Resample, Step

UploadArray = Callable[[np.ndarray], Array]


def resample_pixels(pixels: Array, step: Resample, window: Window, upload_array: UploadArray) -> Array:
    """Return `window` of `step`, given the `pixels` of its source window."""
    for axis in (1, 0):  # columns first, because gathering whole rows is cheaper
        sampling = step.compute_sampling(window, axis)
        sampling = sampling._replace(taps=sampling.taps - sampling.taps.min())
        if step.method == "nearest":
            pixels = _gather_pixels(pixels, upload_array(sampling.taps[0]), axis + 1)
        else:
            pixels = _interpolate_cubic(pixels, axis + 1, sampling, step.method == "bounded_cubic", upload_array)
    return pixels


def _gather_pixels(pixels: Array, indices: Array, dimension: int) -> Array:
    if isinstance(pixels, np.ndarray):
        return pixels.take(indices, dimension)
    return pixels.index_select(dimension, indices)


def _interpolate_cubic(
    pixels: Array, dimension: int, sampling: AxisSampling, is_bounded: bool, upload_array: UploadArray
) -> Array:
    xp, has_nodata = get_array_namespace(pixels), may_have_nan(pixels)
    taps, middle_tap = sampling.taps, len(sampling.taps) // 2
    offsets = sampling.centers % 1 - 0.5  # from the center of the nearest source pixel, which is the middle tap
    distances = np.abs(np.arange(len(taps))[:, None] - middle_tap - offsets) / max(sampling.spacing, 1)
    weights = evaluate_cubic_kernel(distances)
    weights = upload_array((weights / weights.sum(0)).astype(np.float32))
    weights = weights[:, :, None] if dimension == 1 else weights
    second_nearest_tap = np.where(offsets < 0, taps[middle_tap - 1], taps[middle_tap + 1])
    indices = upload_array(np.vstack([taps, second_nearest_tap]))
    nearest = _gather_pixels(pixels, indices[middle_tap], dimension)

    def gather_tap(tap: int) -> Array:
        """Replace nodata with the nearest pixel, so that it does not spread."""
        values = _gather_pixels(pixels, indices[tap], dimension)
        return xp.where(xp.isnan(values), nearest, values) if has_nodata else values

    result = gather_tap(0) * weights[0]
    for tap in range(1, len(taps)):
        result += gather_tap(tap) * weights[tap]
    if not is_bounded:
        return result
    second_nearest = gather_tap(-1)
    return xp.minimum(xp.maximum(result, xp.minimum(nearest, second_nearest)), xp.maximum(nearest, second_nearest))


@dataclass(frozen=True)
class _ArrayStep(Step):
    pixels: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[1], self.pixels.shape[2]


def resize_bicubic(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    """Return all of (bands, rows, columns) `pixels` resampled to `shape`."""
    return resample_pixels(pixels, Resample(_ArrayStep(pixels), "cubic", shape), Window.from_shape(shape), np.asarray)
