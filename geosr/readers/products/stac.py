"""A STAC item, as a local file or a URL."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin

from ...errors import InputError, ReadError
from ...heuristics.units import verify_sentinel2_offset
from ...io.listing import read_metadata_file
from ...io.location import RASTER_SUFFIXES, get_file_name, get_scene_name, is_remote, redact_location, redact_message
from ...io.remote import fetch_metadata
from ...io.sidecars import open_with_sidecars
from ...scene import names
from ...scene.bands import Scene
from . import eopf, hls
from .band_files import BandFile, apply_band_metadata, assemble_scene
from .base import ProductReader, SceneOpener
from .stac_assets import OFFSET_APPLIED_PROPERTY, JsonObject, describe_asset

ITEM_SUFFIXES = (".json", ".geojson")
SUPPORTED_ROLES = (*names.OPTICAL_ROLES, *names.THERMAL_ROLES, "scl", "qapixel", "bqa", "fmask", "aot", "wvp")
BAND_LIST_KEYS = ("eo:bands", "raster:bands", "bands")


class StacReader(ProductReader):
    def match_url(self, url: str) -> SceneOpener | None:
        suffix = get_file_name(url).suffix.lower()
        # An item of a STAC API has no suffix, although its ID may contain dots.
        is_api_item = re.search(r"/items/[^/]+/?$", url.partition("?")[0]) and suffix not in RASTER_SUFFIXES
        return partial(open_stac_item, url) if suffix in ITEM_SUFFIXES or is_api_item else None

    def match_file(self, path: Path) -> SceneOpener | None:
        return partial(open_stac_item, str(path)) if path.suffix.lower() in ITEM_SUFFIXES else None


def open_stac_item(location: str) -> Scene:
    """Return the scene of the item at `location`. Raises `InputError` if it is unreadable, invalid or has no bands."""
    item = _load_json(location)
    try:
        return _build_scene(item, location)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{redact_location(location)} is not a STAC item ({type(error).__name__}: {error}).") from None


def _load_json(location: str) -> Any:
    try:
        return json.loads(fetch_metadata(location) if is_remote(location) else read_metadata_file(Path(location)))
    except InputError:  # a subclass of ValueError
        raise
    except (OSError, ValueError, RecursionError) as error:
        cause = redact_message(str(error), location)
        raise ReadError(f"{redact_location(location)} cannot be read as a STAC item ({cause}).") from None


def _build_scene(item: JsonObject, location: str) -> Scene:
    """Return the scene of an item whose assets are an EOPF product, one file per band, or one multiband raster."""
    sensor = _identify_sensor(item)
    product = Scene(
        name=get_scene_name(location),
        location=redact_location(location),
        bands=(),
        sensor=sensor,
        files=() if is_remote(location) else (redact_location(location),),
        tags={"STAC_ITEM": item["id"], "DATETIME": item["properties"].get("datetime") or ""},
    )
    product_href = item["assets"].get("product", {}).get("href", "")
    if eopf.has_store_name(product_href):
        return _add_item_metadata(eopf.open_eopf(_resolve_href(product_href, location)), product)

    band_files, missing_files = _find_band_assets(item, location, sensor)
    if not band_files and not missing_files:
        return _add_item_metadata(_open_multiband_asset(item, location, sensor), product)

    local_files = [band_file for band_file in band_files if not is_remote(band_file.path)]
    if 0 < len(local_files) < len(band_files):
        # The item of a partial download retains the URLs of the other bands. A local input must not cause requests.
        product = replace(product, notes=("Only the assets that lie beside the item are used.",))
        scene = assemble_scene(product, local_files)
    else:
        scene = assemble_scene(replace(product, missing_files=missing_files), band_files)
    if item["properties"].get(OFFSET_APPLIED_PROPERTY) is False:  # which some items state wrongly
        return verify_sentinel2_offset(scene, "the item states")
    return scene


def _identify_sensor(item: JsonObject) -> str | None:
    if hls_sensor := names.parse_hls_sensor(item["id"]):
        return hls_sensor
    platform = item["properties"].get("platform") or item["properties"].get("constellation")
    if names.normalize_name(str(platform)).startswith("sentinel2"):
        return names.SENTINEL2
    return names.parse_landsat_sensor(item["id"])


def _add_item_metadata(scene: Scene, product: Scene) -> Scene:
    """Return the `scene` of a single asset with the name, tags and file of the item, which `product` has."""
    return replace(scene, name=product.name, tags=scene.tags | product.tags, files=scene.files + product.files)


def _find_band_assets(item: JsonObject, location: str, sensor: str | None) -> tuple[list[BandFile], dict[str, str]]:
    """Return the native-resolution asset of each supported band, and the paths of missing local assets by role."""
    assets = {re.sub(r"(?i)\.tiff?$", "", key): asset for key, asset in item["assets"].items()}
    is_hls = names.parse_hls_sensor(item["id"]) is not None
    files_by_role: dict[str, BandFile] = {}
    missing_files = {}
    for key in sorted(assets, key=_get_resolution_rank):
        role = names.resolve_role(key, sensor)
        if role in files_by_role or role not in SUPPORTED_ROLES:
            continue
        path = _resolve_href(assets[key]["href"], location)
        if not is_remote(path) and not Path(path).exists():
            missing_files[role] = path
        elif is_hls:
            files_by_role[role] = hls.describe_band_file(key, path, sensor)
        else:
            band_name = names.get_sentinel2_name(role) if sensor == names.SENTINEL2 else key
            files_by_role[role] = describe_asset(band_name, path, assets[key], item["properties"], sensor)
    return list(files_by_role.values()), missing_files


def _get_resolution_rank(asset_key: str) -> int:
    """Return a sort key that puts a band's native resolution first. CDSE has keys such as B04_10m and B04_20m."""
    match = re.search(r"[_-]([126]0)m$", asset_key)
    if not match or asset_key == "B01_60m":  # B01_20m is interpolated
        return 0
    return int(match[1])


