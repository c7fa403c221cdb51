"""Selecting the bands of a scene by name or number."""

from collections.abc import Sequence

from ..errors import InputError
from . import names
from .bands import Band, Scene


def find_bands(scene: Scene, identifiers: Sequence[str]) -> list[Band]:
    """Return the band for each of `identifiers`: a name in any spelling, a role, or a position from 1.

    Raise `InputError` if an identifier matches no band or more than one.
    """
    bands, missing_identifiers = [], []
    for identifier in identifiers:
        matches = _find_matching_bands(scene, identifier)
        if len(matches) > 1:
            raise InputError(
                f"{len(matches)} bands match {identifier}; select one by number, or rename them with --band-names."
            )
        if matches:
            bands.append(matches[0])
        else:
            missing_identifiers.append(identifier)
    if missing_identifiers:
        raise InputError(describe_missing_bands(scene, missing_identifiers))
    return bands


def _find_matching_bands(scene: Scene, identifier: str) -> list[Band]:
    if identifier.isdecimal():
        return [band for position, band in enumerate(scene.bands, 1) if position == int(identifier)]
    if matches := [band for band in scene.bands if (band.name or "").lower() == identifier.lower()]:
        return matches
    role = names.resolve_role(identifier, scene.sensor)
    matches = [band for band in scene.bands if band.role == role]
    if matches or scene.sensor is not None:
        return matches
    # Without a sensor, Sentinel-2's band numbers select bands that are named by colour.
    sentinel2_role = names.resolve_role(identifier, names.SENTINEL2)
    return [band for band in scene.bands if band.name and band.role == sentinel2_role]


def get_default_bands(scene: Scene) -> list[Band]:
    """Return the bands to upscale when --bands is not set. Raise `InputError` if the file of one is missing."""
    default_roles = names.SENTINEL2_10M + names.SENTINEL2_20M
    if missing_roles := [role for role in scene.missing_files if role in default_roles]:
        is_sentinel2 = scene.sensor == names.SENTINEL2
        labels = [names.get_sentinel2_name(role) if is_sentinel2 else role for role in missing_roles]
        problem = describe_missing_bands(scene, labels).removesuffix(".")
        raise InputError(f"{problem}; select other bands with --bands.")
    return [band for band in scene.bands if not band.is_auxiliary] or list(scene.bands)


def describe_missing_bands(scene: Scene, identifiers: Sequence[str]) -> str:
    """Return an error message that explains why `scene` has no bands for `identifiers`."""
    requested = ", ".join(identifiers)
    roles = [names.resolve_role(identifier, scene.sensor) for identifier in identifiers]
    if files := [scene.missing_files[role] for role in roles if role in scene.missing_files]:
        return f"The product is incomplete: {requested} cannot be found (first missing file: {files[0]})."
    if not any(band.name for band in scene.bands):
        return f"The scene has no {requested}: its {len(scene.bands)} bands are unnamed; use --band-names."
    has_band_numbers = any(names.parse_band_number(band.name or "") for band in scene.bands)
    hint = "; use --sensor to interpret these band numbers" if has_band_numbers and scene.sensor is None else ""
    labels = ", ".join(band.label for band in scene.bands)
    return f"The scene has no {requested}; its bands are {labels}{hint}."
