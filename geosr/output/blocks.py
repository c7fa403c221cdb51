"""Encoding of rendered pixels as the compressed blocks of an output, including its overviews.

Overviews within a subwindow and the predictor are computed where the pixels are, so a GPU leaves only compression to
the host. Coarser overviews are merged on the host, from four blocks at a time.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np

from ..engine.render import RenderedWindow
from ..engine.rounding import convert_to_dtype
from ..grid import BLOCK_SIZE, Window, compute_block_means
from ..namespace import Array, cast_array, get_array_namespace
from .base import MASK, BlockParts, Output, Plane
from .pyramid import Block, Pyramid, count_levels


class BlockKey(NamedTuple):
    role: str
    plane: Plane
    block: Block
    is_downsampled: bool = False  # the content is the block's floats at half size, for the levels above a chunk


Planes = tuple[Plane, ...]
BlockEntry = tuple[BlockKey, BlockParts]


class BlockEncoder:
    """Encodes one output, with overviews up to `chunk_level` or else all of them. Any thread may call it."""

    def __init__(self, output: Output, chunk_level: int | None = None) -> None:
        self.output, self.chunk_level = output, chunk_level
        self.max_level = output.format.count_levels(output.plan.grid.shape) - 1
        self._band_indices = {band: index for index, band in enumerate(output.source_bands)}
        self._pyramids: dict[Planes, Pyramid] = defaultdict(partial(Pyramid, output.plan.grid.shape))
        self._lock = threading.Lock()

    def encode_window(self, rendered: RenderedWindow) -> Iterator[BlockEntry]:
        """Yield the blocks that `rendered` completes. Its window must be that of one block of some level."""
        bands = rendered.errors if self.output.role == "uncertainty" else rendered.bands
        if not bands:
            return
        planes = tuple(self._band_indices[band] for band in bands)
        values = list(bands.values())
        yield from self._encode_planes(planes, get_array_namespace(values[0]).stack(values), rendered)
        if self.output.plan.has_mask_band and rendered.valid is not None and 0 in planes:
            yield from self._encode_planes((MASK,), rendered.valid[None], rendered)

    def merge_chunk(self, key: BlockKey, content: bytes) -> Iterator[BlockEntry]:
        """Yield the blocks above the chunk level that the downsampled chunk in `content` completes."""
        return self._add_to_parent((key.plane,), key.block, np.load(BytesIO(content)))

    @staticmethod
    def get_first_block(window: Window) -> Block:
        return Block(0, window.top // BLOCK_SIZE, window.left // BLOCK_SIZE)

    def _encode_planes(self, planes: Planes, values: Array, rendered: RenderedWindow) -> Iterator[BlockEntry]:
        floats = self._convert_to_floats(planes, values, rendered.valid) if self.max_level else None
        level_blocks, downsampled = self.prepare_levels(planes, 0, values, floats)
        if downsampled is None:
            level_blocks = rendered.download_arrays(level_blocks)
        else:
            *level_blocks, downsampled = rendered.download_arrays([*level_blocks, downsampled])
        return self.compress_levels(planes, self.get_first_block(rendered.window), level_blocks, downsampled)

    def prepare_levels(
        self, planes: Planes, first_level: int, values: Array, floats: Array | None
    ) -> tuple[list[Array], Array | None]:
        """Return the predicted blocks of `values` and of each overview down to one block, on the device of `values`.

        `floats` holds the same pixels with NaN for nodata. Overviews are computed from unrounded floats, so rounding
        errors do not accumulate. The second result is the last level at half size, or None at the top of the pyramid.
        """
        last_level = min(first_level + count_levels(values.shape[1:]) - 1, self.max_level)
        level_blocks = []
        for level in range(first_level, last_level + 1):
            downsampled = self._downsample_planes(planes, floats) if level < self.max_level else None
            stored = values if level == first_level else self._convert_to_stored(planes, floats)
            level_blocks.append(self._split_into_blocks(stored))
            floats = downsampled
        return level_blocks, floats

    def compress_levels(
        self, planes: Planes, first_block: Block, level_blocks: list[np.ndarray], downsampled: np.ndarray | None
    ) -> Iterator[BlockEntry]:
        """Yield the compressed results of `prepare_levels`, and any coarser blocks that they complete."""
        for depth, blocks in enumerate(level_blocks):
            origin = Block(first_block.level + depth, first_block.row >> depth, first_block.column >> depth)
            for plane_index, row, column in np.ndindex(blocks.shape[:3]):
                block = Block(origin.level, origin.row + row, origin.column + column)
                content = self.output.format.compress_block(blocks[plane_index, row, column])
                yield BlockKey(self.output.role, planes[plane_index], block), content
        if downsampled is not None:
            yield from self._add_to_parent(planes, origin, downsampled)

    def _add_to_parent(self, planes: Planes, child: Block, downsampled: np.ndarray) -> Iterator[BlockEntry]:
        if child.level == self.chunk_level:
            for plane, pixels in zip(planes, downsampled, strict=True):
                np.save(content := BytesIO(), pixels[None])
                yield BlockKey(self.output.role, plane, child, is_downsampled=True), [content.getvalue()]
            return
        with self._lock:
            pyramid = self._pyramids[planes]
        if completed := pyramid.add_child(child, downsampled):
            parent, floats = completed
            values = self._convert_to_stored(planes, floats.copy())
            yield from self.compress_levels(planes, parent, *self.prepare_levels(planes, parent.level, values, floats))

    def _is_categorical(self, planes: Planes) -> bool:
        return planes[0] != MASK and self.output.source_bands[planes[0]].kind != "continuous"

    def _downsample_planes(self, planes: Planes, floats: Array) -> Array:
        """Halve `floats`, by subsampling if they are classes and by the mean of the valid pixels otherwise."""
        # Most blocks between clipped features are all nodata.
        is_blank = isinstance(floats, np.ndarray) and np.isnan(floats[0, 0, 0]) and np.isnan(floats).all()
        if is_blank or self._is_categorical(planes):
            return floats[:, ::2, ::2] + 0
        return compute_block_means(_pad_to_multiple(floats, 2, math.nan), 2)

    def _convert_to_floats(self, planes: Planes, values: Array, valid: Array | None) -> Array:
        xp, nodata = get_array_namespace(values), self.output.plan.nodata
        if xp is np:
            floats = values.astype(np.result_type(values, np.float32))
            if nodata is not None and planes[0] != MASK and (is_nodata := values == values.dtype.type(nodata)).any():
                floats[is_nodata] = np.nan
        else:  # float32 represents every type that stays on a device exactly
            floats = cast_array(values, "float32")
            floats = floats if nodata is None or planes[0] == MASK else xp.where(floats == nodata, math.nan, floats)
        return floats if valid is None or self._is_categorical(planes) else xp.where(valid, floats, math.nan)

    def _convert_to_stored(self, planes: Planes, floats: Array) -> Array:
        """Return `floats`, which are overwritten, in the data type of the output."""
        if planes[0] == MASK:
            return ~get_array_namespace(floats).isnan(floats)
        return convert_to_dtype(floats, self.output.plan.dtype, self.output.plan.nodata)

    def _split_into_blocks(self, values: Array) -> Array:
        """Return (planes, block rows, block columns, BLOCK_SIZE, BLOCK_SIZE), prepared for compression."""
        padded = _pad_to_multiple(values, BLOCK_SIZE, 0)
        blocks = padded.reshape(len(padded), -1, BLOCK_SIZE, padded.shape[2] // BLOCK_SIZE, BLOCK_SIZE).swapaxes(2, 3)
        return self.output.format.apply_predictor(blocks)


def _pad_to_multiple(values: Array, multiple: int, fill_value: float) -> Array:
    plane_count, height, width = values.shape
    if not (height % multiple or width % multiple):
        return values
    shape = plane_count, height + -height % multiple, width + -width % multiple
    padded = get_array_namespace(values).full(shape, fill_value, dtype=values.dtype, device=values.device)
    padded[:, :height, :width] = values
    return padded
