"""The `Plan`: an immutable description of one output and of the steps that compute it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from ..errors import InputError
from ..grid import Grid, Window
from ..guide.resampling import Guide
from ..models.registry import BICUBIC_CARD, load_model
from ..scene import region
from ..scene.bands import Band, Scene
from ..scene.vectors import VectorFeatures
from .clip import Clip, PolygonArray
from .output_grid import OutputGrid
from .pipeline import Pipeline, ScaleOffset
from .steps import Resample, Step, TiledInference, find_tilings, frame_step


class Storage(NamedTuple):
    """How a band's values are stored in the output."""

    dtype: str
    nodata: float | None


FLOAT_STORAGE = Storage("float32", math.nan)


@dataclass(frozen=True)
class Plan:
    """Built by `builder.make_plan`, and executed by the engine one window at a time."""

    scene: Scene
    input_grid: Grid  # the grid that `scale` is relative to
    output_grid: OutputGrid  # of the whole scene
    window: Window  # the part of `output_grid` that is written
    bands: tuple[Band, ...]  # in the output's order
    pipelines: tuple[Pipeline, ...]  # each band is in exactly one
    valid_mask: Step | None  # NaN where the input's mask or alpha band hides a pixel
    has_mask_band: bool  # written from `valid_mask`, or from the pixels' NaNs if that is None
    dtype: str
    nodata: float | None
    reflectance: bool
    notes: tuple[str, ...]
    guide: Guide | None = None
    with_errors: bool = False
    band_storage: dict[Band, Storage] = field(default_factory=dict)  # overrides `dtype` and `nodata`, for arrays
    outline: PolygonArray | None = None  # the polygons that the output is clipped to, in the pixels of `grid`

    @property
    def scale(self) -> Fraction:
        return self.output_grid.scale

    @property
    def grid(self) -> Grid:
        """The grid of the output that is written."""
        return self.output_grid.grid.crop_grid(self.window)

    @cached_property
    def tilings(self) -> list[TiledInference]:
        """Every pass of a network in the plan."""
        return [tiling for pipeline in self.pipelines for tiling in find_tilings(pipeline.pixels)]

    @property
    def models(self) -> dict[str, str]:
        """The SHA-256 of each model that the plan runs, by name."""
        models = [tiling.spec.model for tiling in self.tilings]
        steps = (step for pipeline in self.pipelines for step, _ in pipeline.pixels.traverse_steps(Window(0, 1, 0, 1)))
        # Bounded cubic resampling only adjusts a network's result, so it does not count as the bicubic model.
        if any(isinstance(step, Resample) and step.method == "cubic" for step in steps):
            models.append(load_model(BICUBIC_CARD.name))
        return {model.card.name: model.sha256 for model in models}

    def get_storage(self, band: Band) -> Storage:
        return self.band_storage.get(band, Storage(self.dtype, self.nodata))

    def get_scale_offset(self, band: Band) -> ScaleOffset:
        """Return the scale and offset that the output declares for `band`."""
        if self.reflectance and band.kind == "continuous":
            return 1.0, 0.0
        return band.scale, band.offset

    def get_pipeline(self, band: Band) -> Pipeline:
        return next(pipeline for pipeline in self.pipelines if band in pipeline.bands)

    def describe_steps(self, band: Band) -> str:
        """Return a text such as "guided x2, then default x4"."""
        return ", then ".join(self.get_pipeline(band).operations) or "copied"

    def is_guided(self, band: Band) -> bool:
        """Return True if `band` passes through a model that takes finer bands of the same scene as input."""
        return any(tiling.spec.model.card.guides for tiling in find_tilings(self.get_pipeline(band).pixels))

    def with_float_storage(self) -> Plan:
        """Return a plan that renders unrounded float32 values, with NaN as nodata."""
        return replace(self, band_storage=dict.fromkeys(self.bands, FLOAT_STORAGE))

    def crop_to_window(self, window: Window) -> Plan:
        """Return a plan for `window` of `output_grid`. All crops of one plan have the same tiles."""
        corner = self.window.top - window.top, self.window.left - window.left
        pipelines = tuple(pipeline.translate_and_pad(corner, window.shape) for pipeline in self.pipelines)
        valid_mask = self.valid_mask and frame_step(self.valid_mask, corner, window.shape)
        return replace(self, window=window, pipelines=pipelines, valid_mask=valid_mask)

    def clip_to_features(self, features: VectorFeatures) -> Plan:
        """Return a plan that is nodata outside the polygons of `features`. Raises InputError if there are none."""
        polygons = region.merge_polygons(region.project_to_pixels(self.grid, features))
        if len(polygons) == 0:
            raise InputError("--clip needs polygons, but the region has only points or lines.")
        pipelines = tuple(_clip_pipeline(pipeline, polygons) for pipeline in self.pipelines)
        return replace(self, pipelines=pipelines, valid_mask=None, has_mask_band=self.nodata is None, outline=polygons)


def _clip_pipeline(pipeline: Pipeline, polygons: PolygonArray) -> Pipeline:
    errors = pipeline.errors and Clip(pipeline.errors, polygons)
    return replace(pipeline, pixels=Clip(pipeline.pixels, polygons), errors=errors)
