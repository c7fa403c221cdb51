"""The assignment of a scene's bands to the input slots of a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..scene import names
from ..scene.bands import Band, Scene
from ..scene.selection import describe_missing_bands
from .card import Card


@dataclass(frozen=True, eq=False)
class BandGroup:
    """The bands of one pass of a model, as indices into a list of bands."""

    input_bands: tuple[int, ...]  # the band in each slot
    output_slots: dict[int, int]  # the slot that holds the result of each band that this pass outputs


def sort_by_wavelength(bands: Sequence[Band]) -> list[Band]:
    """Return `bands` from blue to infrared where that is known, so that their order in a file has no effect."""
    if all(band.name and band.role in names.OPTICAL_ROLES for band in bands):
        return sorted(bands, key=lambda band: names.OPTICAL_ROLES.index(band.role))
    # Color interpretation is ignored, because arrays have none and must give the same pixels as their files.
    is_rgb = len(bands) in (3, 4) and all(band.dtype == "uint8" and not band.name for band in bands)
    return [*bands[2::-1], *bands[3:]] if is_rgb else list(bands)


def group_bands(band_count: int, slot_count: int) -> tuple[BandGroup, ...]:
    """Group consecutive bands. A short last group is filled with the preceding bands, and too few bands repeat."""
    groups = []
    for first_output in range(0, band_count, slot_count):
        first_input = max(min(first_output, band_count - slot_count), 0)
        input_bands = tuple(first_input + slot % band_count for slot in range(slot_count))
        output_bands = range(first_output, min(first_output + slot_count, band_count))
        groups.append(BandGroup(input_bands, {band: band - first_input for band in output_bands}))
    return tuple(groups)


def find_model_band(scene: Scene, name: str) -> Band | None:
    """Return the band that a card calls `name`, or None. Band numbers on a card are Sentinel-2's."""
    if names.parse_band_number(name) and scene.sensor not in (None, names.SENTINEL2):
        return None
    exact_matches = (band for band in scene.bands if band.name == name)  # for scenes whose sensor is unknown
    return scene.find_band(names.resolve_role(name, names.SENTINEL2)) or next(exact_matches, None)


def get_required_bands(scene: Scene, card: Card) -> list[Band]:
    """Return the bands that a model was trained on, in its order. Raises InputError if any is missing."""
    bands = {name: find_model_band(scene, name) for name in card.bands}
    if missing_names := [name for name, band in bands.items() if band is None]:
        requirement = f"{card.name} needs {', '.join(card.bands)}"
        if scene.sensor not in (None, names.SENTINEL2) and names.parse_band_number(missing_names[0]):
            raise InputError(f"{requirement} of Sentinel-2, but the scene is {scene.sensor}'s.")
        description = describe_missing_bands(scene, missing_names)
        raise InputError(f"{requirement}, but {description[0].lower()}{description[1:]}")
    return [band for band in bands.values() if band]


def build_guided_group(scene: Scene, card: Card, bands: Sequence[Band]) -> BandGroup:
    """Assign `bands` to the slots of a guided model. The slot of a missing band gets the nearest available one."""
    band_by_slot = {
        slot: bands.index(band)
        for slot, name in enumerate(card.bands)
        if (band := find_model_band(scene, name)) in bands
    }
    nearest_slots = [min(band_by_slot, key=lambda filled: abs(filled - slot)) for slot in range(card.slots)]
    output_slots = dict(sorted((band, slot) for slot, band in band_by_slot.items()))
    return BandGroup(tuple(band_by_slot[slot] for slot in nearest_slots), output_slots)
