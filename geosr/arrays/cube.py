"""Normalizing an xarray object or a plain array to a `Cube`: named bands on one grid, with any number of dates."""

import os
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import rioxarray  # noqa: F401  (registers the `.rio` accessor)
import xarray
from rioxarray.exceptions import RioXarrayError

from ..errors import InputError
from ..grid import Grid
from ..io.raster_metadata import open_raster
from ..scene.bands import Band, Scene
from .coordinates import XarrayObject, infer_grid

PlainArray = np.ndarray | dask.array.Array

BAND_DIMENSIONS = ("band", "bands", "variable", "channel")
MAX_CHANNELS_LAST_BANDS = 16  # a longer last axis of a plain array is its columns
DEFAULT_BLOCK_SIZE = 1024  # for data that is not yet backed by dask
GENERATED_NAME_PATTERN = re.compile(r"band_(\d+|data)|stackstac-.*|")  # the names that libraries give any array


@dataclass(frozen=True)
class Cube:
    """The user's data as one dask-backed `DataArray` for each band, with shape (..., y, x).

    Each position along the leading dimensions is called a date, whether or not the dimension is time.
    """

    band_arrays: list[xarray.DataArray]
    band_names: list[str | None]
    y_dimension: str
    x_dimension: str
    band_dimension: Hashable | None  # None for a Dataset or a single band
    grid: Grid
    source_scene: Scene | None  # the local file that rioxarray opened, which has tags that the array lacks

    @property
    def date_shape(self) -> tuple[int, ...]:
        """The sizes of the leading dimensions."""
        return self.band_arrays[0].shape[:-2]

    @property
    def first_date_index(self) -> tuple[int, ...]:
        return (0,) * len(self.date_shape)

    def get_dask_arrays(self) -> list[dask.array.Array]:
        return [array.data for array in self.band_arrays]

    def get_band_array(self, band: Band) -> xarray.DataArray:
        """Return the array from which `band` is read."""
        return self.band_arrays[band.index - 1]


def wrap_plain_array(pixels: PlainArray) -> xarray.DataArray:
    """Return a NumPy or dask array as a `DataArray` with named dimensions, or raise `InputError`.

    The layout is (..., bands, rows, columns), or (..., rows, columns, bands) if only the last axis is short.
    """
    if not hasattr(pixels, "__array_function__") or not 2 <= pixels.ndim <= 4:
        raise InputError(
            "upscale takes a DataArray, a Dataset, or a NumPy array of (rows, columns), (bands, rows, columns) or "
            "(dates, bands, rows, columns); for a file, use upscale_file."
        )
    is_channels_last = pixels.ndim > 2 and pixels.shape[-1] <= MAX_CHANNELS_LAST_BANDS < min(pixels.shape[-3:-1])
    dimensions = ("date", "y", "x", "band") if is_channels_last else ("date", "band", "y", "x")
    encoding = {}
    if np.ma.isMaskedArray(pixels) and pixels.dtype.kind in "iu":
        # Represent masked integers as rioxarray does: as floats with NaN, with the original type in the encoding.
        encoding = {"dtype": pixels.dtype}
        pixels = pixels.astype(np.result_type(pixels.dtype, "float32"))
    data = xarray.DataArray(pixels, dims=dimensions[-pixels.ndim :])
    data.encoding = encoding
    return data


def create_cube(data: XarrayObject | PlainArray) -> Cube:
    """Return `data` as a cube without reading any pixel. Raise `InputError` if its layout or grid is unsupported."""
    if not isinstance(data, xarray.DataArray | xarray.Dataset):
        data = wrap_plain_array(data)
    try:
        y, x = str(data.rio.y_dim), str(data.rio.x_dim)
    except RioXarrayError:
        raise InputError("The data has no x and y dimensions; name them with `.rio.set_spatial_dims`.") from None

    arrays = _select_raster_variables(data, y, x)
    leading_dimensions = [dimension for dimension in arrays[0].dims if dimension not in (y, x)]
    leading_chunks = dict.fromkeys(leading_dimensions, 1)
    spatial_chunks = dict.fromkeys((y, x), DEFAULT_BLOCK_SIZE)
    arrays = [array.chunk(leading_chunks if array.chunks else leading_chunks | spatial_chunks) for array in arrays]
    arrays = [array.transpose(*leading_dimensions, y, x) for array in arrays]

    band_dimension = next((dimension for dimension in leading_dimensions if dimension in BAND_DIMENSIONS), None)
    if isinstance(data, xarray.DataArray) and band_dimension:
        band_arrays = [arrays[0].isel({band_dimension: position}) for position in range(data.sizes[band_dimension])]
        band_names = _get_stack_band_names(data, band_dimension)
    else:
        band_dimension, band_arrays = None, arrays
        band_names = [_get_single_band_name(array) for array in arrays]
    source_scene = _open_source_file(band_arrays[0].encoding)
    return Cube(band_arrays, band_names, y, x, band_dimension, infer_grid(data, y, x), source_scene)


def _select_raster_variables(data: XarrayObject, y: str, x: str) -> list[xarray.DataArray]:
    """Return a DataArray itself, or the variables of a Dataset that have both spatial dimensions."""
    if isinstance(data, xarray.Dataset):
        arrays = [variable for variable in data.data_vars.values() if {y, x} <= set(variable.dims)]
    else:
        arrays = [data]
    if not arrays or any(set(array.dims) != set(arrays[0].dims) or not array.size for array in arrays):
        raise InputError("The data needs at least one band with pixels, and all bands must have the same dimensions.")
    for array in arrays:
        if array.dtype.kind not in "iuf":
            raise InputError(f"Every band must have an integer or floating-point data type, not {array.dtype}.")
    return arrays


def _open_source_file(encoding: Mapping[Any, Any]) -> Scene | None:
    """Return the local file from which rioxarray read an array, or None if there is none or it is unreadable."""
    with suppress(InputError):
        if "rasterio_dtype" in encoding and os.path.isfile(encoding.get("source", "")):
            return open_raster(encoding["source"])
    return None


def _get_single_band_name(array: xarray.DataArray) -> str | None:
    """Return the array's own name unless a library generated it, else its band coordinate or `long_name`."""
    if isinstance(array.name, str) and not GENERATED_NAME_PATTERN.fullmatch(array.name):
        return array.name
    for dimension in BAND_DIMENSIONS:
        if dimension in array.coords and array[dimension].ndim == 0:
            return _get_stack_band_names(array.expand_dims(dimension), dimension)[0]
    long_name = array.attrs.get("long_name")
    return long_name if isinstance(long_name, str) else None


def _get_stack_band_names(stack: xarray.DataArray, dimension: Hashable) -> list[str | None]:
    """Return the band names from a string coordinate along `dimension`, or else from the `long_name` attribute."""
    labels = stack[dimension].values.tolist()
    if all(isinstance(label, str) for label in labels):
        return labels
    long_names = stack.attrs.get("long_name")
    if isinstance(long_names, str) and len(labels) == 1:
        long_names = [long_names]
    if not isinstance(long_names, tuple | list):
        return [None] * len(labels)
    # After a selection of bands, `long_name` still lists all of them, and the band numbers index into it.
    are_labels_band_numbers = all(isinstance(label, int) and 1 <= label <= len(long_names) for label in labels)
    if dimension in stack.coords and are_labels_band_numbers:
        return [long_names[number - 1] for number in labels]
    return list(long_names) if len(long_names) == len(labels) else [None] * len(labels)
