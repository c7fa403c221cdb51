"""The step graph from a file to the output grid, as data. `engine.step_executor` evaluates it.

Each step stands for float bands on a grid, with NaN for nodata.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..grid import Shape, Window
from ..guide.resampling import Guide, TargetGrid
from ..models.base import InferenceSpec
from ..scene.bands import Band
from ..scene.clouds import CloudMask
from .tiling import TILE_SIZE_MULTIPLE, TileAxis

StepInputs = list[tuple["Step", Window]]
# "cubic" widens its kernel when it downsamples. "bounded_cubic" also clamps each value between its two neighbors.
ResamplingMethod = Literal["nearest", "cubic", "bounded_cubic"]


class Step:
    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def band_count(self) -> int:
        raise NotImplementedError

    def get_inputs(self, window: Window) -> StepInputs:
        """Return the steps from which `window` is computed, each with the window that it must provide."""
        return []

    def traverse_steps(self, window: Window) -> Iterator[tuple[Step, Window]]:
        """Yield this step and everything that `window` depends on, depth first."""
        yield self, window
        for step, input_window in self.get_inputs(window):
            yield from step.traverse_steps(input_window)


@dataclass(frozen=True, eq=False)
class Read(Step):
    """Bands of one grid. `mode` selects what is valid:

    - "measured": the values that are neither nodata nor saturation flags
    - "stored": every value, in its own data type
    - "saturated": the saturation flags
    - "unmasked": 1 where the mask or alpha band is opaque
    - a CloudMask: 1 where its flags are clear
    """

    bands: tuple[Band, ...]
    mode: Literal["measured", "stored", "saturated", "unmasked"] | CloudMask = "measured"

    @property
    def shape(self) -> Shape:
        return self.bands[0].grid.shape

    @property
    def band_count(self) -> int:
        return len(self.bands)


@dataclass(frozen=True, eq=False)
class Stack(Step):
    sources: tuple[Step, ...]

    @property
    def shape(self) -> Shape:
        return self.sources[0].shape

    @property
    def band_count(self) -> int:
        return sum(source.band_count for source in self.sources)

    def get_inputs(self, window: Window) -> StepInputs:
        return [(source, window) for source in self.sources]


@dataclass(frozen=True, eq=False)
class UnaryStep(Step):
    """A step with one source, whose shape and band count it keeps unless it overrides them."""

    source: Step

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def band_count(self) -> int:
        return self.source.band_count

    def get_source_window(self, window: Window) -> Window:
        return window

    def get_inputs(self, window: Window) -> StepInputs:
        return [(self.source, self.get_source_window(window))]


@dataclass(frozen=True, eq=False)
class SelectChannels(UnaryStep):
    indices: tuple[int, ...]

    @property
    def band_count(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Convert(UnaryStep):
    scale_offsets: tuple[tuple[float, float], ...]  # one pair for each band


@dataclass(frozen=True, eq=False)
class BinaryStep(UnaryStep):
    other: Step

    def get_inputs(self, window: Window) -> StepInputs:
        return [(self.source, window), (self.other, window)]


class ApplyMask(BinaryStep):
    """Nodata wherever `other` is. `other` has either one band or one for each band of `source`."""


class Overlay(BinaryStep):
    """The values of `other` where it has any, and those of `source` elsewhere."""


class AddErrors(BinaryStep):
    """The sum in quadrature of two independent errors."""


@dataclass(frozen=True, eq=False)
class Frame(UnaryStep):
    """The source placed at `offset` in a grid of `output_shape`, with nodata where it does not reach."""

    offset: Shape
    output_shape: Shape

    @property
    def shape(self) -> Shape:
        return self.output_shape

    def get_source_window(self, window: Window) -> Window:
        """Return the part of the source under `window`, or the nearest pixel if there is none."""
        top, bottom, left, right = window.translate_window(-self.offset[0], -self.offset[1])
        height, width = self.source.shape
        top, left = min(max(top, 0), height - 1), min(max(left, 0), width - 1)
        return Window(top, min(max(bottom, top + 1), height), left, min(max(right, left + 1), width))


@dataclass(frozen=True, eq=False)
class BlockReduction(UnaryStep):
    """One pixel for each block of `factor` x `factor`. The source's height and width are multiples of `factor`."""

    factor: int

    @property
    def shape(self) -> Shape:
        return Window.from_shape(self.source.shape).scale_down(self.factor).shape

    def get_source_window(self, window: Window) -> Window:
        return window.scale_up(self.factor)


class Coarsen(BlockReduction):
    """The mean of each block."""


class Unshuffle(BlockReduction):
    """The pixels of each block as bands."""

    @property
    def band_count(self) -> int:
        return self.source.band_count * self.factor**2


class Extent(NamedTuple):
    """The area that a resampled image covers, as fractions of the height and width of its source."""

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0


FULL_EXTENT = Extent()


class AxisSampling(NamedTuple):
    centers: np.ndarray  # of the output pixels, in source pixels
    spacing: float  # between those centers
    taps: np.ndarray  # (tap, output pixel): the indices of the source pixels


