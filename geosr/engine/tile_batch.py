"""Inference on one batch: a rectangle of tiles that is cut, run and blended together.

Cutting and blending take one operation for each row and each column of the rectangle, not one for each tile.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ..fill_nodata import fill_gaps
from ..grid import Window, unshuffle_pixels
from ..guide.resampling import GuideReader
from ..models.base import InferenceSpec
from ..namespace import Array, get_array_namespace, may_have_nan
from ..plan.steps import TiledInference
from ..plan.tiling import TileAxis
from .runtime import Runtime
from .tile_cache import BatchResult


class TileBatchRunner:
    """Runs the batches of one tiling. `guide_reader` is required for a sharpening model."""

    def __init__(self, tiling: TiledInference, runtime: Runtime, guide_reader: GuideReader | None = None) -> None:
        self.tiling, self.runtime, self.guide_reader = tiling, runtime, guide_reader
        upload_array = runtime.backend.upload_array
        self._upload_constant: Callable[[tuple[object, ...]], Array] = cache(
            lambda values: upload_array(np.array(values, np.float32))
        )

    def run_batch(self, tile_range: Window, pixels: Array) -> BatchResult:
        """Return the weighted output of `tile_range`, given the `pixels` of its input window."""
        tiles = self._cut_tiles(pixels, tile_range)
        outputs = self._run_model(fill_gaps(tiles), tile_range)
        output_sum = outputs.sum()
        if may_have_nan(tiles):
            _propagate_nodata(outputs, tiles, self.tiling)
        row_axis, column_axis = self.tiling.axes
        row_indices, column_indices = (range(*span) for span in tile_range.spans)
        outputs = outputs.reshape(*tile_range.shape, *outputs.shape[1:])
        strips = self._blend_axis(outputs.swapaxes(0, 1), column_axis, column_indices, -1)
        return BatchResult(self._blend_axis(strips, row_axis, row_indices, -2), output_sum)

    def _cut_tiles(self, pixels: Array, tile_range: Window) -> Array:
        """Return (tiles, bands, rows, columns) in row-major order of the tiles."""
        xp, (row_axis, column_axis) = get_array_namespace(pixels), self.tiling.axes
        tops = row_axis.starts[tile_range.top : tile_range.bottom]
        lefts = column_axis.starts[tile_range.left : tile_range.right]
        strips = xp.stack([pixels[:, top - tops[0] :][:, : row_axis.tile_size] for top in tops])
        tiles = xp.stack([strips[..., left - lefts[0] :][..., : column_axis.tile_size] for left in lefts], 1)
        return tiles.reshape(-1, *tiles.shape[2:])

    def _blend_axis(self, outputs: Array, axis: TileAxis, indices: range, dimension: int) -> Array:
        """Crop each of `outputs` to its span along `dimension`, weight it in place, and join the results."""
        parts = []
        for index, output in zip(indices, outputs, strict=True):
            origin = axis.starts[index] * axis.scale
            part = output.swapaxes(dimension, -1)[
                ..., axis.span_starts[index] - origin : axis.span_stops[index] - origin
            ]
            for offset, weights in axis.compute_fades(index):
                fading_part = part[..., offset : offset + len(weights)]
                fading_part *= self._upload_constant(weights)
            parts.append(part.swapaxes(dimension, -1))
        if len(parts) == 1:
            return parts[0]
        if not axis.is_blended:
            return get_array_namespace(outputs).concatenate(parts, dimension)
        shape, origin = list(parts[0].shape), axis.span_starts[indices[0]]
        shape[dimension] = axis.span_stops[indices[-1]] - origin
        blended = self.runtime.backend.create_zeros(tuple(shape))
        for index, part in zip(indices, parts, strict=True):
            span = slice(axis.span_starts[index] - origin, axis.span_stops[index] - origin)
            destination = blended.swapaxes(dimension, -1)[..., span]
            destination += part.swapaxes(dimension, -1)
        return blended

    def _run_spec(self, spec: InferenceSpec, tiles: Array) -> Array:
        value_ranges = self._upload_constant((self.tiling.value_ranges,))
        return self.runtime.run_model(spec, _pad_tiles(tiles, self.tiling), value_ranges)

    def _run_model(self, tiles: Array, tile_range: Window) -> Array:
        if self.tiling.guide_input is None:
            return self._run_spec(self.tiling.spec, tiles)
        xp = get_array_namespace(tiles)
        guides = [self._read_guide_channels(tile) for tile in tile_range.split_window(1, 1)]
        guided = [index for index, channels in enumerate(guides) if channels[0].any()]
        unguided = [index for index in range(len(guides)) if index not in guided]
        outputs: dict[int, Array] = {}
        if guided:
            guide_channels = self.runtime.backend.upload_array(np.stack([guides[index] for index in guided]))
            inputs = xp.concatenate([_select_tiles(tiles, guided), guide_channels], 1)
            outputs |= zip(guided, self._run_spec(self.tiling.spec, inputs), strict=True)
        if unguided:
            unguided_outputs = self._run_spec(self.tiling.guide_input.unguided_spec, _select_tiles(tiles, unguided))
            outputs |= zip(unguided, unguided_outputs, strict=True)
        return outputs[0][None] if len(outputs) == 1 else xp.stack([outputs[index] for index in range(len(guides))])

    def _read_guide_channels(self, tile: Window) -> np.ndarray:
        """Return the validity mask and the unshuffled guide. Sampling each tile alone makes chunking irrelevant."""
        assert self.guide_reader is not None
        scale = self.tiling.spec.scale
        pixels, is_valid = self.guide_reader.sample_window(self.tiling.get_input_window(tile).scale_up(scale))
        is_fully_valid = unshuffle_pixels(is_valid[None], scale).all(0, keepdims=True)
        return np.concatenate([is_fully_valid, unshuffle_pixels(pixels, scale)], dtype=np.float32)


def _select_tiles(tiles: Array, indices: Sequence[int]) -> Array:
    return tiles if len(indices) == len(tiles) else get_array_namespace(tiles).stack([tiles[i] for i in indices])


def _pad_tiles(tiles: Array, tiling: TiledInference) -> Array:
    """Reflect `tiles` out to whole attention windows, and append the altitude channel if the model takes one."""
    xp = get_array_namespace(tiles)
    for dimension, padded_size in zip((2, 3), tiling.padded_shape, strict=True):
        while (size := tiles.shape[dimension]) < padded_size:
            reflection = xp.flip(tiles, (dimension,)).swapaxes(dimension, 3)[..., min(size - 1, 1) :]
            tiles = xp.concatenate([tiles, reflection[..., : padded_size - size].swapaxes(dimension, 3)], dimension)
    if tiling.altitude is None:
        return tiles
    return xp.concatenate([tiles, xp.full_like(tiles[:, :1], tiling.altitude)], 1)


def _propagate_nodata(outputs: Array, tiles: Array, tiling: TiledInference) -> None:
    """Set the output channels of a band to NaN where that band is NaN, and features where any band is."""
    scale, (tile_count, _, height, width) = tiling.spec.scale, tiles.shape
    nan_or_zero = 0 * tiles[:, : len(tiling.value_ranges)]
    if tiling.spec.output_kind == "features":
        nan_or_zero = nan_or_zero.sum(1)[:, None]
    band_count = nan_or_zero.shape[1]
    wide_rows = (
        get_array_namespace(tiles).stack([nan_or_zero] * scale, -1).reshape(tile_count, -1, height, width * scale)
    )
    for first_channel in range(0, outputs.shape[1], band_count):
        channels = outputs[:, first_channel : first_channel + band_count, : height * scale, : width * scale]
        for phase in range(scale):
            rows = channels[:, :, phase::scale]
            rows += wide_rows
