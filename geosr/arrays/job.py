"""The tasks of the dask graph: one plans each date from its own pixels, and the others render that date's chunks."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..engine.render import render_window
from ..engine.runtime import create_numpy_runtime, start_runtime
from ..engine.step_executor import StepExecutor
from ..errors import GeosrError, InputError
from ..grid import Placement, Window
from ..guide.fitting import create_guide
from ..heuristics.nodata import can_represent
from ..heuristics.units import is_optical
from ..models.registry import ModelSet
from ..options import Hardware, Options
from ..plan.builder import make_plan
from ..plan.plan import FLOAT_STORAGE, Plan, Storage
from ..plan.sharpening import compute_guide_scale
from ..plan.steps import Read, frame_step, resample_nearest
from ..readers.opening import complete_scene
from ..scene import names
from ..scene.bands import Band, PixelSource, Scene, get_finest_grid
from ..scene.region import WrappedSource
from .cube import Cube
from .dask_source import BlockId, DaskSource, DateIndex
from .dates import create_date_scene, open_date
from .numpy_source import NumpySource

log = logging.getLogger(__name__)


class DatePlan(NamedTuple):
    """The result of planning one date, which is sent to each task that renders it."""

    plan: Plan
    source: DaskSource  # without its arrays and cached blocks, so that it is small when serialized
    # Raised only by chunks that have data, because the units of an empty date cannot be inferred and are not needed.
    deferred_error: str = ""


@dataclass(frozen=True)
class ArrayJob:
    """One call of `upscale`.

    dask treats this object as opaque, so the blocks that planning samples do not become dependencies of every chunk.
    """

    cube: Cube
    options: Options  # `sharpen_with` is None or an open scene
    models: ModelSet
    hardware: Hardware
    with_errors: bool

    def make_template_plan(self) -> Plan:
        """Return a plan that is made without the cube's pixels.

        It has the grid, bands and data types of every date, and predicts which windows each date reads.
        """
        zero_planes = {
            index: np.broadcast_to(array.dtype.type(0), array.shape[-2:])
            for index, array in enumerate(self.cube.get_dask_arrays(), 1)
        }
        scene = create_date_scene(self.cube, self.cube.first_date_index, NumpySource(zero_planes))
        scene = _assume_reflectance(complete_scene(scene, **self.options.reader_arguments))
        options = _replace_guide_with_scale(self.options, scene)
        try:
            plan = make_plan(_assume_resampled_bands(scene), options, self.models, self.with_errors)
        except GeosrError:
            plan = make_plan(scene, options, self.models, self.with_errors)
        return replace(plan, band_storage={band: _select_result_storage(plan, band) for band in plan.bands})

    def plan_date(self, result_storages: Sequence[Storage], date_index: DateIndex) -> DatePlan:
        """Plan a date from samples of its pixels. `result_storages` has the template's storage of each output band."""
        source = DaskSource(self.cube.get_dask_arrays(), date_index)
        scene = open_date(self.cube, source, self.options.reader_arguments)
        deferred_error = ""
        try:
            plan = make_plan(scene, self.options, self.models, self.with_errors)
        except InputError as error:
            deferred_error = f"In {scene.location}: {error}"
            plan = make_plan(_assume_reflectance(scene), self.options, self.models, self.with_errors)
        for note in plan.notes:
            log.info("%s: %s", scene.location, note)
        source.arrays, source.cached_blocks = [], {}
        band_storage = {
            band: _select_render_storage(plan, band, result_storage)
            for band, result_storage in zip(plan.bands, result_storages, strict=True)
        }
        return DatePlan(replace(plan, band_storage=band_storage), source, deferred_error)

    def render_chunk(
        self,
        date_plan: DatePlan,
        result_storages: dict[int, Storage],
        window: Window,
        input_blocks: dict[BlockId, np.ndarray],
    ) -> list[np.ndarray]:
        """Return `window` of the output bands whose positions are the keys of `result_storages`.

        If `with_errors` is True, their expected errors follow in the same order.
        """
        bands = [date_plan.plan.bands[position] for position in result_storages]
        pipelines = tuple(dict.fromkeys(map(date_plan.plan.get_pipeline, bands)))
        plan = replace(date_plan.plan, pipelines=pipelines, valid_mask=None, has_mask_band=False)
        source: PixelSource = replace(date_plan.source, arrays=self.cube.get_dask_arrays(), cached_blocks=input_blocks)
        if isinstance(planned_source := plan.scene.bands[0].source, WrappedSource):
            source = replace(planned_source, source=source)
        rendered = render_window(plan, window, start_runtime(self.hardware, plan), source)

        planes, error_planes = [], []
        for band, result_storage in zip(bands, result_storages.values(), strict=True):
            plane = rendered.bands[band].astype(result_storage.dtype, copy=False)
            errors = rendered.errors[band] if band in rendered.errors else np.zeros(window.shape, "float32")
            if _has_input_units(plan, band) and plane.dtype.kind == "f":
                if band.index in date_plan.source.decoded_scalings:  # decode the integers again, as xarray did
                    scale, offset = date_plan.source.decoded_scalings[band.index]
                    plane, errors = plane * scale + offset, errors * abs(scale)
                    if result_storage.nodata is not None or "_FillValue" in self.cube.get_band_array(band).encoding:
                        plane[rendered.bands[band] == plan.get_storage(band).nodata] = math.nan
                # NaN in the input, as from `where`, stays NaN even if the band also has a nodata value.
                plane[_compute_input_nan_mask(plan, band, window, source)] = math.nan
            planes.append(plane)
            error_planes.append(errors)
        if date_plan.deferred_error and any(_has_data(plan, band, rendered.bands[band]) for band in bands):
            raise InputError(date_plan.deferred_error)
        return planes + error_planes if self.with_errors else planes


