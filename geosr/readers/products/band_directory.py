"""A directory or archive of band files, named as by ESA, AWS, Planetary Computer, Earth Engine and others."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from ...errors import InputError
from ...io.listing import FileListing
from ...io.location import get_scene_name
from ...io.raster_metadata import open_raster
from ...scene import names
from ...scene.bands import Scene
from ...scene.crs import compute_pixel_size_metres
from . import landsat
from .band_files import MAX_BANDS_PER_FILE, BandFile, assemble_scene, describe_ignored_rasters
from .band_units import get_landsat_level2_units, infer_landsat_units, infer_sentinel2_units
from .base import ProductReader, SceneOpener
from .stac import open_stac_item

NON_NUMERIC_BAND_NAMES = (
    *names.OPTICAL_ROLES,
    *("swir1", "swir2", "SCL", "AOT", "WVP", "QA60", "QA_PIXEL", "QA_RADSAT"),
    *("SR_QA_AEROSOL", "SR_CLOUD_QA", "ST_QA", "CLM", "BQA", "Fmask"),
)
BAND_FILE_PATTERN = re.compile(
    r"(?P<prefix>.*?)(?:^|[_.\- ])"
    rf"(?P<band>(?:S[RT]_)?B(?:0?8A|0?[1-9]|1[0-2])|{'|'.join(NON_NUMERIC_BAND_NAMES)})"
    r"(?:_(?P<resolution>[126]0)m)?(?P<browser_marker>_\(Raw\))?\.(?:tiff?|jp2)",
    re.IGNORECASE,
)
BAND_FILE_SUFFIXES = (".tif", ".tiff", ".jp2")
RESOLUTION_SUBDIRECTORIES = ("R10m", "R20m", "R60m")  # as on AWS, and in the IMG_DATA directory of a SAFE product
ESA_PREFIX_PATTERN = re.compile(r"T\d\d[A-Z]{3}_\d{8}T")  # tile and date


class BandFileName(NamedTuple):
    """The parts of a band file's name."""

    relative_path: str
    prefix: str
    band_name: str
    resolution: int  # in metres, or 0 if the name has none
    is_browser_export: bool  # from Copernicus Browser


class BandDirectoryReader(ProductReader):
    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        # The Landsat reader has declined, so these would be the metadata files of several products.
        if landsat.find_metadata_names(listing) or not _is_band_directory(listing):
            return None
        item_name = f"{get_scene_name(listing.location)}.json"
        if not listing.is_archive and item_name in listing.top_level_names:  # a STAC item has the units of its assets
            return partial(open_stac_item, listing.get_gdal_path(item_name))
        return partial(open_band_directory, listing, sensor)

    def annotate_raster(self, scene: Scene, file_name: str, sensor: str | None) -> Scene | None:
        match = BAND_FILE_PATTERN.fullmatch(file_name)
        if not match or len(scene.bands) > 1:
            return None
        return _annotate_single_band(scene, match["band"], sensor)

    def get_product_prefix(self, file_name: str) -> str | None:
        if not (match := BAND_FILE_PATTERN.fullmatch(file_name)):
            return None
        # A prefix without a date, such as "field", is not a product ID, and unrelated files may share it.
        has_date = re.search(r"\d{6}", match["prefix"])
        return match["prefix"] if has_date else f"{file_name.rpartition('.')[0]}."


def open_band_directory(listing: FileListing, sensor: str | None) -> Scene:
    """Return the scene of the band files in `listing`. `sensor` overrides the inferred one.

    Raises `InputError` if the files are from several scenes, or if two of them have the same band and resolution.
    """
    file_names = _find_band_files(listing)
    prefixes = sorted({file_name.prefix for file_name in file_names})
    if len(prefixes) > 1:
        raise InputError(
            f"{listing.root} contains band files of several scenes ({prefixes[0]}, {prefixes[1]}). "
            "Move each scene to its own directory."
        )
    scene_name = get_scene_name(listing.location)
    sensor = sensor or _infer_sensor(listing, file_names, scene_name)
    if sensor == names.NO_SENSOR:
        sensor = None

    notes = (f"Band files are read as {sensor}'s.",) if sensor else ()
    product = Scene(
        name=scene_name,
        location=listing.location,
        bands=(),
        sensor=sensor,
        files=listing.get_disk_paths(),
        notes=notes + describe_ignored_rasters(_find_other_rasters(listing, file_names)),
    )
    scene = assemble_scene(product, _select_finest_files(listing, file_names, sensor))
    if sensor == names.SENTINEL2:
        return infer_sentinel2_units(scene, file_names[0].is_browser_export, f"{prefixes[0]} {scene_name}")
    return infer_landsat_units(scene)


