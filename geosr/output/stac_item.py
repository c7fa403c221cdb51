"""The content of an output's STAC item."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from rasterio.crs import CRS

from ..io.location import is_remote
from ..plan.plan import Plan
from ..scene.bands import Band, Scene
from .base import Output
from .footprint import build_footprint
from .provenance import Provenance
from .source_tags import NETCDF_DIMENSION_PREFIX, build_source_tags
from .stac_file import FINGERPRINT_PROPERTY
from .zarr_store import build_variable_names

# pystac, and therefore odc-stac, reads band names only in the layout of version 1 of the eo extension.
EXTENSION_VERSIONS = {"projection": "v2.0.0", "raster": "v2.0.0", "eo": "v1.1.0", "processing": "v1.2.0"}
TIME_TAGS = ("DATETIME", "PRODUCT_START_TIME", "DATE_ACQUIRED", "EXIF_DateTimeOriginal")
TIME_PATTERN = re.compile(r"(?<!\d)((?:19|20)\d\d)[-:]?(\d\d)[-:]?(\d\d)(?:[T -](\d\d):?(\d\d):?(\d\d))?(?!\d)")
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
VISIBLE_ROLES = ("coastal", "blue", "green", "yellow", "red", "pan")
INFRARED_ROLES = ("rededge", "nir", "nir08", "nir09", "cirrus", "swir16", "swir22", "lwir", "lwir11", "lwir12")
COMMON_NAMES = {role: role for role in (*VISIBLE_ROLES, *INFRARED_ROLES)} | {
    f"rededge{number}": "rededge" for number in (1, 2, 3)
}


def build_item(item_id: str, outputs: Sequence[Output], provenance: Provenance, mtime_ns: int) -> dict[str, Any]:
    """Return the STAC item for `outputs`, of which the first has the `data` role.

    `provenance` and `mtime_ns` are those of the published data file, which an earlier run may have written.
    """
    plan = outputs[0].plan
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": [
            f"https://stac-extensions.github.io/{name}/{version}/schema.json"
            for name, version in EXTENSION_VERSIONS.items()
        ],
        "id": item_id,
        **build_footprint(plan.grid),
        "properties": _build_properties(plan, provenance, datetime.fromtimestamp(mtime_ns / 1e9, UTC)),
        "links": [{"rel": "derived_from", "href": _get_source_href(plan.scene.location)}],
        "assets": {key: asset for output in outputs for key, asset in _build_assets(output).items()},
    }


def _get_source_href(location: str) -> str:
    is_local_file = not is_remote(location) and os.path.exists(location)
    return Path(location).as_uri() if is_local_file else location


def _build_properties(plan: Plan, provenance: Provenance, processing_time: datetime) -> dict[str, Any]:
    grid, band_times = plan.grid, _decode_band_times(plan)
    acquisition_time = band_times[0] if band_times else _find_acquisition_time(plan.scene)
    properties: dict[str, Any] = {
        "datetime": (acquisition_time or processing_time).strftime(TIME_FORMAT),
        "proj:shape": list(grid.shape),
        "proj:code": None,
        "processing:software": {"geosr": provenance.geosr_version},
        "processing:lineage": f"Super-resolved x{plan.scale} with {provenance.model_label}",
        FINGERPRINT_PROPERTY: provenance.fingerprint,
    }
    if len(band_times) > 1:
        properties["start_datetime"] = band_times[0].strftime(TIME_FORMAT)
        properties["end_datetime"] = band_times[-1].strftime(TIME_FORMAT)
    if acquisition_time is None:
        properties["description"] = "The source states no time of acquisition, so `datetime` is that of processing."
    if grid.transform is not None:
        properties["proj:transform"] = list(grid.transform[:6])
    if grid.crs:
        crs = CRS.from_wkt(grid.crs)
        authority = crs.to_authority(confidence_threshold=100)
        properties["proj:code"] = ":".join(authority) if authority else None
        properties["proj:wkt2"] = crs.to_wkt(version="WKT2_2019")
    return properties


def _decode_band_times(plan: Plan) -> list[datetime]:
    """Return the sorted distinct times of bands along a NetCDF time dimension in the standard calendar, if any."""
    tags = build_source_tags(plan)
    time_dimensions = [
        name.removesuffix("#units") for name, value in tags.items() if name.endswith("#units") and " since " in value
    ]
    for dimension in time_dimensions:
        import xarray

        with suppress(KeyError, ValueError):
            attributes = {
                "units": tags[f"{dimension}#units"],
                "calendar": tags.get(f"{dimension}#calendar", "standard"),
            }
            values = [float(band.tags[NETCDF_DIMENSION_PREFIX + dimension]) for band in plan.bands]
            decoder = xarray.coders.CFDatetimeCoder(use_cftime=False)
            times = decoder.decode(xarray.Variable(dimension, values, attributes)).values
            return np.unique(times.astype("datetime64[s]")).tolist()
    return []


def _find_acquisition_time(scene: Scene) -> datetime | None:
    """Return the first valid date in the scene's time tags or its name."""
    for text in (*(scene.tags.get(name, "") for name in TIME_TAGS), scene.name):
        if match := TIME_PATTERN.search(text):
            with suppress(ValueError):
                return datetime.strptime("".join(match.groups(default="00")), "%Y%m%d%H%M%S")
    return None


def _build_assets(output: Output) -> dict[str, Any]:
    """Return the assets of one file by key. A store also gets one for each array, which is how odc-stac opens it."""
    href = f"./{quote(output.path.name)}"
    labels = _select_band_labels(output)
    common_names = [COMMON_NAMES.get(band.role or "") if output.role == "data" else None for band in output.plan.bands]
    bands = []
    for band, label, common_name in zip(output.plan.bands, labels, common_names, strict=True):
        name = label if output.role == "data" else f"{label}_{output.role}"
        is_unique = common_names.count(common_name) == 1
        bands.append(_build_band(output.plan, band, name, common_name if is_unique else None))
    assets: dict[str, Any] = {output.role: _build_asset(href, output.role, bands) | {"type": output.format.media_type}}
    if output.format.has_array_per_band:
        for label, band_entry in zip(labels, bands, strict=True):
            assets.setdefault(band_entry["name"], _build_asset(f"{href}/{label}", output.role, [band_entry]))
    return assets


def _select_band_labels(output: Output) -> list[str]:
    bands = output.plan.bands
    names = [band.name for band in bands if band.name]
    if len(set(names)) == len(bands) and not output.format.has_array_per_band:
        return names
    return build_variable_names(bands)


def _build_asset(href: str, role: str, bands: list[dict[str, Any]]) -> dict[str, Any]:
    """odc-stac finds bands by the names in `eo:bands`, so they are repeated there."""
    eo_bands = [
        {key.removeprefix("eo:"): band[key] for key in ("name", "eo:common_name") if key in band} for band in bands
    ]
    return {"href": href, "roles": [role], "bands": bands, "eo:bands": eo_bands}


def _build_band(plan: Plan, band: Band, name: str, common_name: str | None) -> dict[str, Any]:
    scale, offset = plan.get_scale_offset(band)
    entry: dict[str, Any] = {"name": name, "data_type": plan.dtype, "raster:scale": scale, "raster:offset": offset}
    if plan.nodata is not None:
        entry["nodata"] = plan.nodata if np.isfinite(plan.nodata) else str(plan.nodata)
    if band.unit:
        entry["unit"] = band.unit
    if common_name:
        entry["eo:common_name"] = common_name
    return entry
