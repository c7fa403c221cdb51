"""Sentinel-2 L2A from Theia, processed by MAJA."""

import re
from functools import partial
from pathlib import Path

from ...errors import InputError
from ...io.listing import FileListing
from ...io.location import get_scene_name
from ...scene import names
from ...scene.bands import Scene
from .band_files import BandFile, assemble_scene
from .base import ProductReader, SceneOpener

METADATA_PATTERN = re.compile(r".*_MTD_ALL\.xml")
BAND_FILE_PATTERN = re.compile(
    r"(?P<directory>(?:.*/)?)(?P<product_id>SENTINEL2[A-Z]_.*_L2A_.*)_(?P<variant>FRE|SRE)_(?P<band>B\d+A?)\.tif"
)
NODATA = -10000
REFLECTANCE_SCALE_OFFSET = (1e-4, 0.0)


class TheiaReader(ProductReader):
    def match_file(self, path: Path) -> SceneOpener | None:
        return partial(open_theia, FileListing(path.parent)) if METADATA_PATTERN.fullmatch(path.name) else None

    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        is_product = any(
            BAND_FILE_PATTERN.fullmatch(name) or METADATA_PATTERN.fullmatch(name) for name in listing.top_level_names
        )
        return partial(open_theia, listing) if is_product else None

    def represents_directory(self, file_name: str) -> bool:
        return METADATA_PATTERN.fullmatch(file_name) is not None

    def get_product_prefix(self, file_name: str) -> str | None:
        match = BAND_FILE_PATTERN.fullmatch(file_name)
        return match["product_id"] if match else None


def open_theia(listing: FileListing) -> Scene:
    """Return the scene of the product in `listing`. Raises `InputError` if it has no band files."""
    matches = [match for name in listing.top_level_names if (match := BAND_FILE_PATTERN.fullmatch(name))]
    if not matches:
        raise InputError(f"{listing.root} has no band files.")
    # FRE is the SRE surface reflectance with a correction for slope.
    variant = "FRE" if any(match["variant"] == "FRE" for match in matches) else "SRE"
    band_files = []
    for match in matches:
        if match["variant"] == variant:
            band_name = names.get_sentinel2_name(names.resolve_role(match["band"], names.SENTINEL2))
            path = listing.get_gdal_path(match.string)
            band_files.append(BandFile(band_name, path, NODATA, REFLECTANCE_SCALE_OFFSET))
    cloud_mask_name = f"{matches[0]['directory']}MASKS/{matches[0]['product_id']}_CLM_R1.tif"
    if listing.has_file(cloud_mask_name):
        band_files.append(BandFile("CLM", listing.get_gdal_path(cloud_mask_name)))
    product = Scene(
        name=get_scene_name(listing.location),
        location=listing.location,
        bands=(),
        sensor=names.SENTINEL2,
        files=listing.get_disk_paths(),
        notes=(f"Theia's {variant} bands are used.",),
    )
    return assemble_scene(product, band_files)
