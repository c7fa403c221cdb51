"""Landsat 4 to 9: levels 1 and 2 of Collection 2, and level 1 of Collection 1."""

import json
import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from ...errors import InputError
from ...io.listing import FileListing
from ...io.location import get_scene_name
from ...scene import names
from ...scene.bands import Scene
from .band_files import BandFile, assemble_scene
from .base import DirectoryScan, ProductReader, SceneOpener

METADATA_PATTERN = re.compile(r"(?P<product_id>.*)_MTL\.(?:txt|xml|json)", re.IGNORECASE)
BAND_FILE_PATTERN = re.compile(
    r".*?_(?P<band>(?:S[RT]_)?B\d+(?:_VCID_\d)?|BQA|QA_PIXEL|QA_RADSAT|SR_QA_AEROSOL|SR_CLOUD_QA)\.TIF", re.IGNORECASE
)
LEVEL2_REFLECTANCE_SCALE_OFFSET = (2.75e-5, -0.2)
LEVEL2_TEMPERATURE_SCALE_OFFSET = (0.00341802, 149.0)  # to kelvin
RADIANCE_UNIT = "W/(m2 sr um)"
# The Collection 1 name of each MTL group that Collection 2 renamed.
COLLECTION1_GROUP_NAMES = {
    "PRODUCT_CONTENTS": "PRODUCT_METADATA",
    "LEVEL1_RADIOMETRIC_RESCALING": "RADIOMETRIC_RESCALING",
}

# The values of an MTL file, by group name and key.
MetadataGroups = dict[str, dict[str, str]]


class LandsatReader(ProductReader):
    def match_file(self, path: Path) -> SceneOpener | None:
        if not METADATA_PATTERN.fullmatch(path.name):
            return None
        return partial(open_landsat, FileListing(path.parent), path.name, get_scene_name(str(path)))

    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        metadata_names = find_metadata_names(listing)
        product_count = len({name.rpartition(".")[0] for name in metadata_names})  # a product has up to three formats
        if product_count != 1:
            return None
        return partial(open_landsat, listing, metadata_names[0], get_scene_name(listing.location))

    def scan_directory(self, names: Sequence[str]) -> DirectoryScan:
        """Return one MTL file for each of the products that were extracted into one directory."""
        metadata_by_product = {
            product_id: name
            for name in names
            if not name.startswith(".") and (product_id := self.get_product_prefix(name))
        }
        product_ids = tuple(metadata_by_product)
        product_file_names = [name for name in names if name.startswith(product_ids)]
        return DirectoryScan(scene_names=list(metadata_by_product.values()), claimed_names=product_file_names)

    def get_product_prefix(self, file_name: str) -> str | None:
        match = METADATA_PATTERN.fullmatch(file_name)
        return match["product_id"] if match else None

    def get_sidecar_prefix(self, file_name: str) -> str | None:
        match = METADATA_PATTERN.fullmatch(file_name)
        return f"{match['product_id']}_" if match else None


def find_metadata_names(listing: FileListing) -> list[str]:
    """Return the sorted names of the MTL files in `listing`."""
    return [name for name in listing.top_level_names if METADATA_PATTERN.fullmatch(name)]


