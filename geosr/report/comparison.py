"""Matching an output to its input, and reading the same window from both."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from ..engine.render import read_step, render_window, stack_bands
from ..engine.runtime import create_numpy_runtime
from ..errors import InputError, ModelError
from ..grid import Shape, Window, compute_block_means
from ..models import published
from ..models.registry import ModelSet
from ..options import MAX_SCALE, Options
from ..output.format_registry import read_output_tags
from ..output.provenance import Provenance
from ..plan.builder import make_plan
from ..plan.native import compute_native_placement, repeat_onto_grid
from ..plan.plan import Plan
from ..plan.steps import Convert, Read, Step, resample_nearest
from ..readers.opening import open_scene
from ..scene.bands import IDENTITY_PLACEMENT, Band, Scene
from ..scene.pixels import read_bands

LOCAL_MEAN_SIZE = 8  # input pixels a side over which an output preserves its input's mean
MAX_MEAN_DIFFERENCE = 0.05  # median difference of those means, relative to the band's standard deviation
RESTORED_OPTIONS = (
    *("band_names", "units", "sensor", "nodata", "categorical", "continuous"),
    *("model", "guide", "sharpen_with", "reflectance", "tile", "overlap", "altitude"),
)
DERIVED_CONTENT_BY_OPTION = {"features": "features", "index": "indices", "rgb": "an RGB image"}
Views = dict[str, np.ndarray]  # "Input", "Bicubic" and "Result", on the output's grid


@dataclass(frozen=True)
class Comparison:
    """An output together with its input. Windows are in the output's pixels."""

    output_path: Path
    provenance: Provenance
    options: Options  # restored from the output's provenance
    bicubic_plan: Plan  # of the whole scene, at the output's resolution
    offset: Shape  # of the output within the grid of `bicubic_plan`
    output_bands: dict[Band, Band]  # by continuous band of the input
    is_guide_explicit: bool  # True if the user gave `--sharpen-with`; a URL that is only in a tag is never fetched

    @property
    def scene(self) -> Scene:
        return self.bicubic_plan.scene

    @property
    def bands(self) -> list[Band]:
        """The continuous bands of the input."""
        return list(self.output_bands)

    @property
    def shape(self) -> Shape:
        """The shape of the output."""
        return self.output_bands[self.bands[0]].grid.shape

    def scale_length(self, input_length: int, band: Band | None = None) -> int:
        """Convert a length in input pixels, or in the native pixels of `band`, to output pixels."""
        native_factor = compute_native_placement(band, self.bicubic_plan.input_grid).step if band else 1
        return round(input_length * self.bicubic_plan.scale * native_factor)

    def read_input(self, window: Window) -> np.ndarray:
        """Return the input, upsampled by nearest neighbour and in the output's units."""
        scene_window = window.translate_window(*self.offset)
        return np.concatenate([read_step(self._build_input_step(band), scene_window) for band in self.bands])

    def read_result(self, window: Window) -> np.ndarray:
        return read_bands(list(self.output_bands.values()), window)

    def read_views(self, window: Window) -> Views:
        rendered = render_window(self.bicubic_plan, window.translate_window(*self.offset), create_numpy_runtime())
        bicubic = stack_bands(rendered.bands, self.bands)
        return {"Input": self.read_input(window), "Bicubic": bicubic, "Result": self.read_result(window)}

    def _build_input_step(self, band: Band) -> Step:
        plan, pipeline = self.bicubic_plan, self.bicubic_plan.get_pipeline(band)
        input_step = repeat_onto_grid(Read((band,)), plan.input_grid)
        step = resample_nearest(input_step, plan.grid.shape, plan.output_grid.extent)
        if plan.reflectance and isinstance(pipeline.pixels, Convert):
            return Convert(step, (pipeline.pixels.scale_offsets[pipeline.bands.index(band)],))
        return step


def open_comparison(source: str, output_path: Path, guide_location: str | None = None) -> Comparison:
    """Open an output and its input. `guide_location` replaces the recorded location of the output's guide.

    Raises InputError if the output does not hold upscaled bands, or if its grid or bands do not match `source`.
    """
    provenance = _read_provenance(output_path)
    band_numbers, recorded_source = _get_band_numbers(output_path, provenance), provenance.source
    if guide_location and "sharpen_with" not in provenance.options:
        raise InputError(f"{output_path} was made without --sharpen-with.")
    restored_options = {name: value for name, value in provenance.options.items() if name in RESTORED_OPTIONS}
    options = Options(bands=band_numbers, **restored_options)
    if guide_location:
        options = replace(options, sharpen_with=guide_location)

    scene, output_scene = open_scene(source, **options.reader_arguments), open_scene(output_path)
    if max(band_numbers) > len(scene.bands):
        raise _create_mismatch_error(output_path, "does not have the bands", scene, recorded_source)
    full_height, full_width, top, left = provenance.window
    resolution = None if provenance.has_approximate_resolution else provenance.options.get("resolution")
    plan = _make_bicubic_plan(scene, options, full_height, resolution)
    output_grid = output_scene.bands[0].grid
    expected_grid = plan.grid.crop_grid(Window.from_shape(output_grid.shape).translate_window(top, left))
    is_aligned = output_grid.find_placement_on(expected_grid) == IDENTITY_PLACEMENT
    if plan.grid.shape != (full_height, full_width) or not is_aligned:
        raise _create_mismatch_error(output_path, "does not cover the extent", scene, recorded_source)

    band_pairs = list(zip(plan.bands, output_scene.bands, strict=False))
    roles_differ = any(band.role and output.role and band.role != output.role for band, output in band_pairs)
    if len(band_pairs) < len(plan.bands) or roles_differ:
        raise _create_mismatch_error(output_path, "does not have the bands", scene, recorded_source)
    output_bands = {band: output for band, output in band_pairs if band.kind == "continuous"}
    if not output_bands:
        raise InputError(f"{output_path} holds only classes, which were copied and not estimated.")
    return Comparison(output_path, provenance, options, plan, (top, left), output_bands, bool(guide_location))


