"""Reading the inputs of a chunk and uploading them to the device in their own data type."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..grid import Window
from ..namespace import Array, get_array_namespace
from ..plan.steps import Read, Step
from ..scene.bands import Band, PixelSource
from ..scene.clouds import CloudMask
from ..scene.pixels import find_saturated_pixels, read_bands, read_masked, read_valid_mask
from .backends.base import Backend


@dataclass(frozen=True)
class LoadedInput:
    window: Window
    values: Array
    is_masked: Array | None = None
    is_masked_in_all_bands: np.ndarray | None = None  # stays on the host
    keeps_dtype: bool = False

    def is_empty(self, window: Window) -> bool:
        mask = self.is_masked_in_all_bands
        return mask is not None and bool(mask[window.to_slices(self.window)].all())

    def copy_window(self, window: Window) -> Array:
        """Return a copy of `window`, as float32 with NaN for masked values unless `keeps_dtype` is set."""
        xp, slices = get_array_namespace(self.values), window.to_slices(self.window)
        dtype = None if self.keeps_dtype else xp.float32
        values = xp.asarray(self.values[slices], dtype=dtype, copy=True, device=self.values.device)
        return values if self.is_masked is None else xp.where(self.is_masked[slices], math.nan, values)


def find_read_windows(roots: Sequence[Step], window: Window) -> dict[Read, Window]:
    """Return the window of each read under `window`. Reads of the same bands share one, so the file is read once."""
    reads = [(step, part) for root in roots for step, part in root.traverse_steps(window) if isinstance(step, Read)]
    windows_by_bands = defaultdict(list)
    for step, read_window in reads:
        windows_by_bands[step.bands].append(read_window)
    return {step: Window.compute_union(windows_by_bands[step.bands]) for step, _ in reads}


def load_inputs(
    roots: Sequence[Step], window: Window, backend: Backend, source: PixelSource | None
) -> dict[Read, LoadedInput]:
    """Read everything that `window` of `roots` depends on, from `source` if it is given."""

    @cache
    def redirect_band(band: Band) -> Band:
        return replace(band, source=source) if source else band

    read_masked_once, inputs = cache(read_masked), {}
    for step, read_window in find_read_windows(roots, window).items():
        bands = tuple(map(redirect_band, step.bands))
        if isinstance(step.mode, CloudMask):
            is_clear = step.mode.is_clear(read_bands(bands, read_window))
            inputs[step] = _upload_input(read_window, is_clear, ~is_clear, backend)
        elif step.mode == "unmasked":
            is_valid = read_valid_mask(bands[0], read_window)[None]
            inputs[step] = _upload_input(read_window, is_valid, ~is_valid, backend)
        elif step.mode == "stored":
            inputs[step] = LoadedInput(read_window, read_masked_once(bands, read_window)[0], keeps_dtype=True)
        else:
            values, is_nodata = read_masked_once(bands, read_window)
            is_masked = _compute_mask(bands, values, is_nodata, selects_saturated=step.mode == "saturated")
            inputs[step] = _upload_input(read_window, values, is_masked, backend)
    return inputs


def _compute_mask(
    bands: Sequence[Band], values: np.ndarray, is_nodata: np.ndarray, selects_saturated: bool
) -> np.ndarray:
    """Mask nodata, and either the saturation flags or everything else. Without flags, nothing is copied."""
    saturated_masks = find_saturated_pixels(bands, values)
    if not saturated_masks:
        return np.broadcast_to(True, values.shape) if selects_saturated else is_nodata
    is_masked = is_nodata | selects_saturated
    for index, is_saturated in saturated_masks.items():
        is_masked[index] = is_nodata[index] | (is_saturated != selects_saturated)
    return is_masked


def _upload_input(window: Window, values: np.ndarray, is_masked: np.ndarray, backend: Backend) -> LoadedInput:
    if is_masked.all():  # usual for saturation flags: one NaN is broadcast instead of uploading the values
        nan = backend.upload_array(np.full(1, np.nan, np.float32))
        all_nan = get_array_namespace(nan).broadcast_to(nan, values.shape)
        return LoadedInput(window, all_nan, None, np.broadcast_to(True, window.shape))
    if values.dtype == np.float64:  # not every device has float64, and its nodata value may overflow float32
        values = np.where(is_masked, 0, values).astype(np.float32)
    if not is_masked.any():
        return LoadedInput(window, backend.upload_array(values))
    return LoadedInput(
        window, backend.upload_array(values), backend.upload_array(is_masked), np.asarray(is_masked.all(0))
    )
