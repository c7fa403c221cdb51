"""Adding one pass of a model to a pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import InputError, UsageError
from ..models.base import InferenceSpec
from ..models.card import Card
from ..models.mapping import BandGroup, group_bands
from ..options import Options
from ..scene.bands import Band, Scene
from ..scene.pixels import MAX_VALID_MAGNITUDE
from ..scene.xmp import parse_photo_altitude
from .pipeline import Pipeline, ScaleOffset
from .steps import AddErrors, Blend, GuideInput, Step, TiledInference, resample_nearest, select_channels, stack_steps


@dataclass(frozen=True)
class ModelPass:
    spec: InferenceSpec
    groups: Sequence[BandGroup] | None = None  # by default, consecutive bands fill the slots
    fixed_guides: Step | None = None  # appended to the input of a guided model
    guide_input: GuideInput | None = None  # for a sharpening model
    conversions: Mapping[Band, ScaleOffset] = field(default_factory=dict)  # already applied to the stored values


def append_model_pass(
    pipeline: Pipeline,
    model_pass: ModelPass,
    requested_bands: Sequence[Band],
    scene: Scene,
    options: Options,
    notes: list[str],
) -> Pipeline:
    """Return `pipeline` after the model, which runs once for each group that outputs any of `requested_bands`."""
    spec, card, guide_input = model_pass.spec, model_pass.spec.model.card, model_pass.guide_input
    tile_size, overlap = _resolve_tile_size(card, options)
    altitude = _resolve_altitude(card, scene, options, notes)
    guide_steps = [model_pass.fixed_guides] if model_pass.fixed_guides else []
    bands: list[Band] = []
    pixel_steps: list[Step] = []
    error_steps: list[Step] = []
    for group in model_pass.groups or group_bands(len(pipeline.bands), card.slots):
        output_slots = {pipeline.bands[index]: slot for index, slot in group.output_slots.items()}
        if not (output_slots := {band: slot for band, slot in output_slots.items() if band in requested_bands}):
            continue
        source = stack_steps([select_channels(pipeline.pixels, group.input_bands), *guide_steps])
        input_bands = [pipeline.bands[index] for index in group.input_bands]
        value_ranges = tuple(_get_value_range(band, model_pass.conversions.get(band, (1, 0))) for band in input_bands)
        tiling = TiledInference(source, spec, tile_size, overlap, value_ranges, altitude, guide_input)
        if spec.output_kind == "features":
            bands += [next(iter(output_slots))] * spec.output_channel_count
            pixel_steps.append(Blend(tiling, range(spec.output_channel_count)))
        else:
            bands += output_slots
            pixel_steps.append(_blend_channels(tiling, list(output_slots.values())))
            error_steps.append(_blend_channels(tiling, [card.slots + slot for slot in output_slots.values()]))
    description = f"{spec} by {guide_input.guide.name}" if guide_input else str(spec)
    result = Pipeline(tuple(bands), stack_steps(pixel_steps), (*pipeline.operations, description))
    if spec.output_kind != "errors":
        return result
    errors = stack_steps(error_steps)
    if earlier_errors := pipeline.pick_bands(bands).errors:
        errors = AddErrors(errors, resample_nearest(earlier_errors, errors.shape))
    return replace(result, errors=errors)


def _blend_channels(tiling: TiledInference, channels: list[int]) -> Step:
    channel_range = range(min(channels), max(channels) + 1)
    return select_channels(Blend(tiling, channel_range), [channel_range.index(channel) for channel in channels])


def _get_value_range(band: Band, conversion: ScaleOffset) -> tuple[float, float]:
    """Return the value of zero radiance and the largest value of the band's type, after `conversion`."""
    max_value = MAX_VALID_MAGNITUDE if np.dtype(band.dtype).kind == "f" else np.iinfo(band.dtype).max
    zero_level = -band.offset / band.scale if band.scale > 0 else 0
    scale, offset = conversion
    return zero_level * scale + offset, max_value * scale + offset


def _resolve_tile_size(card: Card, options: Options) -> tuple[int, int]:
    """Return the tile size and the overlap. Raises UsageError if the overlap exceeds half of the tile."""
    tile_size = options.tile or card.tile
    overlap = min(card.overlap, tile_size // 2) if options.overlap is None else options.overlap
    if overlap > tile_size // 2:
        raise UsageError(f"--overlap must be at most half of the tile, which is {tile_size} for {card.name}.")
    return tile_size, overlap


def _resolve_altitude(card: Card, scene: Scene, options: Options, notes: list[str]) -> float | None:
    """Return the altitude if the model needs one. Raises InputError if neither the options nor the scene give it."""
    if not card.needs_altitude:
        return None
    if options.altitude:
        return options.altitude
    if (altitude := parse_photo_altitude(scene)) is None:
        raise InputError(f"{card.name} needs the camera's altitude, which the scene does not state; give --altitude.")
    notes.append(f"The altitude is {altitude:g} m, from the photo's XMP.")
    return altitude
