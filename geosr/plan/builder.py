"""Building a plan from a scene and options: select bands, choose the grids, build pipelines, select storage."""

import math
from dataclasses import replace
from itertools import count

from ..errors import InputError, ModelError, UsageError
from ..grid import Window
from ..heuristics.units import is_optical, resolve_reflectance_scaling
from ..models.base import BicubicModel, Model
from ..models.registry import ModelSet
from ..options import Options
from ..scene import region
from ..scene.bands import Band, Scene
from .band_selection import BandSelection, select_bands, select_input_grid
from .indices import build_index_pipeline
from .output_grid import compute_output_grid, map_window_to_output
from .pipeline import Pipeline
from .plan import Plan
from .planner import Planner
from .rgb import build_rgb_pipeline
from .sharpening import select_sharpening
from .storage import select_storage

MAX_OUTPUT_VALUES = 10**12  # about fifty ten-band Sentinel-2 tiles at x4


def make_plan(scene: Scene, options: Options, models: ModelSet | None = None, with_errors: bool = False) -> Plan:
    """Return the plan for `scene`, cropped to the region in `options`. `with_errors` adds expected errors.

    Raises UsageError, InputError or ModelError if `options` cannot be applied to `scene`.
    """
    plan = make_scene_plan(scene, options, models or ModelSet.from_options(options), with_errors)
    if options.region:
        features, notes = region.load_region_features(options.region), list(plan.notes)
        input_window = region.compute_region_window(plan.input_grid, features, notes)
        output_window = map_window_to_output(input_window, plan.input_grid, plan.output_grid)
        plan = replace(plan, notes=tuple(notes)).crop_to_window(output_window)
        if options.clip:
            plan = plan.clip_to_features(features)
    if plan.window.area * len(plan.bands) > MAX_OUTPUT_VALUES:
        height, width = plan.window.shape
        raise InputError(
            f"The output would be {width} x {height} x {len(plan.bands)} values, "
            f"past the limit of {MAX_OUTPUT_VALUES:.0e}; use --bounds."
        )
    return plan


def make_scene_plan(scene: Scene, options: Options, models: ModelSet, with_errors: bool = False) -> Plan:
    """Return the plan for the whole of `scene`, ignoring the region in `options`."""
    if with_errors and (options.index or options.rgb):
        raise UsageError("--uncertainty is for bands, not for --index or --rgb.")
    notes = list(scene.notes)
    selection = select_bands(scene, options, models.main, notes)
    _check_network_outputs(selection, models.main, options.features, with_errors)

    input_grid = select_input_grid(scene, selection)
    sharpening = select_sharpening(scene, input_grid, options, models)
    notes += sharpening.scene.notes
    output_grid = compute_output_grid(input_grid, options, sharpening.scale or models.default_scale)

    planner = Planner(scene, options, models, input_grid, output_grid, sharpening.guide, with_errors, notes)
    output_bands, pipelines = build_pipelines(scene, options, selection, planner, notes)
    storage = select_storage(output_bands, input_grid, options, notes)
    return Plan(
        scene=sharpening.scene,
        guide=sharpening.guide,
        input_grid=input_grid,
        output_grid=output_grid,
        window=Window.from_shape(output_grid.grid.shape),
        bands=tuple(output_bands),
        pipelines=tuple(pipelines),
        valid_mask=planner.build_valid_mask(storage.masked_band) if storage.masked_band else None,
        has_mask_band=storage.has_mask_band,
        dtype=storage.dtype,
        nodata=storage.nodata,
        reflectance=options.reflectance,
        notes=tuple(dict.fromkeys(notes)),
        with_errors=with_errors,
    )


def _check_network_outputs(selection: BandSelection, model: Model, with_features: bool, with_errors: bool) -> None:
    """Raise ModelError if features or errors are requested, but no band passes through a network."""
    if selection.continuous_bands and not isinstance(model, BicubicModel):
        return
    if with_features:
        raise ModelError("Features need a model with a network, and bands that are not classes.")
    if with_errors:
        raise ModelError("--uncertainty needs a calibrated model, and bands that are not classes.")


def build_pipelines(
    scene: Scene, options: Options, selection: BandSelection, planner: Planner, notes: list[str]
) -> tuple[list[Band], list[Pipeline]]:
    """Return the output's bands, in order, and the pipelines that compute them. Appends to `notes`."""
    continuous_bands = selection.continuous_bands
    if selection.fixed_inputs and continuous_bands:
        pipelines = [planner.build_fixed_band_pipeline(selection.fixed_inputs, continuous_bands)]
    else:
        pipelines = list(planner.build_any_band_pipelines(continuous_bands))

    if options.features:
        pipelines = _label_feature_bands(pipelines)
    if options.reflectance or selection.indices:
        pipelines = _convert_to_reflectance(scene, pipelines, notes)
    if selection.indices:
        pipelines = [build_index_pipeline(pipelines, selection.indices)]
    elif options.rgb:
        pipelines = [build_rgb_pipeline(scene, pipelines, selection.bands, notes)]

    if options.features or selection.indices or options.rgb:  # derived bands replace the selected ones
        return [band for pipeline in pipelines for band in pipeline.bands], pipelines
    class_pipelines = [planner.build_class_pipeline(band) for band in selection.bands if band.kind != "continuous"]
    return selection.bands, pipelines + class_pipelines


def _convert_to_reflectance(scene: Scene, pipelines: list[Pipeline], notes: list[str]) -> list[Pipeline]:
    """Convert optical bands to reflectance, and other bands to their declared units."""
    optical_bands = [band for pipeline in pipelines for band in pipeline.bands if is_optical(band)]
    scale_offsets, unit_notes = resolve_reflectance_scaling(scene, optical_bands)
    if not scale_offsets:
        raise InputError("--reflectance found no optical band; name the bands, or give --units.")
    notes += unit_notes
    return [
        pipeline.convert_values([scale_offsets.get(band, (band.scale, band.offset)) for band in pipeline.bands])
        for pipeline in pipelines
    ]


def _label_feature_bands(pipelines: list[Pipeline]) -> list[Pipeline]:
    """Replace the pipelines' bands with float32 bands named feature_1, feature_2 and so on."""
    numbers = count(1)

    def create_feature_band(band: Band) -> Band:
        return Band(band.source, band.index, band.grid, "float32", f"feature_{next(numbers)}", nodata=math.nan)

    return [replace(pipeline, bands=tuple(map(create_feature_band, pipeline.bands))) for pipeline in pipelines]
