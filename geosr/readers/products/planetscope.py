"""A PlanetScope analytic image, with the udm2 mask and the XML metadata that are delivered next to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...errors import InputError
from ...grid import Window
from ...io.listing import FileListing
from ...io.raster_metadata import open_raster
from ...scene import names
from ...scene.bands import Band, PixelSource, Scene
from .base import DirectoryScan, ProductReader, SceneOpener

# The ID of a scene or of an ortho tile, after an optional prefix that the user added.
_SCENE_ID = r"(?:[A-Za-z][\w-]*?_)??(?P<scene_id>\d{8}_\d{6}_\w+?_[13]B|\d+_\d{7}_\d{4}-\d\d-\d\d_[0-9a-f]{4})"
IMAGE_PATTERN = re.compile(rf"{_SCENE_ID}_(?:AnalyticMS|BGRE?N)(?:(?!_udm)\w)*\.tiff?")
MASK_PATTERN = re.compile(rf"{_SCENE_ID}\w*_udm(?P<version>2?)\w*\.tiff?")
METADATA_PATTERN = re.compile(rf"{_SCENE_ID}\w*_metadata\w*\.xml")
UDM2_CLASS_COUNT = 6


class PlanetScopeReader(ProductReader):
    def match_file(self, path: Path) -> SceneOpener | None:
        scene_id = _parse_scene_id(path.name)
        return partial(open_planetscope, FileListing(path.parent), path.name, scene_id) if scene_id else None

    def annotate_raster(self, scene: Scene, file_name: str, sensor: str | None) -> Scene | None:
        return _apply_conventions(scene, file_name) if IMAGE_PATTERN.fullmatch(file_name) else None

    def scan_directory(self, names: Sequence[str]) -> DirectoryScan:
        """Claim the masks whose image is in the directory, so that they are not upscaled as separate scenes."""
        scene_ids = set(map(_parse_scene_id, names))
        masks = filter(None, map(MASK_PATTERN.fullmatch, names))
        return DirectoryScan(claimed_names=[mask.string for mask in masks if mask["scene_id"] in scene_ids])

    def get_sidecar_prefix(self, file_name: str) -> str | None:
        return _parse_scene_id(file_name)


@dataclass(frozen=True)
class Udm2Classes:
    """A pixel source that combines the first six bands of a udm2 mask into one band of class codes.

    The codes are 1 clear, 2 snow, 3 shadow, 4 light haze, 5 heavy haze, 6 cloud, and 0 if no band is set.
    """

    source: PixelSource

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        is_set = self.source.read(range(1, UDM2_CLASS_COUNT + 1), window) > 0
        class_codes = np.arange(1, UDM2_CLASS_COUNT + 1, dtype="uint8")[:, None, None]
        return (is_set * class_codes).max(0, keepdims=True)

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return np.ones(window.shape, bool)


def open_planetscope(listing: FileListing, image_name: str, scene_id: str) -> Scene:
    """Return the scene of `image_name`, with its udm2 mask and reflectance coefficients if `listing` has them.

    Raises `InputError` if one of these files cannot be read.
    """
    scene = _apply_conventions(open_raster(listing.get_gdal_path(image_name)), image_name)
    sidecar_names = [name for name in listing.top_level_names if name.startswith(scene_id)]
    scene = _add_udm2_band(scene, listing, sidecar_names)
    is_radiance = not _is_reflectance(image_name) and "_DN" not in image_name
    return _apply_reflectance_coefficients(scene, listing, sidecar_names) if is_radiance else scene


def _parse_scene_id(image_name: str) -> str | None:
    match = IMAGE_PATTERN.fullmatch(image_name)
    return match["scene_id"] if match else None


def _is_reflectance(image_name: str) -> bool:
    return "_SR" in image_name or "_toar" in image_name


def _apply_conventions(scene: Scene, image_name: str) -> Scene:
    """Return `scene` with the sensor, nodata value and scale that `image_name` implies."""
    bands = []
    for band in scene.bands:
        if band.dtype == "uint16":  # any other type has been converted, and its units are unknown
            band = replace(band, nodata=0 if band.nodata is None else band.nodata)
            if _is_reflectance(image_name):
                band = replace(band, scale=1e-4, reflectance=True)
        bands.append(band)
    return replace(scene, bands=tuple(bands), sensor=names.PLANETSCOPE)


def _add_udm2_band(scene: Scene, listing: FileListing, sidecar_names: Sequence[str]) -> Scene:
    """Return `scene` with the udm2 mask on its grid. A directory may have both a full and a clipped one."""
    grid = scene.bands[0].grid
    for name in sidecar_names:
        match = MASK_PATTERN.fullmatch(name)
        if not match or match["version"] != "2":
            continue
        mask = open_raster(listing.get_gdal_path(name))
        if mask.bands[0].grid == grid and len(mask.bands) >= UDM2_CLASS_COUNT:
            band = Band(Udm2Classes(mask.bands[0].source), 1, grid, "uint8", "udm2", is_auxiliary=True)
            return replace(scene, bands=(*scene.bands, band), files=scene.files + mask.files)
    return scene


def _apply_reflectance_coefficients(scene: Scene, listing: FileListing, sidecar_names: Sequence[str]) -> Scene:
    """Return `scene` scaled by the XML file with its band count. A directory may have those of 4 and of 8 bands."""
    bands = [band for band in scene.bands if not band.is_auxiliary]
    for metadata_name in filter(METADATA_PATTERN.fullmatch, sidecar_names):
        coefficients = _read_reflectance_coefficients(listing, metadata_name)
        if len(coefficients) == len(bands) and bands[0].dtype == "uint16":
            updated_bands = {
                band: replace(band, scale=coefficient, reflectance=True, unit="")
                for band, coefficient in zip(bands, coefficients, strict=True)
            }
            note = "The scale gives reflectance at the top of the atmosphere, by the XML."
            scene = scene.replace_bands(updated_bands, note)
            return replace(scene, files=(*scene.files, listing.get_gdal_path(metadata_name)))
    return scene


def _read_reflectance_coefficients(listing: FileListing, metadata_name: str) -> list[float]:
    try:
        root = ElementTree.fromstring(listing.read_metadata(metadata_name))
        return [float(element.text or "") for element in root.findall(".//{*}reflectanceCoefficient")]
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{listing.get_gdal_path(metadata_name)} is damaged ({error}).") from None
