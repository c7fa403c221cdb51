"""Evaluation cases: inputs with their ground truth, from real pairs or from a scene at reduced resolution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..arrays.numpy_source import create_array_scene, replace_band_pixels
from ..datasets.pair_directories import SEN2VENUS_TARGET_GLOB, Pair, find_pairs, load_sen2venus_files, open_pair
from ..datasets.sensor import degrade_image
from ..engine.render import read_step
from ..errors import InputError
from ..grid import Placement, Window
from ..guide.resampling import Guide, GuideReader, TargetGrid
from ..io.location import is_remote
from ..models.mapping import find_model_band
from ..models.published import SSIM_RANGES
from ..models.registry import ModelSet
from ..options import Options
from ..plan.builder import make_plan
from ..plan.native import build_guide_step, build_native_step, compute_native_placement
from ..plan.plan import Plan
from ..readers.discovery import find_scenes
from ..readers.opening import complete_scene, open_scene
from ..scene.bands import Band, Scene
from ..scene.pixels import read_bands, sample_windows

MAX_CROP_SIZE = 768  # pixels a side of the ground truth that is cropped from a large scene
MAX_CROP_COUNT = 3
MIN_INPUT_SIZE = 8  # pixels a side, after downsampling
SCALE_OFFSETS_BY_UNITS = {"reflectance": (1.0, 0.0), "reflectance x 10000": (1e-4, 0.0)}


@dataclass(frozen=True)
class Case:
    title: str  # the scores of cases with the same title are averaged
    scene: Scene
    scale: Fraction  # the value of `--scale` that gives the shape of `truth`
    bands: Sequence[Band]  # the bands of `scene` that are scored
    truth: np.ndarray
    paper_ranges: tuple[Sequence[float], Sequence[float]] | None = None  # minima and maxima of the paper's data sets
    altitude: float | None = None
    guide: str | Path | Scene | None = None  # the value of `--sharpen-with`
    is_simulated: bool = False  # True if the input was downsampled from `truth`


def generate_cases(source: str, options: Options, models: ModelSet) -> Iterator[Case]:
    """Yield the cases of `source`: a scene, a directory of pairs, a published data set, or a directory of scenes."""
    path = Path(source)
    if is_remote(source) or not path.is_dir():
        yield from generate_reduced_cases(open_scene(source, **options.reader_arguments), options, models)
    elif pairs := find_pairs(path, "test"):
        for pair in pairs:
            yield _create_pair_case(pair, options, models)
    elif any(path.rglob(SEN2VENUS_TARGET_GLOB)):
        yield from _generate_sen2venus_cases(path, int(options.scale_fraction or models.default_scale))
    else:
        for scene_path in find_scenes(path):
            yield from generate_reduced_cases(open_scene(scene_path, **options.reader_arguments), options, models)


def _create_pair_case(pair: Pair, options: Options, models: ModelSet) -> Case:
    units = options.reflectance_scaling or SCALE_OFFSETS_BY_UNITS.get(pair.units)
    scene, fine_bands, scale = open_pair(pair, options.band_names, units)
    plan = make_plan(scene, replace(options, scale=scale, altitude=options.altitude or pair.altitude), models)
    bands = [band for band in plan.bands if band.kind == "continuous"]
    truth_bands = [fine_bands[band] for band in bands]
    truth = read_bands(truth_bands, Window.from_shape(truth_bands[0].grid.shape))
    paper_ranges = SSIM_RANGES.get(pair.bands) if pair.units != "any" else None
    title = f"Pairs, x{float(scale):.3g}"
    return Case(title, scene, scale, bands, truth, paper_ranges, pair.altitude, options.sharpen_with)


def _generate_sen2venus_cases(directory: Path, scale: int) -> Iterator[Case]:
    title = f"SEN2VENµS, x{scale}"
    for name, card, coarse_patches, fine_patches in load_sen2venus_files(directory, scale):
        for coarse, fine in zip(coarse_patches, fine_patches, strict=True):
            units = SCALE_OFFSETS_BY_UNITS[card.units]
            scene = complete_scene(create_array_scene(name, coarse, card.bands), None, units)
            yield Case(title, scene, Fraction(scale), scene.bands, fine.astype("float32"), SSIM_RANGES[card.bands])


def generate_reduced_cases(
    scene: Scene, options: Options, models: ModelSet, max_crop_count: int = MAX_CROP_COUNT
) -> Iterator[Case]:
    """Yield cases whose truth is a crop of `scene`, and whose input is that crop seen by a coarser sensor.

    The main model and the guided model each get up to `max_crop_count` cases.
    Raises InputError if the scale is not an integer, or if there is no case.
    """
    plan = make_plan(scene, options, models)
    if plan.scale.denominator != 1:
        raise InputError(f"A scene can only be scored at a whole --scale, not {plan.scale}; other scales need pairs.")
    main_cases = islice(_generate_main_model_cases(scene, plan, models), max_crop_count)
    guided_cases = islice(_generate_guided_model_cases(scene, plan, models), max_crop_count)
    has_cases = False
    for case in chain(main_cases, guided_cases):
        has_cases = True
        yield case
    if not has_cases:
        raise InputError(
            f"{scene.location} has nothing to score: it is too small or empty, or the scale changes no band."
        )


def _generate_main_model_cases(scene: Scene, plan: Plan, models: ModelSet) -> Iterator[Case]:
    """Yield cases for the continuous bands with the finest native resolution."""
    placements = {
        band: compute_native_placement(band, plan.input_grid) for band in plan.bands if band.kind == "continuous"
    }
    min_step = min((placement.step for placement in placements.values()), default=1)
    bands = [band for band, placement in placements.items() if placement.step == min_step]
    if plan.scale <= 1 or all(map(plan.is_guided, bands)):
        return
    scale = int(plan.scale) * (min_step if models.main.card.bands else 1)
    title = f"Reduced resolution, x{scale}" + (f", sharpened by {plan.guide.name}" if plan.guide else "")
    for window, truth in _read_crops(bands, scale):
        coarse_bands = replace_band_pixels(bands, degrade_image(truth, scale))
        coarse_scene = scene.with_bands(coarse_bands)
        guide = _reduce_guide(plan.guide, placements[bands[0]], window, scale) if plan.guide else None
        yield Case(title, coarse_scene, Fraction(scale), coarse_bands, truth, guide=guide, is_simulated=True)


def _reduce_guide(guide: Guide, truth_placement: Placement, truth_window: Window, scale: int) -> Scene:
    """Return the part of `guide` that covers `truth_window`, downsampled by `scale` as the truth is."""
    ratio = min(max(round(guide.resolution_ratio * truth_placement.step), 2), scale)
    target_grid = TargetGrid(truth_placement.step / ratio, truth_placement.row, truth_placement.column)
    guide_window = truth_window.scale_up(ratio)
    pixels, is_valid = GuideReader(guide, target_grid, guide_window).sample_window(guide_window)
    return create_array_scene(guide.name, degrade_image(np.where(is_valid, pixels, np.nan), scale))


def _generate_guided_model_cases(scene: Scene, plan: Plan, models: ModelSet) -> Iterator[Case]:
    """Yield cases for the bands that the guided model upscales. Its guide bands are downsampled by the same factor."""
    bands = [band for band in plan.bands if band.kind == "continuous" and plan.is_guided(band)]
    if not bands or not models.guided:
        return
    guide_bands = [band for name in models.guided.card.guides if (band := find_model_band(scene, name))]
    placement = compute_native_placement(bands[0], guide_bands[0].grid)
    guide_step, scale = build_guide_step(guide_bands, placement, build_native_step(bands).shape), placement.step
    title = f"Reduced resolution, guided x{scale}"
    for window, truth in _read_crops(bands, scale):
        coarse_bands = replace_band_pixels(bands, degrade_image(truth, scale))
        guide_pixels = degrade_image(read_step(guide_step, window.scale_up(scale)), scale)
        coarse_scene = scene.with_bands(replace_band_pixels(guide_bands, guide_pixels) + coarse_bands)
        yield Case(title, coarse_scene, Fraction(1), coarse_bands, truth, is_simulated=True)


def _read_crops(bands: Sequence[Band], scale: int) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield disjoint crops with valid data on the native grid of `bands`. Their sizes are multiples of `scale`."""
    native_step, repeat_factor = build_native_step(bands), bands[0].native_placement.step
    height, width = (min(size, MAX_CROP_SIZE) // scale * scale for size in native_step.shape)
    if min(height, width) < MIN_INPUT_SIZE * scale:
        return
    max_top, max_left = native_step.shape[0] - height, native_step.shape[1] - width
    previous_windows: list[Window] = []
    for sample_window, _ in sample_windows(bands):
        centre_row, centre_column = (sum(span) // (2 * repeat_factor) for span in sample_window.spans)
        top = min(max(centre_row - height // 2, 0), max_top)
        left = min(max(centre_column - width // 2, 0), max_left)
        window = Window(top, top + height, left, left + width)
        if all(window.intersect_window(previous).is_empty for previous in previous_windows):
            previous_windows.append(window)
            yield window, read_step(native_step, window)
