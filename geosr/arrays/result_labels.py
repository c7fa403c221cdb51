"""Assembling upscaled bands into an xarray object with the layout, coordinates and attributes of the input."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import dask.array
import xarray

from ..output.xarray_grid import assign_grid
from ..plan.plan import Plan
from ..scene.bands import Band
from .coordinates import XarrayObject
from .cube import Cube

Attributes = dict[Hashable, Any]

GRID_ATTRIBUTES = ("transform", "resolution", "resolution_xy", "res", "spec", "grid_mapping", "AREA_OR_POINT")
NODATA_ATTRIBUTES = ("_FillValue", "nodata")
ENCODING_ATTRIBUTES = (*NODATA_ATTRIBUTES, "scale_factor", "add_offset", "dtype", "rasterio_dtype")


def drop_stale_attributes(attributes: Mapping[Hashable, Any]) -> Attributes:
    """Return `attributes` without those that describe the input's grid or its statistics."""
    return {
        key: value
        for key, value in attributes.items()
        if key not in GRID_ATTRIBUTES and not str(key).startswith("STATISTICS_")
    }


def assemble_result(
    data: XarrayObject, cube: Cube, plan: Plan, arrays: list[dask.array.Array], is_uncertainty: bool = False
) -> XarrayObject:
    """Return `arrays`, one for each band of `plan`, as an object of the same type and dimension order as `data`."""
    band_arrays = [
        _label_band(cube, plan, band, array, is_uncertainty) for band, array in zip(plan.bands, arrays, strict=True)
    ]
    result: XarrayObject
    if isinstance(data, xarray.Dataset):
        dimensions = data[cube.band_arrays[0].name].dims
        variables = {array.name: array.transpose(*dimensions) for array in band_arrays}
        variables |= {name: variable for name, variable in data.data_vars.items() if _is_non_spatial(variable, cube)}
        result = xarray.Dataset(variables, attrs=drop_stale_attributes(data.attrs))
    elif cube.band_dimension:
        result = _stack_bands(data, cube, plan, band_arrays)
    else:
        result = band_arrays[0].transpose(*data.dims)
    return assign_grid(result, plan.grid, cube.y_dimension, cube.x_dimension)


def _is_non_spatial(variable: xarray.DataArray, cube: Cube) -> bool:
    """Return whether `variable` is independent of the grid, and so remains valid for the result."""
    return not {cube.y_dimension, cube.x_dimension} & set(variable.dims) and "crs_wkt" not in variable.attrs


def _get_non_spatial_coordinates(array: xarray.DataArray, cube: Cube) -> dict[Hashable, Any]:
    return {name: coordinate.variable for name, coordinate in array.coords.items() if _is_non_spatial(coordinate, cube)}


def _drop_keys(attributes: Attributes, keys: Collection[str]) -> Attributes:
    return {key: value for key, value in attributes.items() if key not in keys}


def _label_band(cube: Cube, plan: Plan, band: Band, pixels: dask.array.Array, is_uncertainty: bool) -> xarray.DataArray:
    """Return the pixels of one output band with its name, non-spatial coordinates, attributes and encoding."""
    input_array = cube.get_band_array(band)
    is_derived = band not in plan.scene.bands  # a spectral index or a channel of an RGB image
    attributes: Attributes = {"long_name": band.label} if is_derived else drop_stale_attributes(input_array.attrs)
    # The encoding makes `to_raster` and `to_netcdf` store the band in the input's data type.
    encoding = {key: value for key, value in input_array.encoding.items() if key in ENCODING_ATTRIBUTES}
    if is_uncertainty or is_derived or (plan.reflectance and band.kind == "continuous"):
        attributes, encoding = _drop_keys(attributes, ENCODING_ATTRIBUTES), {}

    scale, offset = plan.get_scale_offset(band)
    if (scale, offset) != (1, 0):
        attributes |= {"scale_factor": scale, "add_offset": 0.0 if is_uncertainty else offset}

    nodata = math.nan if is_uncertainty else plan.get_storage(band).nodata
    inherited_nodata = attributes.get("_FillValue", attributes.get("nodata"))
    if nodata != inherited_nodata and "_FillValue" not in encoding:
        attributes, encoding = _drop_keys(attributes, NODATA_ATTRIBUTES), {}
        if nodata is not None:
            attributes["_FillValue"] = pixels.dtype.type(nodata)

    result = xarray.DataArray(
        pixels,
        coords=_get_non_spatial_coordinates(input_array, cube),
        dims=input_array.dims,
        name=band.label if is_derived else input_array.name,
        attrs=attributes,
    )
    result.encoding = encoding
    return result


def _stack_bands(
    data: xarray.DataArray, cube: Cube, plan: Plan, band_arrays: list[xarray.DataArray]
) -> xarray.DataArray:
    """Return `band_arrays` stacked along the band dimension, with the attributes of the first continuous band."""
    continuous_arrays = (
        array for array, band in zip(band_arrays, plan.bands, strict=True) if band.kind == "continuous"
    )
    reference = next(continuous_arrays, band_arrays[0])
    dimension = cube.band_dimension
    has_derived_bands = not set(plan.bands) <= set(plan.scene.bands)

    selection = data.isel({dimension: [band.index - 1 for band in plan.bands]})
    coordinates = _get_non_spatial_coordinates(selection, cube)
    if has_derived_bands:
        coordinates = {name: variable for name, variable in coordinates.items() if dimension not in variable.dims}
        coordinates[dimension] = [band.label for band in plan.bands]

    pixels = dask.array.stack([array.data for array in band_arrays])
    result = xarray.DataArray(pixels, coordinates, (dimension, *reference.dims), attrs=reference.attrs)
    result.name, result.encoding = data.name, reference.encoding
    if has_derived_bands or isinstance(data.attrs.get("long_name"), tuple | list):
        result.attrs["long_name"] = tuple(band.name for band in plan.bands)
    return result.transpose(*data.dims)
