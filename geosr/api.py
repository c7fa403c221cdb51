"""`upscale` and `upscale_file`, the main functions of the Python API."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from .api_types import ArraySettings, FileSettings, PathOrUrl, Scale
from .errors import GeosrError, UsageError
from .options import Hardware, Options, OutputOptions

if TYPE_CHECKING:
    import dask.array
    import numpy
    import xarray

    type ArrayData = xarray.DataArray | xarray.Dataset | numpy.ndarray | dask.array.Array

# Smaller than the default for files, because often only a slice is computed, and each chunk is in memory at once.
DEFAULT_LAZY_CHUNK_SIZE = 1024


@overload
def upscale[Data: (xarray.DataArray, xarray.Dataset, numpy.ndarray, dask.array.Array)](
    data: Data, scale: Scale | None = None, *, uncertainty: Literal[False] = False, **settings: Unpack[ArraySettings]
) -> Data: ...
@overload
def upscale[Data: (xarray.DataArray, xarray.Dataset, numpy.ndarray, dask.array.Array)](
    data: Data, scale: Scale | None = None, *, uncertainty: Literal[True], **settings: Unpack[ArraySettings]
) -> tuple[Data, Data]: ...
def upscale(
    data: ArrayData, scale: Scale | None = None, *, uncertainty: bool = False, **settings: Unpack[ArraySettings]
) -> ArrayData | tuple[ArrayData, ...]:
    """Super-resolve an array, giving the same pixels as `geosr upscale` does for a file.

    Each position along a dimension that is neither spatial nor the band dimension, such as time, is processed as a
    separate scene.

    Parameters
    ----------
    data : xarray.DataArray, xarray.Dataset, numpy.ndarray or dask.array.Array
        The input. A plain array has shape (rows, columns), (bands, rows, columns) or (dates, bands, rows, columns).
        A last axis of at most 16 after two longer ones is the band axis.
    scale : int, float, str or fractions.Fraction, optional
        The scale factor, from 1 to 32, such as 4, 2.5 or "50/9". The default is the model's largest scale, or the
        resolution ratio of `sharpen_with`.
    uncertainty : bool, default False
        Whether to return the expected error of each pixel too.
    **settings
        The options of `geosr upscale` that select the model, bands, region and hardware, such as `model`, `bands`,
        `nodata`, `bounds` and `device`. `geosr.api_types.ArraySettings` lists them. `sharpen_with` may be a path, a
        URL, a scene from `open_scene`, or an array.

    Returns
    -------
    pixels : same type as `data`
        The upscaled data, with the dimension order of `data`. It is lazy unless `data` is a NumPy array.
    errors : same type as `data`
        Only if `uncertainty` is True: the expected absolute errors as float32, in the units of `pixels`.

    Raises
    ------
    UsageError
        If an option is unknown or invalid, or selects a dask scheduler or several GPUs.
    InputError
        If the layout or grid of `data` is unsupported, or it lacks a requested band. An error that depends on the
        pixels, such as unknown units, is raised when the result is computed.
    ModelError
        If the model cannot be loaded or does not fit the bands.
    DeviceError
        If the device is unavailable or runs out of memory, when the result is computed.

    Examples
    --------
    >>> scene = rioxarray.open_rasterio("scene.tif", chunks=True)
    >>> geosr.upscale(scene, scale=2, bands=["B04", "B08"]).rio.to_raster("scene_x2.tif")
    """
    is_lazy = hasattr(type(data), "chunks")
    values: dict[str, Any] = {"chunk": DEFAULT_LAZY_CHUNK_SIZE if is_lazy else Hardware.chunk, **settings}
    guide = values.pop("sharpen_with", None)
    values = _normalize_settings(values | {"scale": scale}, Options, Hardware)
    options, hardware = _build_options(Options, values), _build_options(Hardware, values)
    if hardware.is_distributed:
        raise UsageError("upscale runs on the active dask scheduler, so it takes one device and no scheduler option.")

    from .arrays.api import upscale_array  # imports xarray and dask

    results = upscale_array(data, guide, options, hardware, with_errors=bool(uncertainty))
    return tuple(results) if uncertainty else results[0]


@overload
def upscale_file(
    source: PathOrUrl,
    output: PathOrUrl | None = None,
    scale: Scale | None = None,
    *,
    each: None = None,
    **settings: Unpack[FileSettings],
) -> Path: ...
@overload
def upscale_file(
    source: PathOrUrl,
    output: PathOrUrl | None = None,
    scale: Scale | None = None,
    *,
    each: str,
    **settings: Unpack[FileSettings],
) -> list[Path]: ...
def upscale_file(
    source: PathOrUrl,
    output: PathOrUrl | None = None,
    scale: Scale | None = None,
    *,
    each: str | None = None,
    **settings: Unpack[FileSettings],
) -> Path | list[Path]:
    """Super-resolve one scene to a file, as `geosr upscale` does.

    An output that is up to date is not written again, and an interrupted run is resumed.

    Parameters
    ----------
    source : str or os.PathLike
        The path or URL of a raster, a product, a directory of band files or a STAC item.
    output : str or os.PathLike, optional
        A .tif, .zarr, .png or .jpg path, or a directory as a string ending in "/". The default is a GeoTIFF next to
        `source`, named like NAME_x4.tif.
    scale : int, float, str or fractions.Fraction, optional
        The scale factor, from 1 to 32, such as 4, 2.5 or "50/9". The default is the model's largest scale, or the
        resolution ratio of `sharpen_with`.
    each : str, optional
        An attribute of the `aoi` file. One output is written for each feature, named by this attribute.
    **settings
        The other options of `geosr upscale`, such as `model`, `bands`, `aoi`, `overwrite` and `creation_options`.
        `geosr.api_types.FileSettings` lists them.

    Returns
    -------
    pathlib.Path or list of pathlib.Path
        The path of the output or, if `each` is set, of every output.

    Raises
    ------
    UsageError
        If an option is unknown or invalid, or `source` contains more than one scene.
    InputError
        If `source` cannot be read, or lacks a requested band.
    ModelError
        If the model cannot be loaded or does not fit the bands.
    OutputError
        If the output cannot be written, or would replace a file that needs `overwrite`.
    DeviceError
        If the device or cluster is unavailable or runs out of memory.

    Examples
    --------
    >>> geosr.upscale_file("scene.tif", scale=2, uncertainty=True).name
    'scene_x2.tif'
    """
    from .batch.runner import BatchRunner  # imports rasterio

    values: dict[str, Any] = {**settings, "scale": scale, "each": each}
    values["output"] = None if output is None else os.fspath(output)
    if (guide := values.get("sharpen_with")) is not None:
        if not isinstance(guide, str | os.PathLike):
            raise UsageError("upscale_file takes sharpen_with as a path or URL; for an array, use upscale.")
        values["sharpen_with"] = os.fspath(guide)
    values = _normalize_settings(values, Options, Hardware, OutputOptions)
    options, hardware = _build_options(Options, values), _build_options(Hardware, values)

    with BatchRunner(options, hardware, _build_options(OutputOptions, values)) as batch:
        _ = batch.models  # raises ModelError before any input is read
        targets = batch.resolve_inputs([os.fspath(source)])
        if (scene_count := len({target.source for target in targets})) > 1:
            raise UsageError(f"{source} contains {scene_count} scenes; call upscale_file for each.")
        results = list(batch.run(targets))
    for result in results:
        if result.error:
            raise result.error
    if each:
        return [result.output for result in results if result.output]
    if not results or results[0].output is None:
        raise GeosrError(results[0].note if results else f"{source} contains no scene.")
    return results[0].output


def _get_option_names(options_class: type) -> set[str]:
    """Return the fields of `options_class` that are flags of the command, and so are keywords of the API."""
    return {field.name for field in fields(options_class) if "flag" in field.metadata}


def _normalize_settings(settings: Mapping[str, Any], *options_classes: type) -> dict[str, Any]:
    """Return `settings` with each value in the type of its field. Raise `UsageError` for an unknown keyword."""
    known_names = {name for options_class in options_classes for name in _get_option_names(options_class)}
    if unknown_names := settings.keys() - known_names:
        raise UsageError(f"There is no option {', '.join(sorted(unknown_names))}.")
    values = dict(settings)
    if isinstance(values.get("units"), tuple | list):  # (scale, offset), as `open_scene` takes it
        values["units"] = ",".join(map(str, values["units"]))
    if values.get("bounds") is not None:  # may be an array, such as a GeoDataFrame's `total_bounds`
        values["bounds"] = tuple(map(float, values["bounds"]))
    return values


def _build_options[Group](options_class: type[Group], values: Mapping[str, Any]) -> Group:
    """Return an instance of `options_class` from those of `values` that it declares."""
    return options_class(**{name: values[name] for name in _get_option_names(options_class) & values.keys()})