def _read_provenance(output_path: Path) -> Provenance:
    provenance = Provenance.from_tags(read_output_tags(output_path)) if output_path.is_file() else None
    if provenance is None:
        raise InputError(f"{output_path} is not a complete GeoTIFF that `geosr upscale` wrote.")
    return provenance


def _get_band_numbers(output_path: Path, provenance: Provenance) -> list[int]:
    """Return the input's band numbers that the output holds. Raises InputError if it holds derived bands."""
    derived_contents = [name for option, name in DERIVED_CONTENT_BY_OPTION.items() if option in provenance.options]
    if provenance.is_uncertainty:
        derived_contents.append("errors")
    if derived_contents or provenance.band_numbers is None:
        content = next(iter(derived_contents), "derived bands")
        raise InputError(f"{output_path} holds {content}, but compare needs the input's bands, upscaled.")
    return list(provenance.band_numbers)


def _make_bicubic_plan(scene: Scene, options: Options, full_height: int, resolution: float | None) -> Plan:
    """Return a bicubic plan at `resolution`, or else at the scale that gives `full_height` rows."""
    options = replace(options, model="bicubic", guide="none", sharpen_with=None)
    if resolution is None:
        input_height = make_plan(scene, options).input_grid.shape[0]
        scale = min(max(Fraction(full_height, input_height), Fraction(1)), Fraction(MAX_SCALE))
        options = replace(options, scale=scale)
    else:
        options = replace(options, resolution=resolution)
    return make_plan(scene, options).with_float_storage()


def check_local_means(comparison: Comparison, crops: list[Views]) -> None:
    """Raise InputError if the output was made from other pixels on the same grid, such as another date.

    The test uses the median difference of local means, which a local artifact does not affect.
    """
    scene, recorded_source = comparison.scene, comparison.provenance.source
    may_change_radiometry = _may_change_radiometry(comparison.options)
    if may_change_radiometry and scene.location == recorded_source:
        return
    max_relative_difference = MAX_MEAN_DIFFERENCE * (3 if may_change_radiometry else 1)
    for index, (band, output_band) in enumerate(comparison.output_bands.items()):
        bicubic, result = (np.stack([crop[view][index] for crop in crops]) for view in ("Bicubic", "Result"))
        if np.isnan(result).all():
            continue
        if may_change_radiometry:
            result = (result - np.nanmean(result)) * np.nanstd(bicubic) / np.nanstd(result) + np.nanmean(bicubic)
        mean_differences = compute_block_means(result - bicubic, comparison.scale_length(LOCAL_MEAN_SIZE, band))
        rounding_error = 1e-4 * np.nanmean(np.abs(bicubic)) if np.dtype(output_band.dtype).kind == "f" else 0.5
        tolerance = max_relative_difference * np.nanstd(bicubic) + rounding_error
        if not np.nanmedian(np.abs(mean_differences)) <= tolerance:  # also true for NaN
            problem = f"does not have the {band.label} values"
            raise _create_mismatch_error(comparison.output_path, problem, scene, recorded_source)


def load_local_models(options: Options) -> ModelSet:
    """Return the models in `options`. Raises ModelError in place of downloading one."""
    if options.model in published.RELEASE_PATHS and not published.get_release_path(str(options.model)).exists():
        raise ModelError(f"{options.model} has not been downloaded.")
    return ModelSet.from_options(options)


def _may_change_radiometry(options: Options) -> bool:
    """A model with fixed normalization, such as the paper's, reproduces the radiometry of its training targets."""
    try:
        return load_local_models(options).main.card.statistics is not None
    except ModelError:
        return True


def _create_mismatch_error(output_path: Path, problem: str, scene: Scene, recorded_source: str) -> InputError:
    is_same_location = recorded_source == scene.location
    cause = "the input has changed since" if is_same_location else f"it was made from {recorded_source}"
    return InputError(f"{output_path} {problem} of {scene.location}; {cause}.")
