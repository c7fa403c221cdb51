"""Determining the scale and offset that convert pixel values to reflectance: `value * scale + offset`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..scene import names
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.pixels import sample_windows

Scaling = tuple[float, float]  # scale, offset

# Since processing baseline 04.00, Sentinel-2's digital numbers include an offset of 1000.
SENTINEL2_SCALE = 1e-4
SENTINEL2_OFFSET = -0.1
MIN_SENTINEL2_REFLECTANCE = -0.015  # atmospheric correction leaves few pixels below this
MIN_REFLECTANCE = -0.25  # for other products: Landsat's surface reflectance over water is often negative
MAX_DARK_PIXEL_FRACTION = 0.005
UNCONFIRMED_OFFSET_NOTE = (
    "which is written, but the pixels are too bright to confirm it; if it was removed, give --units dn"
)
UNITS_HINT = "specify them with --units (reflectance, dn, dn+1000, or SCALE,OFFSET)"


def is_optical(band: Band) -> bool:
    """Return whether `band` measures reflected light. Unnamed continuous bands count, since they nearly always do."""
    if band.kind != "continuous":
        return False
    is_numbered = names.parse_band_number(band.name or "") is not None and band.role not in names.THERMAL_ROLES
    return band.role in names.OPTICAL_ROLES or is_numbered or band.role is None or band.reflectance


def set_units(scene: Scene, scale: float, offset: float, *notes: str) -> Scene:
    """Set the scaling to reflectance of the optical bands, or of all continuous bands if none is optical."""
    continuous_bands = [band for band in scene.bands if band.kind == "continuous"]
    targets = [band for band in continuous_bands if is_optical(band)] or continuous_bands
    replacements = {
        band: replace(band, scale=scale, offset=offset, reflectance=True, units_conflict="", unit="")
        for band in targets
    }
    return scene.replace_bands(replacements, *notes)


def sample_valid_values(bands: Sequence[Band]) -> list[np.ndarray]:
    """Return a flat sample of valid values for each of `bands` that is on the finest grid and has any.

    Pixels within three of a zero are excluded, because a warp may have blended them with undeclared fill.
    """
    from scipy.ndimage import minimum_filter

    grid = get_finest_grid(bands)
    finest_bands = [band for band in bands if band.grid == grid]
    values_by_window = []
    for _, pixels in sample_windows(finest_bands):
        is_usable = minimum_filter(np.nan_to_num(pixels) != 0, (1, 7, 7))
        values_by_window.append([plane[mask] for plane, mask in zip(pixels, is_usable, strict=True)])
    values_by_band = map(np.concatenate, zip(*values_by_window, strict=True))
    return [values for values in values_by_band if len(values)]


def has_negative_reflectance(
    values_by_band: Sequence[np.ndarray], scale: float, offset: float, minimum: float = MIN_SENTINEL2_REFLECTANCE
) -> bool:
    """Return whether, with `scale` and `offset`, too many values of any band are below `minimum`."""
    return any(np.mean(values * scale + offset < minimum) > MAX_DARK_PIXEL_FRACTION for values in values_by_band)


def infer_reflectance_scale(bands: Sequence[Band]) -> float | None:
    """Return the scale to reflectance, 1 or 1e-4, if the pixels determine it and rule out an offset.

    Bright digital numbers are ambiguous, because they may include Sentinel-2's offset.
    """
    values_by_band = sample_valid_values(bands)
    if not values_by_band or any(np.dtype(band.dtype).itemsize == 1 for band in bands):
        return None
    high_value = max(np.quantile(values, 0.99) for values in values_by_band)
    if high_value <= 1.6 and all(np.dtype(band.dtype).kind == "f" for band in bands):
        return 1.0
    if 255 < high_value < 20_000 and has_negative_reflectance(values_by_band, SENTINEL2_SCALE, SENTINEL2_OFFSET):
        return SENTINEL2_SCALE
    return None


def resolve_reflectance_scaling(scene: Scene, bands: Sequence[Band]) -> tuple[dict[Band, Scaling], list[str]]:
    """Return the scale and offset to reflectance for each of `bands`, and notes on any that were inferred.

    Raise `InputError` if the units of a band are unknown, or if its pixels contradict its metadata.
    """
    for band in bands:
        if band.units_conflict:
            raise InputError(f"The units are in doubt, because {band.units_conflict}; {UNITS_HINT}.")
    scalings = {band: (band.scale, band.offset) for band in bands if band.reflectance or band.has_scaling}
    if not scene.has_user_units:
        for scaling in set(scalings.values()):
            _validate_scaling([band for band in scalings if scalings[band] == scaling], *scaling)
    unscaled_bands = [band for band in bands if band not in scalings]
    if not unscaled_bands:
        return scalings, []

    reference_bands = [band for band in scene.bands if is_optical(band) and not band.has_scaling]
    scale = infer_reflectance_scale(reference_bands or unscaled_bands)
    # Other sensors scale their digital numbers differently, so only Sentinel-2's are recognized.
    if scale is None or (scale != 1 and scene.sensor != names.SENTINEL2):
        label = unscaled_bands[0].label
        raise InputError(f"The units of {label} cannot be determined from its metadata or pixels; {UNITS_HINT}.")
    units = "reflectance" if scale == 1 else "reflectance x 10000 without an offset"
    return scalings | dict.fromkeys(unscaled_bands, (scale, 0.0)), [f"The pixels show that values are {units}."]


def _validate_scaling(bands: Sequence[Band], scale: float, offset: float) -> None:
    """Raise `InputError` unless `scale` and `offset` convert the pixels of `bands` to plausible reflectance."""
    values_by_band = sample_valid_values(bands)
    if not values_by_band:
        return
    is_sentinel2_scaling = (scale, offset) == (SENTINEL2_SCALE, SENTINEL2_OFFSET)
    minimum = MIN_SENTINEL2_REFLECTANCE if is_sentinel2_scaling else MIN_REFLECTANCE
    max_median = max(float(np.median(values)) * scale + offset for values in values_by_band)
    if has_negative_reflectance(values_by_band, scale, offset, minimum) or not 1e-3 < max_median < 2:
        raise InputError(
            f"The pixels contradict the metadata: with scale {scale:g} and offset {offset:g} they are not "
            f"reflectance; {UNITS_HINT}."
        )


def verify_sentinel2_offset(scene: Scene, offset_origin: str) -> Scene:
    """Check the bands that claim Sentinel-2's offset against their pixels, and add a note with the result.

    If the pixels are too dark to include the offset, set it to 0 and record the conflict in `units_conflict`.
    `offset_origin` is the subject and verb of the note, such as "the item states".
    """
    bands = [band for band in scene.bands if band.reflectance and band.offset == SENTINEL2_OFFSET]
    if not bands:
        return scene
    if not has_negative_reflectance(sample_valid_values(bands), SENTINEL2_SCALE, SENTINEL2_OFFSET):
        return scene.with_notes(f"{offset_origin.capitalize()} an offset of -0.1, {UNCONFIRMED_OFFSET_NOTE}.")
    conflict = f"{offset_origin} an offset of -0.1 but many pixels are too dark to include it"
    replacements = {band: replace(band, offset=0.0, units_conflict=conflict) for band in bands}
    return scene.replace_bands(replacements, f"The offset is written as 0: {conflict}.")
