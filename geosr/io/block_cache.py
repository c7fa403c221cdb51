"""The cache of decoded input blocks, for sources that are slow to decode or to download.

Chunks overlap by their margins: one that owns 2 x 2 blocks reads 4 x 4. Without the cache, each block would be
decoded up to four times.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import numpy as np

from ..grid import Shape, Window

MAX_BLOCK_SIZE = 2048  # pixels per axis; a read would download or decode too much of a larger block in vain
MIN_CAPACITY_BYTES = 16 << 20
MAX_CAPACITY_FACTOR = 3.5


class BlockKey(NamedTuple):
    band_index: int
    window: Window


Blocks = dict[BlockKey, np.ndarray]
# Returns the requested blocks, and may return others that were decoded with them.
BlockLoader = Callable[[Sequence[BlockKey]], Blocks]
# Returns (bands, rows, columns) pixels for band indexes and a window.
WindowReader = Callable[[Sequence[int], Window], np.ndarray]


def compute_capacity_factor() -> float:
    """Return the capacity of a cache as a multiple of its largest read. More CPUs read more chunks at a time."""
    from dask.system import CPU_COUNT  # respects affinity and container limits

    return min(1.25 + CPU_COUNT / 8, MAX_CAPACITY_FACTOR)


class BlockCache:
    """A thread-safe least-recently-used cache of the decoded blocks of one file."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[BlockKey, np.ndarray] = OrderedDict()
        self._capacity_bytes: float = MIN_CAPACITY_BYTES
        self._lock = threading.Lock()

    def read_window(
        self, read_pixels: WindowReader, indexes: Sequence[int], window: Window, shape: Shape, block_shape: Shape
    ) -> np.ndarray:
        """Return `window` of the bands `indexes`, calling `read_pixels` at most once for the uncached blocks.

        `shape` and `block_shape` are those of the file. The result is a new array that the caller may modify.
        """
        if max(block_shape) > MAX_BLOCK_SIZE or window.is_empty:
            return read_pixels(indexes, window)
        block_windows = _find_block_windows(window, shape, block_shape)
        return self.assemble_window(partial(_read_blocks, read_pixels), indexes, window, block_windows)

    def assemble_window(
        self, load_blocks: BlockLoader, indexes: Sequence[int], window: Window, block_windows: Sequence[Window]
    ) -> np.ndarray:
        """Return a copy of `window` of the bands `indexes` from the blocks `block_windows`, which must cover it."""
        keys = [BlockKey(index, block_window) for index in indexes for block_window in block_windows]
        blocks = self._get_blocks(keys, load_blocks)
        dtype = np.result_type(*{block.dtype for block in blocks.values()})
        pixels = np.empty((len(indexes), *window.shape), dtype)
        for plane, index in zip(pixels, indexes, strict=True):
            for block_window in block_windows:
                overlap = block_window.intersect_window(window)
                block = blocks[BlockKey(index, block_window)]
                plane[overlap.to_slices(window)] = block[overlap.to_slices(block_window)]
        return pixels

    def _get_blocks(self, keys: Sequence[BlockKey], load_blocks: BlockLoader) -> Blocks:
        # The lock is held while loading, so that a thread with an adjacent chunk waits and then hits the cache.
        with self._lock:
            blocks = {key: self._blocks[key] for key in keys if key in self._blocks}
            if missing_keys := [key for key in keys if key not in blocks]:
                blocks |= load_blocks(missing_keys)
            self._store_blocks(blocks)
        return blocks

    def _store_blocks(self, blocks: Blocks) -> None:
        """Mark `blocks` as the most recently used, and evict others down to the capacity."""
        read_bytes = sum(block.nbytes for block in blocks.values())
        self._capacity_bytes = max(self._capacity_bytes, compute_capacity_factor() * read_bytes)
        # Chunks are processed from left to right, so the leftmost blocks are evicted first.
        for key in sorted(blocks, key=lambda key: key.window.left):
            self._blocks[key] = blocks[key]
            self._blocks.move_to_end(key)
        cached_bytes = sum(block.nbytes for block in self._blocks.values())
        while cached_bytes > self._capacity_bytes:
            _, evicted_block = self._blocks.popitem(last=False)
            cached_bytes -= evicted_block.nbytes


_caches: WeakValueDictionary[Hashable, BlockCache] = WeakValueDictionary()
_caches_lock = threading.Lock()


class CacheHandle:
    """A pixel source's reference to its `BlockCache`, which is freed when the last handle to it is.

    Only `token` is pickled, so no pixels are sent to cluster workers, and the copies in one worker share a cache.
    """

    def __init__(self, token: UUID | None = None) -> None:
        self.token = token or uuid4()
        self._cache: BlockCache | None = None

    def __reduce__(self) -> tuple[type[CacheHandle], tuple[UUID]]:
        return CacheHandle, (self.token,)

    def get_cache(self, key: Hashable | None = None) -> BlockCache:
        """Return the cache that all handles in this process share for `key`, which defaults to `token`."""
        with _caches_lock:
            self._cache = _caches.setdefault(key or self.token, BlockCache())
            return self._cache


def _find_block_windows(window: Window, shape: Shape, block_shape: Shape) -> list[Window]:
    """Return the windows of the blocks that intersect `window`, clipped to `shape`."""
    block_height, block_width = block_shape
    extent = Window.from_shape(shape)
    return [
        Window(top, top + block_height, left, left + block_width).intersect_window(extent)
        for top in range(window.top - window.top % block_height, window.bottom, block_height)
        for left in range(window.left - window.left % block_width, window.right, block_width)
    ]


def _read_blocks(read_pixels: WindowReader, keys: Sequence[BlockKey]) -> Blocks:
    """Return the blocks `keys` from one read of their bounding window, which minimizes the request count."""
    indexes = sorted({key.band_index for key in keys})
    bounding_window = Window.compute_union(key.window for key in keys)
    planes = dict(zip(indexes, read_pixels(indexes, bounding_window), strict=True))
    # Copies, because a view would keep the whole array allocated after the other blocks are evicted.
    return {key: planes[key.band_index][key.window.to_slices(bounding_window)].copy() for key in keys}