def _assume_reflectance(scene: Scene) -> Scene:
    """Return `scene` with its optical bands declared as reflectance, so that planning does not check their units."""
    replacements = {
        band: replace(band, reflectance=True, units_conflict="") for band in scene.bands if is_optical(band)
    }
    return replace(scene.replace_bands(replacements), has_user_units=True)


def _assume_resampled_bands(scene: Scene) -> Scene:
    """Return `scene` with Sentinel-2's 20 m bands declared as upsampled to 10 m, as they are in almost every cube."""
    if scene.sensor != names.SENTINEL2:
        return scene
    coarse_bands = [band for band in scene.bands if band.role in names.SENTINEL2_20M]
    return scene.replace_bands({band: replace(band, native_placement=Placement(2)) for band in coarse_bands})


def _replace_guide_with_scale(options: Options, scene: Scene) -> Options:
    """Return options that give the same output grid without `sharpen_with`, whose registration needs pixels."""
    if not isinstance(options.sharpen_with, Scene):
        return options
    guide = create_guide(options.sharpen_with, scene, get_finest_grid(scene.bands))
    scale = None if options.resolution else options.scale or compute_guide_scale(guide)
    return replace(options, sharpen_with=None, scale=scale)


def _has_input_units(plan: Plan, band: Band) -> bool:
    """Return whether the output `band` is an input band that is not converted to reflectance."""
    return band in plan.scene.bands and not (plan.reflectance and band.kind == "continuous")


def _has_data(plan: Plan, band: Band, plane: np.ndarray) -> bool:
    """Return whether `band` is continuous and `plane` has a value other than nodata, NaN and zero."""
    return band.kind == "continuous" and bool(np.nan_to_num(plane[plane != plan.get_storage(band).nodata]).any())


def _select_result_storage(plan: Plan, band: Band) -> Storage:
    """Return the data type and nodata value that the result declares. Unlike in a GeoTIFF, they can differ by band."""
    if not _has_input_units(plan, band):
        return FLOAT_STORAGE if band in plan.scene.bands else plan.get_storage(band)
    if band.nodata is not None or band.kind != "continuous" or plan.nodata is None:
        return Storage(band.dtype, band.nodata)
    is_float = np.dtype(band.dtype).kind == "f"
    return Storage(band.dtype, math.nan if is_float else float(np.iinfo(band.dtype).min))


def _select_render_storage(plan: Plan, band: Band, result_storage: Storage) -> Storage:
    """Return the storage in which a date is rendered. A fill value that was inferred for the date is preserved."""
    if not _has_input_units(plan, band):
        return result_storage
    collar_value = (band.collar.value or None) if band.collar else None
    plan_nodata = plan.nodata if band.kind == "continuous" else None
    for nodata in (result_storage.nodata, band.nodata, collar_value, plan_nodata):
        if nodata is not None and can_represent(band.dtype, nodata):
            return Storage(band.dtype, nodata)
    return Storage(band.dtype, None)


def _compute_input_nan_mask(plan: Plan, band: Band, window: Window, source: PixelSource) -> np.ndarray:
    """Return True for each pixel of the output `window` whose nearest input pixel is NaN."""
    full_output = resample_nearest(Read((band,), "stored"), plan.output_grid.grid.shape, plan.output_grid.extent)
    step = frame_step(full_output, (-plan.window.top, -plan.window.left), plan.window.shape)
    return np.isnan(StepExecutor([step], [window], create_numpy_runtime(), source).compute_step(step, window)[0])
