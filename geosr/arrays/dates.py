"""Opening one date of a cube as a scene, from the array's metadata and the pixels of that date."""

from dataclasses import replace

import numpy as np
import xarray

from ..options import Options, ReaderArguments
from ..readers.opening import complete_scene
from ..scene import names
from ..scene.bands import Band, PixelSource, Scene
from ..scene.pixels import sample_windows
from .coordinates import XarrayObject
from .cube import BAND_DIMENSIONS, Cube, PlainArray, create_cube
from .dask_source import DaskSource, DateIndex
from .stac_metadata import apply_item_units, get_item_properties, get_item_sensor

MIN_BINARY_ALPHA_FRACTION = 0.9  # of an alpha band's pixels: those that are fully transparent or fully opaque
MAX_DECODING_ERROR = 0.05  # by which a decoded value, encoded again, may differ from an integer


def open_array(data: XarrayObject | PlainArray, date_index: DateIndex | None = None) -> Scene:
    """Return one date of `data` as a scene, by default the first. Some windows of its pixels are computed."""
    cube = create_cube(data)
    source = DaskSource(cube.get_dask_arrays(), date_index or cube.first_date_index)
    return open_date(cube, source, Options().reader_arguments)


def open_date(cube: Cube, source: DaskSource, reader_arguments: ReaderArguments) -> Scene:
    """Return the date of `source` as a scene, with the inferences that `open_scene` makes for a file.

    This records in `source.decoded_scalings` the bands that are read as their file's integers.
    """
    scene = create_date_scene(cube, source.date_index, source)
    # The user's units and nodata refer to the decoded values, so those must not be rescaled.
    allow_rescaling = reader_arguments["units"] is None and reader_arguments["nodata"] is None
    bands = []
    for band, array in zip(scene.bands, cube.band_arrays, strict=True):
        band = _restore_integer_encoding(band, array, source, allow_rescaling)
        bands.append(_detect_zero_fill(band, array))
    scene = complete_scene(_detect_alpha_band(scene.with_bands(bands)), **reader_arguments)
    if scene.has_user_units:
        return scene
    return apply_item_units(scene, cube, get_item_properties(cube, source.date_index))


def create_date_scene(cube: Cube, date_index: DateIndex, source: PixelSource) -> Scene:
    """Return a date as a scene that reads from `source`, using only the array's metadata."""
    bands = tuple(_create_band(cube, index, source) for index in range(1, len(cube.band_arrays) + 1))
    array = cube.band_arrays[0]
    date_label = ", ".join(
        f"{dimension} {array[dimension].values[position]}"
        for dimension, position in zip(array.dims, date_index, strict=False)
    )
    return Scene(
        name=cube.source_scene.name if cube.source_scene else "array",
        location=f"the array at {date_label}" if date_label else "the array",
        bands=bands,
        sensor=get_item_sensor(get_item_properties(cube, date_index)),
    )


def _create_band(cube: Cube, index: int, source: PixelSource) -> Band:
    array = cube.band_arrays[index - 1]
    nodata = array.attrs.get("_FillValue", array.attrs.get("nodata"))
    if array.dtype == "uint16" and _may_have_lost_nodata(array):
        nodata = 0
    band = Band(
        source,
        index,
        cube.grid,
        array.dtype.name,
        name=cube.band_names[index - 1],
        nodata=None if nodata is None else float(nodata),
        scale=float(array.attrs.get("scale_factor", 1)),
        offset=float(array.attrs.get("add_offset", 0)),
    )
    band_number = _get_band_coordinate(array)
    if cube.source_scene and isinstance(band_number, int) and 1 <= band_number <= len(cube.source_scene.bands):
        file_band = cube.source_scene.bands[band_number - 1]
        return replace(band, kind=file_band.kind, colour=file_band.colour)
    return band


def _get_band_coordinate(array: xarray.DataArray) -> object:
    """Return the value of the scalar band coordinate of `array`, or None if it has none."""
    for dimension in BAND_DIMENSIONS:
        if dimension in array.coords and array[dimension].size == 1:
            return array[dimension].values.item()
    return None


def _may_have_lost_nodata(array: xarray.DataArray) -> bool:
    """Return whether `array` is an optical band that is named by a coordinate and has no nodata attribute.

    `to_dataarray` and stackstac produce such bands. Their nodata value is 0 in catalogues of unsigned integers.
    """
    label = _get_band_coordinate(array)
    has_optical_name = isinstance(label, str) and names.resolve_role(label, names.SENTINEL2) in names.OPTICAL_ROLES
    has_nodata_attribute = bool({"_FillValue", "nodata"} & {*array.attrs, *array.encoding})
    return has_optical_name and not has_nodata_attribute


def _detect_zero_fill(band: Band, array: xarray.DataArray) -> Band:
    """Set nodata to 0 for a band of digital numbers that lost its nodata attribute and that `where` cast to float."""
    if array.dtype.kind != "f" or not _may_have_lost_nodata(array):
        return band
    values = np.nan_to_num(np.concatenate([[0], *(pixels.ravel() for _, pixels in sample_windows([band]))]))
    has_digital_numbers = values.min() == 0 and values.max() > 255 and not (values % 1).any()
    return replace(band, nodata=0) if has_digital_numbers else band


def _restore_integer_encoding(band: Band, array: xarray.DataArray, source: DaskSource, allow_rescaling: bool) -> Band:
    """Return `band` as its file's integers if xarray decoded those to floats, so that the result equals the file's."""
    encoding = array.encoding
    dtype = np.dtype(encoding.get("dtype", encoding.get("rasterio_dtype", array.dtype)))
    scale, offset = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
    is_scaled = (scale, offset) != (1, 0)
    is_decoded_integer = array.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize <= 2
    if not is_decoded_integer or (is_scaled and not allow_rescaling):
        return band
    limits = np.iinfo(dtype)
    for _, pixels in sample_windows([band]):  # an in-place operation changes the values but keeps the encoding
        encoded = (pixels[np.isfinite(pixels)] - offset) / scale
        if np.abs(encoded - encoded.round().clip(limits.min, limits.max)).max() > MAX_DECODING_ERROR:
            return band
    source.decoded_scalings[band.index] = scale, offset
    fill_value = encoding.get("_FillValue")
    band = replace(band, dtype=dtype.name, nodata=band.nodata if fill_value is None else fill_value)
    return replace(band, scale=scale, offset=offset) if is_scaled else band


def _detect_alpha_band(scene: Scene) -> Scene:
    """Tag an unnamed last band as alpha if it is almost binary, and the other bands are constant where it is 0."""
    *other_bands, last_band = scene.bands
    if not other_bands or last_band.name or last_band.colour != "undefined":
        return scene
    samples = [pixels.reshape(len(pixels), -1) for _, pixels in sample_windows(scene.bands)]
    if not samples:
        return scene
    *values_by_band, alpha = np.nan_to_num(np.concatenate(samples, 1))
    is_binary = alpha.max() in (255, 65535) and np.isin(alpha, (0, alpha.max())).mean() > MIN_BINARY_ALPHA_FRACTION
    if not is_binary or any(len(np.unique(values[alpha == 0])) > 1 for values in values_by_band):
        return scene
    note = f"{last_band.label} is taken as alpha because of its values."
    return scene.replace_bands({last_band: replace(last_band, colour="alpha")}, note)