def open_landsat(listing: FileListing, metadata_name: str, scene_name: str) -> Scene:
    """Return the scene that the MTL file `metadata_name` describes.

    Raises `InputError` if the metadata is incomplete or from the MSS instrument, or if no band file exists.
    """
    metadata_path = listing.get_gdal_path(metadata_name)
    try:
        groups = _read_metadata(listing, metadata_name)
        attributes = groups.get("METADATA_FILE_INFO", {}) | groups["PRODUCT_CONTENTS"] | groups["IMAGE_ATTRIBUTES"]
        if attributes["SENSOR_ID"] == "MSS":
            raise InputError(f"{metadata_path} is from the unsupported MSS instrument. Pass its bands as one raster.")
        sensor = names.LANDSAT_OLI if attributes["SPACECRAFT_ID"][-1] in "89" else names.LANDSAT_TM
        band_files, missing_files = [], {}
        for band_name, file_name in _list_band_files(groups, has_collection="COLLECTION_NUMBER" in attributes):
            relative_path = str(PurePosixPath(metadata_name).parent / file_name)
            if listing.has_file(relative_path):
                band_files.append(_describe_band_file(band_name, listing.get_gdal_path(relative_path), groups))
            else:
                missing_files[names.resolve_role(band_name, sensor)] = relative_path
    except (KeyError, ElementTree.ParseError, json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{metadata_path} is incomplete or invalid Landsat metadata ({error}).") from None
    product = Scene(
        name=scene_name,
        location=listing.location if listing.is_archive else metadata_path,
        bands=(),
        sensor=sensor,
        files=listing.get_disk_paths(metadata_name),
        tags={key: attributes.get(key, "") for key in ("LANDSAT_PRODUCT_ID", "DATE_ACQUIRED")},
        missing_files=missing_files,
    )
    return assemble_scene(product, band_files)


def _list_band_files(groups: MetadataGroups, has_collection: bool) -> list[tuple[str, str]]:
    """Return the band name and file name of each supported band in the metadata."""
    band_files = []
    for value in groups["PRODUCT_CONTENTS"].values():
        if not (match := BAND_FILE_PATTERN.fullmatch(str(value))):
            continue
        band_name, file_name = match["band"].upper(), match.string
        is_gap_mask = "_GM_" in file_name  # Landsat 7 names these after their bands
        is_legacy_quality_band = band_name == "BQA" and not has_collection  # whose bits have other meanings
        if not is_gap_mask and not is_legacy_quality_band:
            band_files.append((band_name, file_name))
    return band_files


def _describe_band_file(band_name: str, path: str, groups: MetadataGroups) -> BandFile:
    """Return the units of `band_name`. Raises `KeyError` if `groups` lacks them."""
    if "QA" in band_name:
        return BandFile(band_name, path)
    # Level 2 metadata repeats its keys in another group, with the values of level 1.
    if band_name.startswith("ST_"):
        parameters = groups["LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"]
        return BandFile(band_name, path, 0, _get_scale_offset(parameters, "TEMPERATURE", band_name), "K")
    if band_name.startswith("SR_"):
        parameters, band_number = groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"], band_name.removeprefix("SR_B")
        return BandFile(band_name, path, 0, _get_scale_offset(parameters, "REFLECTANCE", band_number))

    parameters, band_number = groups["LEVEL1_RADIOMETRIC_RESCALING"], band_name.removeprefix("B")
    sun_elevation_sine = math.sin(math.radians(float(groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"])))
    is_thermal = f"REFLECTANCE_MULT_BAND_{band_number}" not in parameters
    is_night = sun_elevation_sine <= 0
    if is_thermal or is_night:
        return BandFile(band_name, path, 0, _get_scale_offset(parameters, "RADIANCE", band_number), RADIANCE_UNIT)
    scale, offset = _get_scale_offset(parameters, "REFLECTANCE", band_number)
    return BandFile(band_name, path, 0, (scale / sun_elevation_sine, offset / sun_elevation_sine))


def _get_scale_offset(parameters: dict[str, str], quantity: str, band_id: str) -> tuple[float, float]:
    return float(parameters[f"{quantity}_MULT_BAND_{band_id}"]), float(parameters[f"{quantity}_ADD_BAND_{band_id}"])


def _read_metadata(listing: FileListing, metadata_name: str) -> MetadataGroups:
    """Return the groups of an MTL file in any of its three formats, under their Collection 2 names."""
    content = listing.read_metadata(metadata_name)
    suffix = PurePosixPath(metadata_name).suffix.lower()
    groups: MetadataGroups
    if suffix == ".xml":
        groups = {group.tag: {item.tag: item.text or "" for item in group} for group in ElementTree.fromstring(content)}
    elif suffix == ".json":
        document = json.loads(content)
        groups = document.get("L1_METADATA_FILE") or document["LANDSAT_METADATA_FILE"]
    else:
        groups = _parse_text_metadata(content.decode("utf-8-sig"))
    renamed_groups = {
        name: groups[old_name] for name, old_name in COLLECTION1_GROUP_NAMES.items() if old_name in groups
    }
    return renamed_groups | groups


def _parse_text_metadata(text: str) -> MetadataGroups:
    groups: MetadataGroups = {}
    current_group: dict[str, str] = {}
    for key, value in re.findall(r'(\w+)\s*=\s*"?([^"\r\n]*)', text):
        if key == "GROUP":
            current_group = groups.setdefault(value.strip(), {})
        else:
            current_group[key] = value.strip()
    return groups