def _find_band_files(listing: FileListing) -> list[BandFileName]:
    """Return the parsed names of the band files in `listing`, finest resolution first."""
    relative_paths = list(listing.top_level_names)
    for subdirectory in RESOLUTION_SUBDIRECTORIES:
        if not listing.is_archive and (listing.root / subdirectory).is_dir():
            subdirectory_listing = FileListing(listing.root / subdirectory)
            relative_paths += [f"{subdirectory}/{name}" for name in subdirectory_listing.top_level_names]
    file_names = []
    for relative_path in relative_paths:
        match = BAND_FILE_PATTERN.fullmatch(PurePosixPath(relative_path).name)
        if match and not match["prefix"].startswith("MSK_"):  # quality masks are named after their bands
            resolution, is_browser_export = int(match["resolution"] or 0), bool(match["browser_marker"])
            file_names.append(
                BandFileName(relative_path, match["prefix"], match["band"], resolution, is_browser_export)
            )
    return sorted(file_names, key=lambda file_name: file_name.resolution)


def _find_other_rasters(listing: FileListing, file_names: Sequence[BandFileName]) -> list[str]:
    band_paths = {file_name.relative_path for file_name in file_names}
    raster_names = [name for name in listing.top_level_names if name.lower().endswith(BAND_FILE_SUFFIXES)]
    return [name for name in raster_names if name not in band_paths]


def _is_band_directory(listing: FileListing) -> bool:
    """Return False for a batch: a directory with mostly other rasters, or with one band each of many scenes."""
    file_names = _find_band_files(listing)
    prefix_count = len({file_name.prefix for file_name in file_names})
    if len(file_names) <= prefix_count or len(file_names) < len(_find_other_rasters(listing, file_names)):
        return False
    first_raster = open_raster(listing.get_gdal_path(file_names[0].relative_path))
    return len(first_raster.bands) <= MAX_BANDS_PER_FILE


def _infer_sensor(listing: FileListing, file_names: Sequence[BandFileName], scene_name: str) -> str | None:
    finest_file = file_names[0]
    if ESA_PREFIX_PATTERN.match(finest_file.prefix):
        return names.SENTINEL2
    grid = open_raster(listing.get_gdal_path(finest_file.relative_path)).bands[0].grid
    band_names = [file_name.band_name for file_name in file_names]
    return names.guess_sensor(band_names, f"{finest_file.prefix}_ {scene_name}", compute_pixel_size_metres(grid))


def _select_finest_files(
    listing: FileListing, file_names: Sequence[BandFileName], sensor: str | None
) -> list[BandFile]:
    """Return the first of `file_names` for each role. Raises `InputError` if that choice is ambiguous."""
    finest_by_role: dict[str, BandFileName] = {}
    for file_name in file_names:
        finest = finest_by_role.setdefault(names.resolve_role(file_name.band_name, sensor), file_name)
        # The resolution subdirectories repeat bands under the same name.
        is_top_level = "/" not in file_name.relative_path
        if finest != file_name and finest.resolution == file_name.resolution and is_top_level:
            raise InputError(
                f"{finest.relative_path} and {file_name.relative_path} are the same band. "
                f"Keep only one of them in {listing.root}."
            )
    return [
        _describe_band_file(file_name.band_name, listing.get_gdal_path(file_name.relative_path), sensor)
        for file_name in finest_by_role.values()
    ]


def _describe_band_file(band_name: str, path: str, sensor: str | None) -> BandFile:
    role = names.resolve_role(band_name, sensor)
    is_known_product = bool(sensor or get_landsat_level2_units(band_name))
    nodata = 0 if is_known_product and not _is_bit_flag_role(role) else None
    if sensor == names.SENTINEL2 and role in names.OPTICAL_ROLES:
        band_name = names.get_sentinel2_name(role)
    return BandFile(band_name, path, nodata)


def _is_bit_flag_role(role: str) -> bool:
    """Return True for a quality band in which zero is a valid value. In SCL, zero is nodata."""
    return names.is_categorical_role(role) and role != "scl"


def _annotate_single_band(scene: Scene, band_name: str, sensor: str | None) -> Scene:
    """Return the single-band `scene` with the name, nodata value and units that its file name implies."""
    band = replace(scene.bands[0], name=scene.bands[0].name or band_name)
    sensor = sensor or names.guess_sensor([band_name], scene.name, None)
    is_zero_nodata = (
        sensor in names.ROLES_BY_BAND_NUMBER
        and band.nodata is None
        and band.dtype in ("uint8", "uint16")
        and not _is_bit_flag_role(names.resolve_role(band_name, sensor))
    )
    if is_zero_nodata:
        scene = scene.with_bands([replace(band, nodata=0)], f"Zero is taken as nodata, as in {sensor} products.")
    else:
        scene = scene.with_bands([band])
    return infer_landsat_units(scene)
