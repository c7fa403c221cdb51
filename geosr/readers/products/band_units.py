"""Inference of scale and offset for band files that have no product metadata."""

import re
from dataclasses import replace

import numpy as np

from ...heuristics import units
from ...scene import names
from ...scene.bands import Scene
from .landsat import LEVEL2_REFLECTANCE_SCALE_OFFSET, LEVEL2_TEMPERATURE_SCALE_OFFSET

# The scale, offset and unit of Landsat level 2 bands, by the prefix of the band name.
LANDSAT_LEVEL2_UNITS = {
    "SR_": (*LEVEL2_REFLECTANCE_SCALE_OFFSET, ""),
    "ST_": (*LEVEL2_TEMPERATURE_SCALE_OFFSET, "K"),
}
MIN_LANDSAT_MEDIAN = 6500  # slightly below 7273, the stored value of zero reflectance
COPERNICUS_BROWSER_SCALES = {"uint8": 1 / 255, "uint16": 1 / 65535, "float32": 1.0}
FIRST_BASELINE_WITH_OFFSET = "0400"


def get_landsat_level2_units(band_name: str) -> tuple[float, float, str] | None:
    """Return the scale, offset and unit for a name such as SR_B4, or None if it has no level 2 prefix."""
    return LANDSAT_LEVEL2_UNITS.get(band_name.upper()[:3])


def infer_landsat_units(scene: Scene) -> Scene:
    """Return `scene` with the constant units of Landsat level 2, if its values are still the original integers."""
    updated_bands = {}
    for band in scene.bands:
        level2_units = get_landsat_level2_units(band.name or "")
        is_unconverted = band.dtype == "uint16" and (band.scale, band.offset) == (1, 0)
        if level2_units and is_unconverted and names.parse_band_number(band.name or ""):
            scale, offset, unit = level2_units
            updated_bands[band] = replace(band, scale=scale, offset=offset, unit=unit, reflectance=not unit)
    if not updated_bands:
        return scene
    medians = map(np.median, units.sample_valid_values(list(updated_bands)))
    if min(medians, default=0) < MIN_LANDSAT_MEDIAN:
        return scene
    return scene.replace_bands(updated_bands, "Scale and offset are Landsat level 2's.")


def infer_sentinel2_units(scene: Scene, is_browser_export: bool, product_name: str) -> Scene:
    """Return `scene` with a scale and offset if its file names or pixels determine them, and else with a note.

    `is_browser_export` is True for files from Copernicus Browser. `product_name` may contain the processing baseline.
    """
    optical_bands = [band for band in scene.bands if units.is_optical(band)]
    if not optical_bands or any((band.scale, band.offset) != (1, 0) for band in optical_bands):
        return scene
    dtype = optical_bands[0].dtype
    if is_browser_export and dtype in COPERNICUS_BROWSER_SCALES:
        note = "Values are reflectance as Copernicus Browser stretches it."
        return units.set_units(scene, COPERNICUS_BROWSER_SCALES[dtype], 0, note)

    inferred_scale = units.infer_reflectance_scale(optical_bands)
    baseline = re.search(r"_N(0\d{3})_", product_name)
    if baseline and inferred_scale != 1 and dtype != "uint8":
        offset = -0.1 if baseline[1] >= FIRST_BASELINE_WITH_OFFSET else 0
        scene = units.set_units(scene, 1e-4, offset, f"The name gives baseline N{baseline[1]}.")
        return units.verify_sentinel2_offset(scene, "the baseline has")
    if inferred_scale:
        note = f"The pixels show that reflectance is value x {inferred_scale:g}, with no offset."
        return units.set_units(scene, inferred_scale, 0, note)
    note = "Nothing tells whether values hold Sentinel-2's +1000, so no scale or offset is written; --units sets them."
    return replace(scene, notes=(*scene.notes, note))