@dataclass(frozen=True, eq=False)
class Resample(UnaryStep):
    method: ResamplingMethod
    output_shape: Shape
    extent: Extent = FULL_EXTENT

    @property
    def shape(self) -> Shape:
        return self.output_shape

    def compute_sampling(self, window: Window, axis: int) -> AxisSampling:
        """Return where the rows (`axis` 0) or the columns (1) of `window` sample the source."""
        source_size, output_size = self.source.shape[axis], self.output_shape[axis]
        first, last = self.extent[2 * axis : 2 * axis + 2]
        covered_length = (last - first) * source_size
        centers = first * source_size + (np.arange(*window.spans[axis]) + 0.5) * covered_length / output_size
        spacing = covered_length / output_size
        radius = 0 if self.method == "nearest" else math.ceil(2 * max(spacing, 1))
        taps = np.floor(centers) + np.arange(-radius, radius + 1)[:, None]
        return AxisSampling(centers, spacing, np.clip(taps, 0, source_size - 1).astype(int))

    def get_source_window(self, window: Window) -> Window:
        rows, columns = (self.compute_sampling(window, axis).taps for axis in (0, 1))
        return Window(int(rows.min()), int(rows.max()) + 1, int(columns.min()), int(columns.max()) + 1)


class GuideInput(NamedTuple):
    """The additional input of a sharpening model."""

    guide: Guide
    target_grid: TargetGrid  # of the model's output
    unguided_spec: InferenceSpec  # for tiles that the guide does not cover


@dataclass(frozen=True, eq=False)
class TiledInference:
    """A model applied to overlapping tiles of `source`.

    A *tile range* is a Window in units of tiles: rows and columns of the tile layout.
    """

    source: Step
    spec: InferenceSpec
    max_tile_size: int
    overlap: int
    value_ranges: tuple[tuple[float, float], ...]  # for each input slot: the zero level and the largest valid value
    altitude: float | None = None
    guide_input: GuideInput | None = None

    @cached_property
    def axes(self) -> tuple[TileAxis, ...]:
        is_blended = not self.spec.model.card.is_local
        return tuple(
            TileAxis(length, self.max_tile_size, self.overlap, self.spec.scale, is_blended)
            for length in self.source.shape
        )

    @property
    def specs(self) -> list[InferenceSpec]:
        """Every spec that a tile may run."""
        return [self.spec, self.guide_input.unguided_spec] if self.guide_input else [self.spec]

    @property
    def padded_shape(self) -> Shape:
        """The shape of a tile after padding to whole attention windows.

        The small tiles of a residual model are padded further, so that they share a few compiled shapes.
        That excludes models with a guide, whose unshuffled channels do not reflect to a consistent image.
        """
        card = self.spec.model.card
        sizes = [axis.tile_size for axis in self.axes]
        has_guide = card.guides or card.sharpens
        if card.predicts_residual and not has_guide and self.spec.output_kind != "features":
            sizes = [min(size + -size % TILE_SIZE_MULTIPLE, self.max_tile_size) for size in sizes]
        height, width = (size + -size % card.window for size in sizes)
        return height, width

    def find_tile_range(self, window: Window) -> Window:
        """Return the range of the tiles that have weight in the output pixels of `window`."""
        rows, columns = (axis.find_tiles(*span) for axis, span in zip(self.axes, window.spans, strict=True))
        return Window(rows.start, rows.stop, columns.start, columns.stop)

    def get_input_window(self, tile_range: Window) -> Window:
        rows, columns = self.axes
        top, bottom, left, right = tile_range
        return Window(
            rows.starts[top],
            rows.starts[bottom - 1] + rows.tile_size,
            columns.starts[left],
            columns.starts[right - 1] + columns.tile_size,
        )

    def get_output_window(self, tile_range: Window) -> Window:
        """Return the output pixels in which any tile of `tile_range` has weight."""
        rows, columns = self.axes
        top, bottom, left, right = tile_range
        return Window(
            rows.span_starts[top], rows.span_stops[bottom - 1], columns.span_starts[left], columns.span_stops[right - 1]
        )


@dataclass(frozen=True, eq=False)
class Blend(Step):
    """Some output channels of a model, assembled from its tiles."""

    tiling: TiledInference
    channels: range

    @property
    def shape(self) -> Shape:
        return Window.from_shape(self.tiling.source.shape).scale_up(self.tiling.spec.scale).shape

    @property
    def band_count(self) -> int:
        return len(self.channels)

    def get_inputs(self, window: Window) -> StepInputs:
        return [(self.tiling.source, self.tiling.get_input_window(self.tiling.find_tile_range(window)))]


# These constructors omit a step that would change nothing.


def frame_step(step: Step, offset: Shape, shape: Shape) -> Step:
    return step if offset == (0, 0) and shape == step.shape else Frame(step, offset, shape)


def resample_nearest(step: Step, shape: Shape, extent: Extent = FULL_EXTENT) -> Step:
    return step if shape == step.shape and extent == FULL_EXTENT else Resample(step, "nearest", shape, extent)


def stack_steps(steps: Sequence[Step]) -> Step:
    return steps[0] if len(steps) == 1 else Stack(tuple(steps))


def select_channels(step: Step, indices: Sequence[int]) -> Step:
    return step if list(indices) == list(range(step.band_count)) else SelectChannels(step, tuple(indices))


def find_tilings(step: Step) -> list[TiledInference]:
    """Return every tiled model that `step` depends on, outermost first."""
    steps = (dependency for dependency, _ in step.traverse_steps(Window(0, 1, 0, 1)))
    return list(dict.fromkeys(dependency.tiling for dependency in steps if isinstance(dependency, Blend)))
