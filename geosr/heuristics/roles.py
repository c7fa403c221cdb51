"""Determining the sensor of a scene, and the role and kind of each band, from names and colour interpretations."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from ..scene import names
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.crs import compute_pixel_size_metres

COLOUR_ROLES = ("red", "green", "blue", "nir", "alpha")  # the colour interpretations that are also roles
# These patterns match normalized band names.
GENERIC_NAME_PATTERN = re.compile(r"(b(?=\d)|band|layer|channel)?\d*")
ALPHA_COMPATIBLE_NAME_PATTERN = re.compile(r"(band|layer|channel)?\d*|.*(alpha|mask|transparency|opacity).*")
POLARIZATION_PATTERN = re.compile(r"((sigma|gamma|beta)0|amplitude|intensity)?[hv]{2}(db)?")
# This pattern matches the start of a lower-case scene name or description.
SENTINEL1_PATTERN = re.compile(r"s1[a-d]([-_](iw|ew|s\d|wv)(?![a-z])|$)|sentinel-1[a-d]?(?![a-z0-9])")


def rename_bands(scene: Scene, band_names: Sequence[str]) -> Scene:
    """Apply --band-names to the bands that are not auxiliary. A final alpha band needs no name.

    Raise `InputError` if the number of names does not match.
    """
    targets = [band for band in scene.bands if not band.is_auxiliary]
    if len(band_names) == len(targets) - 1 and targets[-1].colour == "alpha":
        targets.pop()
    if len(band_names) != len(targets):
        raise InputError(f"--band-names gives {len(band_names)} names, but the scene has {len(targets)} bands.")
    new_names = dict(zip(targets, band_names, strict=True))
    return scene.with_bands(replace(band, name=new_names.get(band, band.name), role=None) for band in scene.bands)


def set_sensor(scene: Scene, sensor: str) -> Scene:
    """Apply --sensor. Raise `InputError` if it contradicts the product's metadata."""
    if scene.sensor not in (None, sensor):
        raise InputError(f"--sensor is {sensor}, but {scene.location} is a product of {scene.sensor}.")
    return replace(scene, sensor=sensor)


def assign_roles(scene: Scene) -> Scene:
    """Return `scene` with its sensor inferred, a role and kind for each band, and alpha bands linked as masks."""
    if scene.sensor == names.PLANETSCOPE:
        scene = _name_planetscope_bands(scene)
    sensor = scene.sensor or _guess_scene_sensor(scene)
    if sensor == names.NO_SENSOR:
        sensor = None
    notes = [f"Band names are read as {sensor}'s."] if sensor and not scene.sensor else []
    bands = [_assign_role(band, sensor) for band in scene.bands]
    for band, original_band in zip(bands, scene.bands, strict=True):
        if original_band.colour == "alpha" and band.kind != "alpha":
            notes.append(f"{band.label} is tagged as alpha, but is read as data because of its name.")
    return replace(scene.with_bands(_link_alpha_bands(bands), *notes), sensor=sensor)


def _name_planetscope_bands(scene: Scene) -> Scene:
    """Name generic bands by PlanetScope's fixed order, because its colour tags are often wrong.

    An 8-bit file is a visual product in RGB order, and is left unchanged.
    """
    bands = [band for band in scene.bands if not band.is_auxiliary]
    band_names = names.PLANETSCOPE_BAND_NAMES.get(len(bands))
    has_generic_names = all(GENERIC_NAME_PATTERN.fullmatch(names.normalize_name(band.name or "")) for band in bands)
    if not band_names or not has_generic_names or any(band.dtype == "uint8" for band in bands):
        return scene
    replacements = {
        band: replace(band, name=name, role=None, colour="undefined")
        for band, name in zip(bands, band_names, strict=True)
    }
    return scene.replace_bands(replacements, f"The bands are in PlanetScope's order: {', '.join(band_names)}.")


def _guess_scene_sensor(scene: Scene) -> str | None:
    band_names = [band.name for band in scene.bands if band.name]
    return names.guess_sensor(band_names, scene.name, compute_pixel_size_metres(get_finest_grid(scene.bands)))


def _assign_role(band: Band, sensor: str | None) -> Band:
    role = band.role or None
    if not role and band.name:
        role = names.resolve_role(band.name, sensor)
    elif not role and band.colour in COLOUR_ROLES:
        role = band.colour
    # GDAL tags the fourth band of many files as alpha, even if it is near infrared.
    is_tagged_alpha = band.colour == "alpha"
    name_allows_alpha = ALPHA_COMPATIBLE_NAME_PATTERN.fullmatch(names.normalize_name(band.name or ""))
    if role == "alpha" or (is_tagged_alpha and name_allows_alpha):
        return replace(band, role="alpha", kind="alpha", colour="alpha", nodata=None)
    kind = "class" if names.is_categorical_role(role) else band.kind
    return replace(band, role=role, kind=kind, colour="undefined" if is_tagged_alpha else band.colour)


def _link_alpha_bands(bands: list[Band]) -> list[Band]:
    """Return `bands` with each data band masked by the alpha band of its source, if there is one."""
    alpha_indexes = {band.source: band.index for band in bands if band.kind == "alpha"}
    return [
        replace(band, alpha_index=alpha_indexes[band.source], mask="alpha" if band.mask == "none" else band.mask)
        if band.source in alpha_indexes and band.kind != "alpha"
        else band
        for band in bands
    ]


def reject_radar(scene: Scene) -> None:
    """Raise `InputError` if `scene` is radar data, whose speckle a model would turn into false structure."""
    has_polarization_band = any(POLARIZATION_PATTERN.fullmatch(band.role or "") for band in scene.bands)
    titles = (scene.name, scene.tags.get("TIFFTAG_IMAGEDESCRIPTION", ""), scene.tags.get("MISSION_ID", ""))
    has_sentinel1_title = any(SENTINEL1_PATTERN.match(title.lower()) for title in titles)
    is_optical = scene.sensor or any(band.name and band.role in names.OPTICAL_ROLES for band in scene.bands)
    if has_polarization_band or (has_sentinel1_title and not is_optical):
        raise InputError(f"{scene.location} is radar data; geosr's models are for optical imagery.")
