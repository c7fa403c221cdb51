"""The layout of tiles along one axis of a scene, and their blending weights."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..grid import BLOCK_SIZE
from ..options import Hardware

TILE_SIZE_MULTIPLE = 32  # each tile shape takes seconds to compile, so there must be few
BORDER_WIDTH = 2  # input pixels at the edge of a tile that get no weight: the radius of the bicubic kernel


def compute_chunk_size(max_input_size: int, scale: Fraction | int) -> int:
    """Return the size of a chunk in output pixels: the largest power of two that fits, and at least one block."""
    return BLOCK_SIZE << (max(int(max_input_size * scale) // BLOCK_SIZE, 1).bit_length() - 1)


@dataclass(frozen=True)
class TileAxis:
    """Tiles along an axis of `length` input pixels. The layout is independent of chunks, regions and threads.

    Adjacent tiles meet at a seam, and each extends `overlap` / 2 input pixels beyond it. If `is_blended`, they
    cross-fade around the seam. Otherwise each is cropped there, and every boundary between chunks of the default size
    is a seam, so that no tile runs for two chunks.
    """

    length: int
    max_tile_size: int
    overlap: int
    scale: int
    is_blended: bool

    @property
    def _origin(self) -> int:
        """The input pixel from which seams are counted. The first tile has no seam, so its margin can be used."""
        return self.overlap // 2 if self.is_blended else 0

    @cached_property
    def _stride(self) -> int:
        """The distance between seams in input pixels, reduced where smaller tiles cover the axis in the same number."""
        if self.length <= self.max_tile_size:
            return self.length
        max_stride, covered_length = self.max_tile_size - self.overlap, self.length - self._origin - self.overlap // 2
        min_stride = covered_length / math.ceil(covered_length / max_stride)
        tile_size = TILE_SIZE_MULTIPLE * math.ceil((min_stride + self.overlap) / TILE_SIZE_MULTIPLE)
        return min(max_stride, tile_size - self.overlap)

    @cached_property
    def tile_size(self) -> int:
        return min(self._stride + self.overlap, self.length)

    @cached_property
    def _seams(self) -> list[int]:
        """The output pixel at which each tile begins, ignoring the cross-fade."""
        if self.tile_size == self.length:
            return [0]
        end = (self.length - self.overlap // 2) * self.scale  # the margin of the last tile covers the rest
        if self.is_blended:
            return [0, *range(self._origin * self.scale, end, self._stride * self.scale)[1:]]
        period, seams = compute_chunk_size(Hardware.chunk, self.scale), []
        for period_start in range(0, end, period):
            # At x3 a chunk can begin inside an input pixel. The seams after it return to pixel boundaries.
            aligned_start = period_start - period_start % self.scale
            aligned_seams = range(aligned_start, min(period_start + period, end), self._stride * self.scale)
            seams += [period_start, *aligned_seams[1:]]
        return seams

    @property
    def tile_count(self) -> int:
        return len(self._seams)

    @cached_property
    def starts(self) -> list[int]:
        """The first input pixel of each tile."""
        last_start = self.length - self.tile_size
        return [min(max(seam // self.scale - self.overlap // 2, 0), last_start) for seam in self._seams]

    @cached_property
    def _fade_width(self) -> int:
        """In output pixels."""
        return max(self.overlap // 2 - BORDER_WIDTH, 0) * 2 * self.scale if self.is_blended else 0

    @cached_property
    def span_starts(self) -> list[int]:
        """The first output pixel in which each tile has weight."""
        return [0, *(seam - self._fade_width // 2 for seam in self._seams[1:])]

    @cached_property
    def span_stops(self) -> list[int]:
        """The end of the output pixels in which each tile has weight."""
        return [*(seam + self._fade_width // 2 for seam in self._seams[1:]), self.length * self.scale]

    def compute_weights(self, index: int) -> np.ndarray:
        """Return the weights over the span of tile `index`. At every pixel, the weights of all tiles sum to 1."""
        centers = np.arange(self.span_starts[index], self.span_stops[index]) + 0.5

        def compute_ramp(tile_index: int) -> np.ndarray:
            if tile_index in (0, self.tile_count):
                return np.full(len(centers), float(tile_index == 0))
            return np.clip((centers - self.span_starts[tile_index]) / max(self._fade_width, 0.5), 0, 1)

        return (compute_ramp(index) - compute_ramp(index + 1)).astype(np.float32)

    def compute_fades(self, index: int) -> list[tuple[int, tuple[float, ...]]]:
        """Return the offset and the values of each run of weights below 1 at either end of the span of a tile."""
        if not self._fade_width:
            return []
        weights = self.compute_weights(index)
        full_indices = np.flatnonzero(weights == 1)
        start, stop = (int(full_indices[0]), int(full_indices[-1]) + 1) if len(full_indices) else (0, 0)
        runs = (0, weights[:start]), (stop, weights[stop:])
        return [(offset, tuple(run.tolist())) for offset, run in runs if len(run)]

    def find_tiles(self, start: int, stop: int) -> range:
        """Return the indices of the tiles that have weight in the output pixels from `start` to `stop`."""
        return range(bisect_right(self.span_stops, start), bisect_left(self.span_starts, stop))
