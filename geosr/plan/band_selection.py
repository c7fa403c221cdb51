"""Selecting the bands of a scene that a plan reads, and the grid that its scale is relative to."""

from dataclasses import dataclass

from ..errors import InputError
from ..grid import Grid
from ..models.base import Model
from ..models.mapping import get_required_bands
from ..options import Options
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.selection import find_bands, get_default_bands
from .indices import SpectralIndex, find_index
from .rgb import select_rgb_bands


@dataclass(frozen=True)
class BandSelection:
    bands: list[Band]  # the bands to upscale, in the requested order
    fixed_inputs: list[Band]  # the inputs of a model that requires specific bands; empty if it accepts any
    indices: list[SpectralIndex]  # computed from `bands`, and written in their place

    @property
    def continuous_bands(self) -> list[Band]:
        return [band for band in self.bands if band.kind == "continuous"]


def select_bands(scene: Scene, options: Options, model: Model, notes: list[str]) -> BandSelection:
    """Return the bands that `--bands`, `--index` or `--rgb` request, or else the default bands. Appends to `notes`.

    Raises InputError if a band is missing or repeated, or if `model` cannot take the bands.
    """
    bands = find_bands(scene, [str(name) for name in options.bands]) if options.bands else None
    indices = [find_index(scene, name) for name in options.index or ()]
    if indices:
        bands = list(dict.fromkeys(band for index in indices for band in index.bands.values()))
    if options.rgb:
        bands = select_rgb_bands(scene, bands)

    fixed_inputs = _select_fixed_inputs(scene, model, bands)
    if bands is None:
        bands = [band for band in scene.bands if band in fixed_inputs] or get_default_bands(scene)
        omitted_labels = [band.label for band in scene.bands if band not in bands and not band.is_auxiliary]
        if fixed_inputs and omitted_labels:
            notes.append(f"Left out, since {model.card.name} does not take them: {', '.join(omitted_labels)}.")
    if len(set(bands)) < len(bands):
        raise InputError("--bands names one band twice.")
    return BandSelection(bands, fixed_inputs, indices)


def _select_fixed_inputs(scene: Scene, model: Model, requested_bands: list[Band] | None) -> list[Band]:
    """Return the inputs of a model that has fixed band names or a fixed band count, and otherwise an empty list."""
    card = model.card
    continuous_bands = [band for band in requested_bands or scene.bands if band.kind == "continuous"]
    if card.bands:
        inputs = get_required_bands(scene, card)
        unsupported_labels = [band.label for band in continuous_bands if band not in inputs]
        if requested_bands and unsupported_labels:
            raise InputError(f"{card.name} takes only {', '.join(card.bands)}, not {', '.join(unsupported_labels)}.")
        return inputs
    if not card.is_fixed:
        return []
    if len(continuous_bands) != card.slots:
        raise InputError(
            f"{card.name} takes exactly {card.slots} bands, not {len(continuous_bands)}; choose them with --bands."
        )
    return continuous_bands


def select_input_grid(scene: Scene, selection: BandSelection) -> Grid:
    """Return the grid that `--scale` is relative to.

    This is normally the scene's finest grid, so that every selection of bands gives the same output grid. It is the
    finest grid of the selection if the model has fixed inputs, or if a band does not align, as Landsat's pan band.
    """
    if selection.fixed_inputs:
        return get_finest_grid(selection.fixed_inputs)
    scene_grid = get_finest_grid([band for band in scene.bands if not band.is_auxiliary] or selection.bands)
    if all(band.grid.find_placement_on(scene_grid) for band in selection.bands):
        return scene_grid
    return get_finest_grid(selection.bands)