def _resolve_href(href: str, item_location: str) -> str:
    """Return the path or URL of an asset. Raises `InputError` if a remote item links to a local file."""
    if is_remote(item_location):
        url = urljoin(item_location, href)
        if not is_remote(url) or not re.match(r"\w+://", url):
            raise InputError(
                f"{redact_location(item_location)} is a remote item that links to a local file, which is not allowed."
            )
        return url
    item_directory = Path(item_location).absolute().parent
    if not is_remote(href):
        return str(item_directory / unquote(href.removeprefix("file://")))
    # The item in a USGS download retains its URLs. Only a name with a Landsat ID is certain to be from this scene.
    local_copy = item_directory / get_file_name(href)
    return str(local_copy) if names.parse_landsat_sensor(local_copy.name) and local_copy.is_file() else href


def _open_multiband_asset(item: JsonObject, location: str, sensor: str | None) -> Scene:
    """Return the scene of the item's only GeoTIFF data asset. Raises `InputError` unless there is exactly one."""
    data_assets = [
        asset
        for asset in item["assets"].values()
        if "tiff" in asset.get("type", "") and "data" in asset.get("roles", ["data"])
    ]
    if len(data_assets) != 1:
        raise InputError(f"{redact_location(location)} has no assets with band names. Pass an asset as the input.")
    (asset,) = data_assets
    scene = open_with_sidecars(_resolve_href(asset["href"], location))
    band_lists = [asset[key] for key in BAND_LIST_KEYS if len(asset.get(key, ())) == len(scene.bands)]
    bands = []
    for list_index, band in enumerate(scene.bands):
        # The fields of an equivalent asset that has only this band.
        fields = {key: value for key, value in asset.items() if key not in BAND_LIST_KEYS}
        for band_list in band_lists:
            fields |= band_list[list_index]
        name = band.name or fields.get("name") or fields.get("common_name") or fields.get("eo:common_name")
        band = replace(band, name=name, role=name and names.resolve_role(name, sensor))
        bands.append(apply_band_metadata(band, describe_asset(name or "", "", fields, item["properties"], sensor)))
    return replace(scene, bands=tuple(bands), sensor=sensor)
