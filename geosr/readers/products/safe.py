"""Sentinel-2 L1C and L2A in ESA's SAFE layout."""

import re
from functools import partial
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from ...errors import InputError
from ...io.listing import FileListing
from ...io.location import get_scene_name
from ...scene import names
from ...scene.bands import Scene
from .band_files import BandFile, assemble_scene
from .base import ProductReader, SceneOpener

METADATA_PATTERN = re.compile(r"(?:.*/)?MTD_MSIL(?:1C|2A)\.xml")
IMAGE_STEM_PATTERN = re.compile(r".*_(?P<band>B\d[\dA]|SCL|AOT|WVP)(?:_(?P<resolution>\d0)m)?")
IMAGE_ELEMENT_NAMES = ("IMAGE_FILE", "IMAGE_FILE_2A")  # the second is used by baselines 02.04 to 02.06
IMAGE_SUFFIXES = (".jp2", ".tif")
TAG_ELEMENT_NAMES = ("PRODUCT_URI", "PRODUCT_START_TIME", "PROCESSING_BASELINE")
DEFAULT_ATMOSPHERE_QUANTIFICATION = 1000


class SafeReader(ProductReader):
    def match_file(self, path: Path) -> SceneOpener | None:
        if not METADATA_PATTERN.fullmatch(path.name):
            return None
        return partial(open_safe, FileListing(path.parent), path.name)

    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        if metadata_name := next(filter(METADATA_PATTERN.fullmatch, listing.top_level_names), None):
            return partial(open_safe, listing, metadata_name)
        if listing.root.name.upper().endswith((".SAFE", ".SAFE.ZIP")):
            raise InputError(
                f"{listing.root} has no MTD_MSIL1C.xml or MTD_MSIL2A.xml: it is incomplete or not a Sentinel-2 product."
            )
        return None

    def owns_directory(self, directory: Path) -> bool:
        return directory.suffix.lower() == ".safe"

    def represents_directory(self, file_name: str) -> bool:
        return METADATA_PATTERN.fullmatch(file_name) is not None


def open_safe(listing: FileListing, metadata_name: str) -> Scene:
    """Return the scene that the MTD file `metadata_name` describes.

    Raises `InputError` if the metadata is invalid or no band file exists.
    """
    try:
        metadata = ElementTree.fromstring(listing.read_metadata(metadata_name))
        scale_offsets = _parse_scale_offsets(metadata)
    except (ElementTree.ParseError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{listing.get_gdal_path(metadata_name)} is damaged ({error}).") from None

    band_files, missing_files = [], {}
    for band_name, image_stem in _select_native_images(metadata).items():
        relative_stem = str(PurePosixPath(metadata_name).parent / image_stem)
        # GDAL's SENTINEL2 driver is not used, because it reads a missing file as zeros.
        if relative_path := next(filter(listing.has_file, (relative_stem + suffix for suffix in IMAGE_SUFFIXES)), None):
            path = listing.get_gdal_path(relative_path)
            band_files.append(BandFile(band_name, path, nodata=0, scale_offset=scale_offsets.get(band_name)))
        else:
            missing_files[names.resolve_role(band_name, names.SENTINEL2)] = f"{relative_stem}.jp2"
    product = Scene(
        name=get_scene_name(listing.location),
        location=listing.location,
        bands=(),
        sensor=names.SENTINEL2,
        files=listing.get_disk_paths(metadata_name),
        tags={name: metadata.findtext(f".//{name}") or "" for name in TAG_ELEMENT_NAMES},
        missing_files=missing_files,
    )
    return assemble_scene(product, band_files)


def _select_native_images(metadata: ElementTree.Element) -> dict[str, str]:
    """Return the path without suffix of each band's image at its native resolution, by band name."""
    stems = [(element.text or "").strip() for name in IMAGE_ELEMENT_NAMES for element in metadata.iter(name)]
    matches = filter(None, map(IMAGE_STEM_PATTERN.fullmatch, stems))
    stems_by_band: dict[str, str] = {}
    for match in sorted(matches, key=lambda match: match["resolution"] or ""):
        is_interpolated = match["band"] == "B01" and match["resolution"] == "20"  # from 60 m
        if not is_interpolated:
            stems_by_band.setdefault(match["band"], match.string)
    return stems_by_band


def _parse_scale_offsets(metadata: ElementTree.Element) -> dict[str, tuple[float, float]]:
    """Return the scale and offset of each band, by band name. Raises `ValueError` if the metadata lacks them.

    The baseline does not determine the offset: Sen2Cor writes baseline 99.99 both with and without one.
    """
    quantification = _find_number(
        metadata, "BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE"
    )
    if quantification is None:
        raise ValueError("it has no quantification value")
    offset_elements = [element for element in metadata.iter() if element.tag.endswith("_ADD_OFFSET")]
    offsets_by_band_id = {int(element.get("band_id", "")): float(element.text or "") for element in offset_elements}

    scale_offsets = {}
    for band_id, role in enumerate(names.ROLES_BY_BAND_NUMBER[names.SENTINEL2].values()):
        offset = offsets_by_band_id.get(band_id, 0) / quantification
        scale_offsets[names.get_sentinel2_name(role)] = (1 / quantification, offset)
    for band_name in ("AOT", "WVP"):
        divisor = _find_number(metadata, f"{band_name}_QUANTIFICATION_VALUE", f"L2A_{band_name}_QUANTIFICATION_VALUE")
        scale_offsets[band_name] = (1 / (divisor or DEFAULT_ATMOSPHERE_QUANTIFICATION), 0.0)
    return scale_offsets


def _find_number(metadata: ElementTree.Element, *element_names: str) -> float | None:
    """Return the value of the first of `element_names` that `metadata` contains."""
    return next((float(text) for name in element_names if (text := metadata.findtext(f".//{name}"))), None)
