"""Selecting the finer image that guides a scene, and the passes of the sharpening model."""

import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations_with_replacement

from ..errors import UsageError
from ..grid import Grid
from ..guide.fitting import MIN_RESOLUTION_RATIO, create_guide, register_guide, select_image_bands
from ..guide.resampling import Guide
from ..models.registry import ModelSet
from ..options import MAX_SCALE, Options
from ..scene import names
from ..scene.bands import Scene

MAX_GUIDE_UPSAMPLING = 1.45  # beyond this factor past the guide's resolution, the main model is more accurate
MIN_SCALE_FRACTION = 0.93  # passes must reach this fraction of the requested scale; interpolation does the rest
MAX_PASS_COUNT = 5


@dataclass(frozen=True)
class Sharpening:
    scene: Scene  # the input scene, with the guide's files and a note about the guide added
    guide: Guide | None = None  # None if there is no guide, or if it does not explain the scene
    scale: Fraction | None = None  # the scale that reaches the resolution of `--sharpen-with`


def select_sharpening(scene: Scene, input_grid: Grid, options: Options, models: ModelSet) -> Sharpening:
    """Return the guide from `--sharpen-with`, or else the scene's pan band if the default model upscales it.

    Raises UsageError if `--sharpen-with` is incompatible with `models`.
    """
    if options.sharpen_with is None:
        if options.model == "default" and not options.features and options.scale_fraction != 1:
            return _select_pan_band(scene, input_grid, models)
        return Sharpening(scene)
    if models.sharpening is None or not models.main.card.predicts_residual or models.main.card.bands:
        raise UsageError("--sharpen-with needs a --model that takes any bands, and cannot be used with --guide none.")
    guide_scene = open_guide_scene(options.sharpen_with)
    unregistered_guide = create_guide(guide_scene, scene, input_grid)
    guide, note = register_guide(unregistered_guide, scene)
    scene = replace(scene, files=scene.files + guide_scene.files, notes=(*scene.notes, note))
    return Sharpening(scene, guide, compute_guide_scale(unregistered_guide))


def open_guide_scene(source: str | os.PathLike[str] | Scene) -> Scene:
    from ..readers.opening import open_scene  # imports GDAL, which plans for arrays do not need

    return source if isinstance(source, Scene) else open_scene(source)


def compute_guide_scale(guide: Guide) -> Fraction:
    """Return the scale that reaches the resolution of `guide`. A ratio within 2% of an integer is rounded to it."""
    ratio = guide.resolution_ratio
    max_denominator = 1 if math.isclose(round(ratio), ratio, rel_tol=0.02) else 30
    return min(Fraction(ratio).limit_denominator(max_denominator), Fraction(MAX_SCALE))


def _select_pan_band(scene: Scene, input_grid: Grid, models: ModelSet) -> Sharpening:
    """Use the scene's pan band if it is finer. It needs no registration, since the same instrument acquired it."""
    pan_band = scene.find_band("pan")
    if not models.sharpening or not pan_band:
        return Sharpening(scene)
    if pan_band.grid.pixel_area * MIN_RESOLUTION_RATIO**2 >= input_grid.pixel_area:
        return Sharpening(scene)
    note = f"{pan_band.label}, the pan band, sharpens the others; --guide none turns that off."
    return Sharpening(scene.replace_bands({}, note), Guide((pan_band,), input_grid, pan_band.label))


def find_10m_guide(scene: Scene, grid: Grid) -> Guide | None:
    """Return the 10 m bands of a Sentinel-2 scene as a guide for its 60 m bands, or None if it has none."""
    bands = tuple(band for band in select_image_bands(scene, grid) if band.role in names.SENTINEL2_10M)
    return Guide(bands, grid, "the 10 m bands") if bands and scene.sensor == names.SENTINEL2 else None


def select_guided_scales(total_scale: Fraction, guide_ratio: float, model_scales: tuple[int, ...]) -> tuple[int, ...]:
    """Return the scale of each pass of the sharpening model.

    The passes reach `total_scale`, or only the guide's resolution if `total_scale` is far beyond that.
    """
    target_scale = total_scale if total_scale <= MAX_GUIDE_UPSAMPLING * guide_ratio else guide_ratio
    candidates = [
        scales
        for pass_count in range(1, MAX_PASS_COUNT + 1)
        for scales in combinations_with_replacement(sorted(model_scales, reverse=True), pass_count)
    ]
    sufficient = [scales for scales in candidates if math.prod(scales) >= MIN_SCALE_FRACTION * target_scale]
    return min(sufficient, key=math.prod, default=candidates[-1])
