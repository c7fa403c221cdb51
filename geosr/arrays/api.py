"""Upscaling arrays with the same plans as the command. An xarray or dask input gives a lazy result."""

import os
from dataclasses import replace

import dask
import numpy as np
import xarray

from ..models.registry import ModelSet
from ..options import Hardware, Options
from ..plan.sharpening import open_guide_scene
from ..scene.bands import Scene
from .coordinates import XarrayObject
from .cube import BAND_DIMENSIONS, PlainArray, create_cube, wrap_plain_array
from .dates import open_array
from .graph import build_graph
from .job import ArrayJob
from .result_labels import assemble_result, drop_stale_attributes


def upscale_array(
    data: XarrayObject | PlainArray,
    guide: str | os.PathLike[str] | Scene | XarrayObject | PlainArray | None,
    options: Options,
    hardware: Hardware,
    with_errors: bool,
) -> list[XarrayObject] | list[PlainArray]:
    """Return the upscaled `data` and, if `with_errors` is True, its expected errors, each of the same type as `data`.

    `guide` is the image to sharpen with, which replaces `options.sharpen_with`.
    """
    if isinstance(guide, str | os.PathLike | Scene):
        options = replace(options, sharpen_with=open_guide_scene(guide))
    elif guide is not None:
        options = replace(options, sharpen_with=open_array(guide))
    if isinstance(data, xarray.DataArray | xarray.Dataset):
        return _upscale_xarray(data, options, hardware, with_errors)
    return _upscale_plain_array(data, options, hardware, with_errors)


def _upscale_plain_array(data: PlainArray, options: Options, hardware: Hardware, with_errors: bool) -> list[PlainArray]:
    results = _upscale_xarray(wrap_plain_array(data), options, hardware, with_errors)
    lazy_arrays = [result.data for result in results]
    if dask.is_dask_collection(data):
        return lazy_arrays
    pixels, *errors = dask.compute(*lazy_arrays, scheduler="threads")
    if not np.ma.isMaskedArray(data):
        return [pixels, *errors]
    input_dtype = results[0].encoding.get("dtype", pixels.dtype)
    masked_pixels = np.ma.fix_invalid(pixels, fill_value=0).astype(input_dtype)
    return [masked_pixels, *map(np.ma.masked_invalid, errors)]


def _upscale_xarray(data: XarrayObject, options: Options, hardware: Hardware, with_errors: bool) -> list[XarrayObject]:
    if isinstance(data, xarray.Dataset) and _has_stacked_variables(data):
        return _upscale_each_variable(data, options, hardware, with_errors)
    job = ArrayJob(create_cube(data), options, ModelSet.from_options(options), hardware, with_errors)
    template = job.make_template_plan()
    bands = build_graph(job, template)
    results = [assemble_result(data, job.cube, template, bands.pixels)]
    if with_errors:
        results.append(assemble_result(data, job.cube, template, bands.errors, is_uncertainty=True))
    return results


def _has_stacked_variables(dataset: xarray.Dataset) -> bool:
    """Return whether any variable has a band dimension of its own, as with `open_dataset(engine="rasterio")`."""
    return any(dimension in BAND_DIMENSIONS for variable in dataset.data_vars.values() for dimension in variable.dims)


def _upscale_each_variable(
    dataset: xarray.Dataset, options: Options, hardware: Hardware, with_errors: bool
) -> list[XarrayObject]:
    results_by_name = {
        name: _upscale_xarray(variable, options, hardware, with_errors)
        for name, variable in dataset.data_vars.items()
        if variable.ndim > 1
    }
    return [
        xarray.Dataset(dict(zip(results_by_name, variables, strict=True)), attrs=drop_stale_attributes(dataset.attrs))
        for variables in zip(*results_by_name.values(), strict=True)
    ]
