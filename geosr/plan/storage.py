"""Selecting the output's data type, and how it marks missing pixels: by nodata value, mask band or alpha band."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..grid import Grid, Window
from ..options import Options
from ..scene.bands import Band, get_placement


@dataclass(frozen=True)
class StorageSelection:
    dtype: str
    nodata: float | None
    masked_band: Band | None  # a band whose mask or alpha applies to the whole output
    has_mask_band: bool


def select_storage(bands: Sequence[Band], input_grid: Grid, options: Options, notes: list[str]) -> StorageSelection:
    """Return the storage for the output `bands`, which matches the input's where possible. Appends to `notes`."""
    if options.reflectance:
        return StorageSelection("float32", math.nan, masked_band=None, has_mask_band=False)
    dtype = np.result_type(*(band.dtype for band in bands)).name
    is_float = np.dtype(dtype).kind == "f"

    nodata = None  # an RGB image uses all 256 values, so it has a mask band
    if not options.rgb:
        nodata = _find_declared_nodata(bands, is_float)
        if nodata is None and _needs_nodata(bands, input_grid, options):
            nodata = math.nan if is_float else float(np.iinfo(dtype).min)
            notes.append(f"Missing pixels are written as {nodata:g}, since the input declares no nodata value.")

    masked_band = next((band for band in bands if band.mask != "none"), None) if nodata is None else None
    if masked_band is None:
        return StorageSelection(dtype, nodata, masked_band=None, has_mask_band=options.rgb)
    has_mask_band = options.rgb or masked_band.mask == "shared" or not _has_standard_alpha(bands)
    return StorageSelection(dtype, math.nan if is_float else None, masked_band, has_mask_band)


def _find_declared_nodata(bands: Sequence[Band], is_float: bool) -> float | None:
    """Return the first nodata value that the output type can represent, preferring those of continuous bands."""
    for band in sorted(bands, key=lambda band: band.kind != "continuous"):
        if band.nodata is not None and (is_float or float(band.nodata).is_integer()):
            return band.nodata
    return None


def _needs_nodata(bands: Sequence[Band], input_grid: Grid, options: Options) -> bool:
    """Return True if pixels can be missing in a way that a single mask from the input cannot represent."""
    has_partial_band = not all(_covers_grid(band, input_grid) for band in bands)
    masked_sources = {band.source for band in bands if band.mask != "none"}
    has_several_masks = len(masked_sources) > 1 or any(band.mask == "own" for band in bands)
    # Clipped classes get a mask band instead, since any value may be a class.
    clips_continuous_band = options.clip and any(band.kind == "continuous" for band in bands)
    return options.mask_clouds or clips_continuous_band or has_partial_band or has_several_masks


def _covers_grid(band: Band, grid: Grid) -> bool:
    factor, row, column = get_placement(band, grid)
    band_window = Window.from_shape(band.grid.shape).scale_up(factor).translate_window(row, column)
    grid_window = Window.from_shape(grid.shape)
    return band_window.intersect_window(grid_window) == grid_window


def _has_standard_alpha(bands: Sequence[Band]) -> bool:
    """Return True if the last band is an alpha band in a layout that GDAL uses as a mask."""
    return bands[-1].kind == "alpha" and len(bands) in (2, 4) and bands[-1].dtype in ("uint8", "uint16")
