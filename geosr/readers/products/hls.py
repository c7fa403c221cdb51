"""NASA's Harmonized Landsat and Sentinel-2 (HLS) version 2: L30 and S30."""

import re
from dataclasses import replace
from functools import partial

from ...io.listing import FileListing
from ...io.location import RASTER_SUFFIXES, get_scene_name
from ...scene import names
from ...scene.bands import Scene
from .band_files import BandFile, apply_band_metadata, assemble_scene, describe_ignored_rasters
from .base import ProductReader, SceneOpener

BAND_FILE_PATTERN = re.compile(
    r"(?:.*/)?(?P<granule>HLS\.[LS]30\.T\w{5}\.\w+\.v2\.\d)\.(?P<band>B[01]\d|B8A|Fmask)(?:\.subset)?\.tif"
)
NODATA = -9999
FMASK_NODATA = 255
SATURATED_VALUE = 12000


class HlsReader(ProductReader):
    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        matches = _match_band_files(listing)
        granules = {match["granule"] for match in matches}
        if len(granules) != 1 or len(matches) < 2:
            return None
        is_batch = len(_find_other_rasters(listing, granules.pop())) >= len(matches)
        return None if is_batch else partial(open_hls, listing)

    def annotate_raster(self, scene: Scene, file_name: str, sensor: str | None) -> Scene | None:
        match = BAND_FILE_PATTERN.fullmatch(file_name)
        if not match or len(scene.bands) > 1:
            return None
        band_name, sensor = match["band"], names.parse_hls_sensor(file_name)
        band = replace(scene.bands[0], name=band_name, role=names.resolve_role(band_name, sensor))
        band = apply_band_metadata(band, describe_band_file(band_name, scene.location, sensor))
        return replace(scene, bands=(band,), sensor=sensor)

    def get_product_prefix(self, file_name: str) -> str | None:
        match = BAND_FILE_PATTERN.fullmatch(file_name)
        return match["granule"] if match else None


def open_hls(listing: FileListing) -> Scene:
    """Return the scene of the one granule in `listing`."""
    matches = _match_band_files(listing)
    granule = matches[0]["granule"]
    sensor = names.parse_hls_sensor(granule)
    product = Scene(
        name=get_scene_name(listing.location),
        location=listing.location,
        bands=(),
        sensor=sensor,
        files=listing.get_disk_paths(),
        tags={"HLS_GRANULE": granule},
        notes=describe_ignored_rasters(_find_other_rasters(listing, granule)),
    )
    band_files = [describe_band_file(match["band"], listing.get_gdal_path(match.string), sensor) for match in matches]
    return assemble_scene(product, band_files)


def describe_band_file(band_name: str, path: str, sensor: str | None) -> BandFile:
    """Return the nodata value and units that the HLS specification defines for `band_name`."""
    role = names.resolve_role(band_name, sensor)
    if role == "fmask":
        return BandFile(band_name, path, FMASK_NODATA)
    if role in names.THERMAL_ROLES:
        return BandFile(band_name, path, NODATA, scale_offset=(0.01, 0.0), unit="degC")
    return BandFile(band_name, path, NODATA, scale_offset=(1e-4, 0.0), saturated=SATURATED_VALUE)


def _match_band_files(listing: FileListing) -> list[re.Match[str]]:
    return [match for name in listing.top_level_names if (match := BAND_FILE_PATTERN.fullmatch(name))]


def _find_other_rasters(listing: FileListing, granule: str) -> list[str]:
    return [name for name in listing.top_level_names if name.lower().endswith(RASTER_SUFFIXES) and granule not in name]
