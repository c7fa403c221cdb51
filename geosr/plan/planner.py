"""Building the pipeline that takes each band from its file to the output grid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from ..errors import InputError, ModelError
from ..grid import Grid, Placement, Window
from ..guide.resampling import Guide, TargetGrid
from ..heuristics.units import resolve_reflectance_scaling
from ..models.base import BicubicModel, InferenceSpec, Model
from ..models.mapping import build_guided_group, find_model_band, group_bands, sort_by_wavelength
from ..models.registry import ModelSet
from ..options import Options
from ..scene import names
from ..scene.bands import Band, Scene, get_placement
from ..scene.clouds import find_cloud_mask
from .model_steps import ModelPass, append_model_pass
from .native import build_guide_step, build_native_step, compute_native_placement, repeat_onto_grid
from .output_grid import OutputGrid
from .pipeline import Pipeline, ScaleOffset
from .sharpening import MIN_SCALE_FRACTION, find_10m_guide, select_guided_scales
from .steps import FULL_EXTENT, ApplyMask, GuideInput, Overlay, Read, Step, Unshuffle, resample_nearest

UNITS_PER_REFLECTANCE = {"reflectance": 1.0, "reflectance x 10000": 1e4}


@dataclass
class Planner:
    scene: Scene
    options: Options
    models: ModelSet
    input_grid: Grid  # the grid that the scale refers to
    output_grid: OutputGrid
    guide: Guide | None
    with_errors: bool = False
    notes: list[str] = field(default_factory=list)

    def build_any_band_pipelines(self, requested_bands: Sequence[Band]) -> Iterator[Pipeline]:
        """Yield the pipelines for a model that takes any bands.

        The scene determines which bands are grouped, so a band's pixels do not depend on `requested_bands`.
        """
        for family in self._group_band_families(requested_bands):
            if self._is_coarse(family[0]):
                pipeline = self._build_guided_pipeline(family) or self._build_coarse_pipeline(family)
                yield self._upscale_to_output(pipeline, requested_bands)
                continue
            # One pipeline for each group, so that memory does not grow with the number of bands.
            for group in group_bands(len(family), self.models.main.card.slots):
                if output_bands := [family[index] for index in group.output_slots if family[index] in requested_bands]:
                    input_bands = family[min(group.input_bands) : max(group.input_bands) + 1]
                    needs_network = not (self._only_copies or isinstance(self.models.main, BicubicModel))
                    pipeline = self._build_stored_pipeline(input_bands if needs_network else output_bands)
                    yield self._upscale_to_output(pipeline, output_bands)

    def build_fixed_band_pipeline(self, input_bands: Sequence[Band], requested_bands: Sequence[Band]) -> Pipeline:
        """Return the pipeline for a model that takes specific bands, at their native resolution and in its units."""
        card, placement = self.models.main.card, compute_native_placement(input_bands[0], self.input_grid)
        if len(set(map(self._get_grid_key, input_bands))) > 1:
            raise InputError(f"{card.name} needs {', '.join(band.label for band in input_bands)} on one grid.")
        conversions = self._resolve_unit_conversions(input_bands)
        pipeline = Pipeline(tuple(input_bands), build_native_step(input_bands))
        pipeline = pipeline.convert_values(list(conversions.values()))
        spec = self._create_main_spec(self.models.main, self.output_grid.scale * placement.step, " on these bands")
        pipeline = self._append_pass(pipeline, ModelPass(spec, conversions=conversions), requested_bands)
        if self.options.features:
            shape = Window.from_shape(pipeline.pixels.shape).scale_up(placement.step).shape
            pipeline = pipeline.map_steps(lambda step: resample_nearest(step, shape))
            return pipeline.translate_and_pad(placement[1:], self.input_grid.shape)
        inverse_conversions = [
            (1 / scale, -offset / scale) for scale, offset in map(conversions.__getitem__, pipeline.bands)
        ]
        pipeline = pipeline.convert_values(inverse_conversions)
        zoom = Fraction(spec.scale, placement.step)
        frame_offset = round(placement.row * zoom), round(placement.column * zoom)
        pipeline = pipeline.translate_and_pad(frame_offset, self.input_grid.scale_grid(zoom).shape)
        pipeline = pipeline.resample_to(self.output_grid.grid.shape, self.output_grid.extent)
        for mask in self._build_file_masks(pipeline.bands) + self._cloud_masks:
            pipeline = pipeline.apply_mask(self._repeat_onto_output(mask))
        return self._restore_saturation(pipeline)

    def build_class_pipeline(self, band: Band) -> Pipeline:
        pipeline = self._build_stored_pipeline([band]).map_steps(self._repeat_onto_output)
        return replace(pipeline, operations=("nearest neighbour",))

    def build_valid_mask(self, band: Band) -> Step:
        """Return the mask or alpha band that applies to `band`, on the output grid."""
        return self._repeat_onto_output(repeat_onto_grid(Read((band,), "unmasked"), self.input_grid))

    @property
    def _only_copies(self) -> bool:
        return self.output_grid.scale == 1 and not self.options.features

    @cached_property
    def _cloud_masks(self) -> list[Step]:
        """Nodata under clouds and their shadows, on the input grid. Empty without --mask-clouds."""
        masks = [find_cloud_mask(self.scene)] if self.options.mask_clouds else []
        return [repeat_onto_grid(Read((mask.band,), mask), self.input_grid) for mask in masks]

    def _append_pass(self, pipeline: Pipeline, model_pass: ModelPass, requested_bands: Sequence[Band]) -> Pipeline:
        return append_model_pass(pipeline, model_pass, requested_bands, self.scene, self.options, self.notes)

    def _repeat_onto_output(self, step: Step) -> Step:
        return resample_nearest(step, self.output_grid.grid.shape, self.output_grid.extent)

    def _build_stored_pipeline(self, bands: Sequence[Band]) -> Pipeline:
        measured = repeat_onto_grid(Read(tuple(bands), "measured"), self.input_grid)
        stored = repeat_onto_grid(Read(tuple(bands), "stored"), self.input_grid)
        return Pipeline(tuple(bands), measured, exact=stored)

    def _get_grid_key(self, band: Band) -> tuple[object, ...]:
        return band.grid.find_placement_on(self.input_grid), band.grid.shape, band.native_placement

    def _group_band_families(self, requested_bands: Sequence[Band]) -> list[list[Band]]:
        """Group the continuous bands by grid, and return the groups that contain a requested band.

        Thermal, atmospheric and auxiliary bands are kept apart, because they correlate poorly with reflectance.
        """
        families = defaultdict(list)
        for band in self.scene.bands:
            if band.kind != "continuous":
                continue
            if band in requested_bands:
                get_placement(band, self.input_grid)  # raises InputError if the band is not aligned with the grid
            is_non_reflective = band.role in (*names.THERMAL_ROLES, "aot", "wvp")
            families[self._get_grid_key(band), is_non_reflective, band.is_auxiliary].append(band)
        return [sort_by_wavelength(family) for family in families.values() if set(family) & set(requested_bands)]

    def _is_coarse(self, band: Band) -> bool:
        """Return True if `band` must first be upscaled to the input grid. Bicubic takes a resampled stack as it is."""
        if isinstance(self.models.main, BicubicModel):
            return get_placement(band, self.input_grid).step > 1
        return compute_native_placement(band, self.input_grid).step > 1

    def _resolve_unit_conversions(self, bands: Sequence[Band]) -> dict[Band, ScaleOffset]:
        """Return the scale and offset that convert each band to the units of the main model."""
        if not (factor := UNITS_PER_REFLECTANCE.get(self.models.main.card.units)):
            return dict.fromkeys(bands, (1.0, 0.0))
        to_reflectance, notes = resolve_reflectance_scaling(self.scene, bands)
        self.notes += notes
        return {band: (to_reflectance[band][0] * factor, to_reflectance[band][1] * factor) for band in bands}

    def _build_guided_pipeline(self, bands: list[Band]) -> Pipeline | None:
        """Return Sentinel-2's 20 m `bands` on the input grid, or None if the guided model does not apply."""
        if self.scene.sensor != names.SENTINEL2 or not (model := self.models.guided):
            return None
        placement = compute_native_placement(bands[0], self.input_grid)
        guides = [
            band
            for name in model.card.guides
            if (band := find_model_band(self.scene, name))
            and band.grid.shape == self.input_grid.shape
            and band.grid.find_placement_on(self.input_grid) == Placement()
        ]
        supported_bands = {find_model_band(self.scene, name) for name in model.card.bands}
        has_all_guides = len(guides) == len(model.card.guides)
        if (placement.step,) != model.card.scales or not has_all_guides or not set(bands) <= supported_bands:
            return None
        pipeline = Pipeline(tuple(bands), build_native_step(bands))
        model_pass = ModelPass(
            model.create_inference_spec(placement.step, self.with_errors),
            groups=[build_guided_group(self.scene, model.card, bands)],
            fixed_guides=Unshuffle(build_guide_step(guides, placement, pipeline.pixels.shape), placement.step),
        )
        return self._align_to_input_grid(self._append_pass(pipeline, model_pass, bands), placement)

    def _build_coarse_pipeline(self, bands: list[Band]) -> Pipeline:
        """Return low-resolution `bands` on the input grid, by sharpening or by passes of the main model."""
        placement = compute_native_placement(bands[0], self.input_grid)
        model, remaining_scale = self.models.select_main_model(len(bands)), placement.step
        pipeline = Pipeline(tuple(bands), build_native_step(bands))
        shape = Window.from_shape(pipeline.pixels.shape).scale_up(remaining_scale).shape
        if isinstance(model, BicubicModel):
            pipeline = pipeline.resample_to(shape, FULL_EXTENT, "cubic", model.card.name)
            return self._align_to_input_grid(pipeline, placement)
        can_sharpen = bands[0].role in names.SENTINEL2_60M and self.models.sharpening
        if can_sharpen and (guide := find_10m_guide(self.scene, self.input_grid)):
            pipeline = self._append_sharpening(pipeline, guide, Fraction(remaining_scale), TargetGrid(*placement))
            remaining_scale = 1
        while scale := max((scale for scale in model.card.scales if remaining_scale % scale == 0), default=0):
            spec = model.create_inference_spec(scale, self.with_errors)
            pipeline = self._append_pass(pipeline, ModelPass(spec), bands)
            remaining_scale //= scale
        return self._align_to_input_grid(pipeline.resample_to(shape, FULL_EXTENT), placement)

    def _append_sharpening(self, pipeline: Pipeline, guide: Guide, total_scale: Fraction, grid: TargetGrid) -> Pipeline:
        """Append as many passes of the sharpening model as `guide` supports. `grid` is that of `pipeline`."""
        model, unguided_model = self.models.sharpening, self.models.unguided
        assert model is not None
        assert unguided_model is not None
        for scale in select_guided_scales(total_scale, guide.resolution_ratio * grid.pixel_size, model.card.scales):
            grid = grid._replace(pixel_size=grid.pixel_size / scale)
            spec = replace(model.create_inference_spec(scale, self.with_errors), guide_band_count=guide.channel_count)
            unguided_spec = unguided_model.create_inference_spec(scale, self.with_errors)
            model_pass = ModelPass(spec, guide_input=GuideInput(guide, grid, unguided_spec))
            pipeline = self._append_pass(pipeline, model_pass, pipeline.bands)
        return pipeline

    def _align_to_input_grid(self, pipeline: Pipeline, placement: Placement) -> Pipeline:
        pipeline = pipeline.translate_and_pad(placement[1:], self.input_grid.shape)
        for mask in self._build_file_masks(pipeline.bands):
            pipeline = pipeline.apply_mask(mask)
        return pipeline

    def _build_file_masks(self, bands: tuple[Band, ...]) -> list[Step]:
        """Return the mask of a file that stores `bands` replicated, which is finer than their native resolution."""
        return [repeat_onto_grid(Read(bands), self.input_grid)] if bands[0].native_placement.step > 1 else []

    def _upscale_to_output(self, pipeline: Pipeline, requested_bands: Sequence[Band]) -> Pipeline:
        """Go from the input grid to the output grid, by the nearest scale of the model and then by interpolation."""
        shape, extent = self.output_grid.grid.shape, self.output_grid.extent
        for mask in self._cloud_masks:
            pipeline = pipeline.apply_mask(mask)
        if self._only_copies:
            return self._restore_saturation(pipeline.pick_bands(requested_bands).resample_to(shape, extent))
        if isinstance(model := self.models.main, BicubicModel):
            pipeline = pipeline.pick_bands(requested_bands).resample_to(shape, extent, "cubic", model.card.name)
            return self._restore_saturation(pipeline)
        remaining_scale = self.output_grid.scale
        if self.guide:
            pipeline = self._append_sharpening(pipeline, self.guide, remaining_scale, TargetGrid(1))
            remaining_scale *= Fraction(self.input_grid.shape[0], pipeline.pixels.shape[0])
        if self.guide and remaining_scale <= 1 / MIN_SCALE_FRACTION:
            pipeline = pipeline.pick_bands(requested_bands)
        else:
            model = model if self.options.features else self.models.select_main_model(len(pipeline.bands))
            spec = self._create_main_spec(model, remaining_scale)
            pipeline = self._append_pass(pipeline, ModelPass(spec), requested_bands)
        return pipeline if self.options.features else self._restore_saturation(pipeline.resample_to(shape, extent))

    def _restore_saturation(self, pipeline: Pipeline) -> Pipeline:
        """Overlay the saturation flags, which the model saw as nodata. Spectral indices have none."""
        if self.options.index or all(band.saturated is None for band in pipeline.bands):
            return pipeline
        flags = repeat_onto_grid(Read(pipeline.bands, "saturated"), self.input_grid)
        for mask in self._cloud_masks:
            flags = ApplyMask(flags, mask)
        return replace(pipeline, pixels=Overlay(pipeline.pixels, self._repeat_onto_output(flags)))

    def _create_main_spec(self, model: Model, scale: Fraction, qualifier: str = "") -> InferenceSpec:
        """Return the spec nearest to `scale`. Raises ModelError if `scale` is 1 to 4 and `model` lacks it."""
        if self.options.features:
            return InferenceSpec(model, 1, "features")
        if scale in (1, 2, 3, 4) and scale not in model.card.scales:
            supported_scales = " or ".join(map(str, model.card.scales))
            raise ModelError(
                f"{model.card.name} enlarges by {supported_scales}, "
                f"but --scale {self.output_grid.scale}{qualifier} needs {scale}."
            )
        return model.create_inference_spec(model.card.find_nearest_scale(scale), self.with_errors)
