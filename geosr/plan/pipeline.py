"""A group of bands that are computed together, with the steps that compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..grid import Shape
from ..scene.bands import Band
from .steps import (
    ApplyMask,
    Convert,
    Extent,
    Resample,
    ResamplingMethod,
    Step,
    frame_step,
    resample_nearest,
    select_channels,
    stack_steps,
)

ScaleOffset = tuple[float, float]


@dataclass(frozen=True)
class Pipeline:
    """Each step has one channel per band. Methods return a new pipeline with a step appended."""

    bands: tuple[Band, ...]
    pixels: Step
    operations: tuple[str, ...] = ()  # descriptions such as "default x4", for `geosr info` and the provenance tags
    errors: Step | None = None  # expected errors, if requested; None if the pixels are measured and not estimated
    exact: Step | None = None  # stored values of bands that are only copied; `pixels` then supplies the nodata mask

    def map_steps(self, wrap_step: Callable[[Step], Step]) -> Pipeline:
        """Apply `wrap_step` to `pixels`, `errors` and `exact`. It may move values, but must not change them."""
        return replace(
            self,
            pixels=wrap_step(self.pixels),
            errors=self.errors and wrap_step(self.errors),
            exact=self.exact and wrap_step(self.exact),
        )

    def translate_and_pad(self, corner: Shape, shape: Shape) -> Pipeline:
        """Pad or crop to `shape`, with the current top left pixel at `corner`."""
        return self.map_steps(lambda step: frame_step(step, corner, shape))

    def pick_bands(self, requested_bands: Sequence[Band]) -> Pipeline:
        """Keep the bands that are in `requested_bands`, in this pipeline's order."""
        indexes = [index for index, band in enumerate(self.bands) if band in requested_bands]
        selected = self.map_steps(lambda step: select_channels(step, indexes))
        return replace(selected, bands=tuple(self.bands[index] for index in indexes))

    def apply_mask(self, mask: Step) -> Pipeline:
        """Set pixels to NaN where `mask` is NaN."""
        return replace(self, pixels=ApplyMask(self.pixels, mask))

    def convert_values(self, scale_offsets: Sequence[ScaleOffset]) -> Pipeline:
        """Multiply each band by its scale and add its offset."""
        error_scale_offsets = tuple((abs(scale), 0.0) for scale, _ in scale_offsets)
        errors = self.errors and Convert(self.errors, error_scale_offsets)
        return replace(self, pixels=Convert(self.pixels, tuple(scale_offsets)), errors=errors, exact=None)

    def resample_to(
        self, shape: Shape, extent: Extent, method: ResamplingMethod = "bounded_cubic", name: str = "interpolation"
    ) -> Pipeline:
        """Resample `extent` of the pixels to `shape`, and record the operation as `name`."""
        if shape == self.pixels.shape and extent == Extent():
            return self
        scale = shape[0] / self.pixels.shape[0] / (extent.bottom - extent.top)
        operations = (*self.operations, f"{name} x{scale:.3g}")
        errors = self.errors and resample_nearest(self.errors, shape, extent)
        return Pipeline(self.bands, Resample(self.pixels, method, shape, extent), operations, errors)


def concatenate_pipelines(pipelines: Sequence[Pipeline]) -> Pipeline:
    """Return one pipeline with the bands and pixels of `pipelines`, without their `errors` and `exact` steps."""
    longest_first = sorted(pipelines, key=lambda pipeline: -len(pipeline.operations))
    operations = dict.fromkeys(operation for pipeline in longest_first for operation in pipeline.operations)
    bands = tuple(band for pipeline in pipelines for band in pipeline.bands)
    return Pipeline(bands, stack_steps([pipeline.pixels for pipeline in pipelines]), tuple(operations))
