"""The sensor and units of a date, from the STAC properties that stackstac stores as coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from ..heuristics.units import (
    SENTINEL2_OFFSET,
    SENTINEL2_SCALE,
    Scaling,
    has_negative_reflectance,
    is_optical,
    sample_valid_values,
    verify_sentinel2_offset,
)
from ..readers.products.stac_assets import describe_asset
from ..scene import names
from ..scene.bands import Band, Scene
from .cube import Cube
from .dask_source import DateIndex

Properties = dict[str, Any]

OFFSET_APPLIED_KEY = "earthsearch:boa_offset_applied"
PROPERTY_KEYS = ("id", "platform", "constellation", "s2:processing_baseline", "processing:version", OFFSET_APPLIED_KEY)
MAX_REFLECTANCE_MEDIAN = 10  # a band with a higher median holds digital numbers


def get_item_properties(cube: Cube, date_index: DateIndex) -> Properties:
    """Return the properties of the date's STAC item that the coordinates hold, without those that are None or NaN."""
    array = cube.band_arrays[0]
    indexers = dict(zip(array.dims, date_index, strict=False))
    properties = {}
    for key in PROPERTY_KEYS:
        if key not in array.coords:
            continue
        coordinate = array[key].variable.isel(indexers, missing_dims="ignore")
        value = coordinate.values.item() if coordinate.size == 1 else None
        if value is not None and value == value:
            properties[key] = value
    return properties


def get_item_sensor(properties: Properties) -> str | None:
    """Return the sensor that a STAC item's id, platform or processing baseline identifies, or None."""
    item_id = str(properties.get("id"))
    platform = names.normalize_name(str(properties.get("platform") or properties.get("constellation")))
    if hls_sensor := names.parse_hls_sensor(item_id):
        return hls_sensor
    if platform.startswith("sentinel2") or "s2:processing_baseline" in properties:
        return names.SENTINEL2
    return names.parse_landsat_sensor(item_id)


def apply_item_units(scene: Scene, cube: Cube, properties: Properties) -> Scene:
    """Return `scene` with the scale and offset that its STAC item states, unless they were already applied."""

    def get_stated_scaling(band: Band, item_properties: Properties) -> Scaling | None:
        asset = _get_asset_fields(cube.get_band_array(band))
        return describe_asset(band.label, "", asset, item_properties, scene.sensor).scale_offset

    candidates = [band for band in scene.bands if band.name and is_optical(band) and not band.has_scaling]
    scalings = {band: scaling for band in candidates if (scaling := get_stated_scaling(band, properties))}
    if not scalings:
        return scene
    values_by_band = sample_valid_values(list(scalings))
    has_digital_numbers = not values_by_band or max(map(np.median, values_by_band)) > MAX_REFLECTANCE_MEDIAN
    if has_digital_numbers:
        replacements = {
            band: replace(band, scale=scale, offset=offset, reflectance=True)
            for band, (scale, offset) in scalings.items()
        }
        return verify_sentinel2_offset(scene.replace_bands(replacements), "the date's coordinates state")

    # stackstac or the user has already rescaled the values.
    first_band = next(iter(scalings))
    offset, conflict = 0.0, ""
    original_scaling = get_stated_scaling(first_band, properties | {OFFSET_APPLIED_KEY: False})
    if scene.sensor == names.SENTINEL2 and original_scaling == (SENTINEL2_SCALE, SENTINEL2_OFFSET):
        has_asset_scaling = bool(_get_asset_fields(cube.get_band_array(first_band)))
        offset, conflict = _infer_remaining_offset(values_by_band, properties, has_asset_scaling)
    return scene.replace_bands(
        {band: replace(band, offset=offset, reflectance=True, units_conflict=conflict) for band in scalings}
    )


def _infer_remaining_offset(
    values_by_band: list[np.ndarray], properties: Properties, has_asset_scaling: bool
) -> tuple[float, str]:
    """Return the offset from rescaled Sentinel-2 values to reflectance, and a conflict if it cannot be determined."""
    was_offset_applied = properties.get(OFFSET_APPLIED_KEY)
    has_negative_values = has_negative_reflectance(values_by_band, 1, 0)
    if was_offset_applied and has_negative_values:  # stackstac subtracted an offset that was already removed
        return -SENTINEL2_OFFSET, ""
    is_offset_removed = has_asset_scaling or has_negative_reflectance(values_by_band, 1, SENTINEL2_OFFSET)
    if was_offset_applied or has_negative_values or not is_offset_removed:
        return 0.0, "the values were rescaled, and Sentinel-2's offset may have been removed twice or not at all"
    return 0.0, ""


def _get_asset_fields(array: xarray.DataArray) -> dict[str, Any]:
    """Return the band's `raster:bands` coordinate as the fields of a STAC asset, or nothing if it states no scale."""
    raster_bands = array["raster:bands"].values.flat[0] if "raster:bands" in array.coords else None
    if isinstance(raster_bands, dict):
        raster_bands = [raster_bands]
    has_scale = isinstance(raster_bands, list) and raster_bands and "scale" in raster_bands[0]
    return {"raster:bands": raster_bands} if has_scale else {}
