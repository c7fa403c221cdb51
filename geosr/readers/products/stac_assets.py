"""The nodata value and units of a STAC asset, with corrections for the catalogs that omit or misstate them."""

from typing import Any

from ...scene import names
from .band_files import BandFile
from .landsat import LEVEL2_REFLECTANCE_SCALE_OFFSET, LEVEL2_TEMPERATURE_SCALE_OFFSET

JsonObject = dict[str, Any]

# STAC 1.1 lets an item state these once for all its assets.
INHERITED_PROPERTY_NAMES = ("raster:scale", "raster:offset", "nodata")
# Earth Search sets this to True if it has subtracted Sentinel-2's offset from the pixels.
OFFSET_APPLIED_PROPERTY = "earthsearch:boa_offset_applied"
FIRST_BASELINE_WITH_OFFSET = "04.00"
SEN2COR_BASELINE = "99.99"  # written both with and without an offset


def describe_asset(
    band_name: str, path: str, asset: JsonObject, properties: JsonObject, sensor: str | None
) -> BandFile:
    """Return the nodata value and units of the single-band `asset` at `path`. `properties` are those of its item."""
    role = names.resolve_role(band_name, sensor)
    band_objects = asset.get("raster:bands") or asset.get("bands") or [{}]
    asset_fields = asset | band_objects[0]
    if names.is_categorical_role(role):  # the item's properties describe only the measurement bands
        nodata = asset_fields.get("nodata")
        default_nodata = 0 if role == "scl" else None
        return BandFile(band_name, path, default_nodata if nodata is None else float(nodata))

    fields = {name: properties[name] for name in INHERITED_PROPERTY_NAMES if name in properties} | asset_fields
    scale_offset = _parse_scale_offset(fields)
    if sensor == names.SENTINEL2 and role in names.OPTICAL_ROLES:
        scale_offset = _resolve_sentinel2_scale_offset(scale_offset, properties)
    elif sensor and scale_offset is None:
        scale_offset = _infer_landsat_scale_offset(path)
    unit = ""
    if role in names.THERMAL_ROLES:
        unit = "K" if "_ST_B" in path else str(fields.get("unit", "K"))
    nodata = fields.get("nodata", 0 if sensor else None)
    return BandFile(band_name, path, None if nodata is None else float(nodata), scale_offset, unit)


def _parse_scale_offset(fields: JsonObject) -> tuple[float, float] | None:
    scale = fields.get("scale", fields.get("raster:scale"))
    offset = fields.get("offset", fields.get("raster:offset"))
    return None if scale is None else (float(scale), float(offset or 0))


def _resolve_sentinel2_scale_offset(
    declared_scale_offset: tuple[float, float] | None, properties: JsonObject
) -> tuple[float, float] | None:
    if properties.get(OFFSET_APPLIED_PROPERTY):  # such an item still declares the offset
        return 1e-4, 0.0
    baseline = properties.get("s2:processing_baseline") or properties.get("processing:version")
    if declared_scale_offset or not baseline or str(baseline) == SEN2COR_BASELINE:
        return declared_scale_offset
    has_offset = str(baseline).zfill(5) >= FIRST_BASELINE_WITH_OFFSET
    return 1e-4, -0.1 if has_offset else 0.0


def _infer_landsat_scale_offset(path: str) -> tuple[float, float] | None:
    if "_SR_B" in path:
        return LEVEL2_REFLECTANCE_SCALE_OFFSET
    if "_ST_B" in path:
        return LEVEL2_TEMPERATURE_SCALE_OFFSET
    return None
