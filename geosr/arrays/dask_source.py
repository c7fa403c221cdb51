"""A pixel source that reads one date of a cube's dask arrays."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from ..grid import Window
from ..heuristics.units import Scaling

DateIndex = tuple[int, ...]  # a position along each dimension that is neither spatial nor the band dimension
MAX_CACHE_BYTES = 1 << 29


class BlockId(NamedTuple):
    """One block of a band's dask array, within a date."""

    band_index: int  # from 1
    block_row: int
    block_column: int


@dataclass(eq=False)
class DaskSource:
    """A `PixelSource` that computes the blocks it lacks synchronously, and caches them for overlapping reads."""

    arrays: list[dask.array.Array]  # one for each band, of shape (..., rows, columns), with one date in each block
    date_index: DateIndex
    cached_blocks: dict[BlockId, np.ndarray] = field(default_factory=dict)
    # By band index: the scale and offset that xarray applied when it decoded the band, and that `read` reverses.
    decoded_scalings: dict[int, Scaling] = field(default_factory=dict)

    def find_blocks(self, band_index: int, window: Window) -> dict[BlockId, Window]:
        """Return the blocks of a band that intersect `window`, with the extent of each."""
        row_sizes, column_sizes = self.arrays[band_index - 1].chunks[-2:]
        row_spans = _find_block_spans(row_sizes, window.top, window.bottom)
        column_spans = _find_block_spans(column_sizes, window.left, window.right)
        return {
            BlockId(band_index, row, column): Window(*row_spans[row], *column_spans[column])
            for row, column in product(row_spans, column_spans)
        }

    def get_task_key(self, block: BlockId) -> tuple[Any, ...]:
        """Return the key of `block` in the dask graph."""
        return self.arrays[block.band_index - 1].name, *self._get_block_position(block)

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        blocks_by_band = [self.find_blocks(index, window) for index in indexes]
        self._load_blocks([block for blocks in blocks_by_band for block in blocks])
        dtype = np.result_type(*(self.arrays[index - 1].dtype for index in indexes))
        pixels = np.empty((len(indexes), *window.shape), dtype)
        for plane, index, blocks in zip(pixels, indexes, blocks_by_band, strict=True):
            for block, extent in blocks.items():
                block_pixels = np.reshape(self.cached_blocks[block], extent.shape)
                overlap = extent.intersect_window(window)
                plane[overlap.to_slices(window)] = block_pixels[overlap.to_slices(extent)]
            if index in self.decoded_scalings:
                scale, offset = self.decoded_scalings[index]
                plane[:] = np.round((plane - offset) / scale)
        return pixels

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return np.ones(window.shape, bool)

    def _get_block_position(self, block: BlockId) -> tuple[int, ...]:
        return *self.date_index, block.block_row, block.block_column

    def _load_blocks(self, blocks: list[BlockId]) -> None:
        """Ensure that `blocks` are cached. If the cache is full, evict all others first."""
        missing_blocks = [block for block in blocks if block not in self.cached_blocks]
        if not missing_blocks:
            return
        if sum(pixels.nbytes for pixels in self.cached_blocks.values()) > MAX_CACHE_BYTES:
            self.cached_blocks = {block: self.cached_blocks[block] for block in blocks if block in self.cached_blocks}
        arrays = [self.arrays[block.band_index - 1].blocks[self._get_block_position(block)] for block in missing_blocks]
        self.cached_blocks |= zip(missing_blocks, _compute_without_deadlock(arrays), strict=True)


def _find_block_spans(block_sizes: Sequence[int], start: int, stop: int) -> dict[int, tuple[int, int]]:
    """Return the span of each block along one axis that intersects the range `start` to `stop`, by block index."""
    spans = enumerate(pairwise(accumulate(block_sizes, initial=0)))
    return {index: span for index, span in spans if max(span[0], start) < min(span[1], stop)}


def _compute_without_deadlock(arrays: list[dask.array.Array]) -> Sequence[np.ndarray]:
    """Compute `arrays`, possibly from inside a task, which must not block on the scheduler that is running it."""
    distributed = sys.modules.get("distributed")
    is_persisted_on_cluster = distributed and distributed.futures_of(arrays)
    if not distributed or not is_persisted_on_cluster:
        return dask.compute(*arrays, scheduler=dask.get)  # on this thread
    try:
        distributed.get_worker()
    except ValueError:  # not on a worker
        return dask.compute(*arrays)
    with distributed.worker_client() as client:  # releases this task's thread while it waits
        return client.compute(arrays, sync=True)
