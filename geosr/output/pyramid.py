"""The blocks of an image and its overviews, and the merging of four blocks into their parent."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..grid import BLOCK_SIZE, Shape, Window


class Block(NamedTuple):
    level: int  # 0 is full resolution, and each further level halves it
    row: int
    column: int

    def get_window(self, shape: Shape) -> Window:
        """Return the pixels of this block within its own level of an image of `shape`."""
        square = Window(self.row, self.row + 1, self.column, self.column + 1).scale_up(BLOCK_SIZE)
        return square.intersect_window(Window.from_shape(shape).scale_down(1 << self.level))


def iterate_blocks(shape: Shape, level: int) -> Iterator[Block]:
    """Yield the blocks of one `level` in row-major order."""
    row_count, column_count = Window.from_shape(shape).scale_down(BLOCK_SIZE << level).shape
    return (Block(level, row, column) for row in range(row_count) for column in range(column_count))


def count_levels(shape: Shape) -> int:
    """Return the number of levels, including full resolution, up to the first that fits in one block."""
    return 1 + ((max(shape) - 1) // BLOCK_SIZE).bit_length()


@dataclass
class Pyramid:
    """Collects downsampled blocks, from any thread, until their parent is complete."""

    shape: Shape
    # The pixels of each incomplete parent, and how many of them are still unset.
    pending_parents: dict[Block, tuple[np.ndarray, int]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_child(self, child: Block, downsampled: np.ndarray) -> tuple[Block, np.ndarray] | None:
        """Store the (planes, rows, columns) pixels of `child` at half size, and return its parent if now complete."""
        parent = Block(child.level + 1, child.row // 2, child.column // 2)
        shape = len(downsampled), *parent.get_window(self.shape).shape
        top, left = child.row % 2 * BLOCK_SIZE // 2, child.column % 2 * BLOCK_SIZE // 2
        with self.lock:
            pending = self.pending_parents.pop(parent, None)
            pixels, unset_count = pending or (np.empty(shape, downsampled.dtype), math.prod(shape))
            pixels[:, top : top + downsampled.shape[1], left : left + downsampled.shape[2]] = downsampled
            if unset_count > downsampled.size:
                self.pending_parents[parent] = pixels, unset_count - downsampled.size
                return None
        return parent, pixels
