"""Pixel geometry: windows, grids and their alignment. This module does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from .namespace import Array, get_array_namespace, may_have_nan

Shape = tuple[int, int]  # rows, columns
BLOCK_SIZE = 512  # the width and height of the blocks in which an output is rendered and stored
ALIGNMENT_TOLERANCE = 0.02  # in pixels; aligned grids can differ by this much because coordinates are rounded


class Window(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive, and any edge may lie outside the raster."""

    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def from_shape(cls, shape: Shape) -> Window:
        """Return the window that covers a whole raster of `shape`."""
        return cls(0, shape[0], 0, shape[1])

    @classmethod
    def compute_union(cls, windows: Iterable[Window]) -> Window:
        """Return the smallest window that contains all of `windows`."""
        tops, bottoms, lefts, rights = zip(*windows, strict=True)
        return cls(min(tops), max(bottoms), min(lefts), max(rights))

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def spans(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The (start, stop) of the rows and of the columns."""
        return (self.top, self.bottom), (self.left, self.right)

    @property
    def is_empty(self) -> bool:
        return min(self.shape) <= 0

    def to_slices(self, outer: Window) -> tuple[Any, slice, slice]:
        """Return the index that selects this window from an array whose last two axes cover `outer`."""
        relative = self.translate_window(-outer.top, -outer.left)
        return ..., slice(relative.top, relative.bottom), slice(relative.left, relative.right)

    def translate_window(self, rows: int, columns: int) -> Window:
        """Return this window moved down by `rows` and right by `columns`."""
        return Window(self.top + rows, self.bottom + rows, self.left + columns, self.right + columns)

    def expand_window(self, margin: int) -> Window:
        """Return this window with `margin` pixels added on every side."""
        return Window(self.top - margin, self.bottom + margin, self.left - margin, self.right + margin)

    def intersect_window(self, other: Window) -> Window:
        """Return the overlap with `other`, which is empty if the two are disjoint."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, min(self.bottom, other.bottom), left, min(self.right, other.right))

    def scale_up(self, factor: int) -> Window:
        """Return the same area on a grid that is `factor` times finer."""
        return Window(*(edge * factor for edge in self))

    def scale_down(self, factor: int) -> Window:
        """Return the smallest window that contains this one on a grid that is `factor` times coarser."""
        return Window(self.top // factor, -(-self.bottom // factor), self.left // factor, -(-self.right // factor))

    def split_window(self, height: int, width: int) -> list[Window]:
        """Return windows of at most `height` x `width` pixels that cover this one, in row-major order."""
        corners = product(range(self.top, self.bottom, height), range(self.left, self.right, width))
        return [Window(top, top + height, left, left + width).intersect_window(self) for top, left in corners]


class Placement(NamedTuple):
    """The position of a coarse grid on a fine grid that it is aligned with."""

    step: int = 1  # the size of a coarse pixel, in fine pixels
    row: int = 0  # the coarse grid's top left corner, in fine pixels
    column: int = 0


class ControlPoint(NamedTuple):
    """A ground control point, with the fields of rasterio's `GroundControlPoint`."""

    row: float
    col: float
    x: float
    y: float
    z: float


@dataclass(frozen=True)
class Grid:
    """The shape of a raster and its georeferencing: an affine transform, control points, RPCs, or none."""

    shape: Shape
    transform: Affine | None = None
    crs: str | None = None  # WKT
    gcps: tuple[ControlPoint, ...] = ()
    rpcs: dict[str, Any] | None = None
    point: bool = False  # whether the file's AREA_OR_POINT tag is "Point"

    @property
    def pixel_area(self) -> float:
        """The area of a pixel in the units of the CRS or, without a transform, as a fraction of the raster."""
        return 1 / math.prod(self.shape) if self.transform is None else abs(self.transform.determinant)

    def scale_grid(self, scale: Fraction) -> Grid:
        """Return a grid with the same extent and `scale` times as many rows and columns, rounded."""
        height, width = (round(size * scale) for size in self.shape)
        return self.remap_grid((height, width), 0, 0, Fraction(height, self.shape[0]), Fraction(width, self.shape[1]))

    def crop_grid(self, window: Window) -> Grid:
        """Return the grid of the pixels in `window`."""
        return self.remap_grid(window.shape, window.top, window.left, Fraction(1), Fraction(1))

    def remap_grid(
        self, shape: Shape, top: float, left: float, row_scale: Fraction | float, column_scale: Fraction | float
    ) -> Grid:
        """Return a grid of `shape` whose corner is at row `top` and column `left` of this grid.

        It has `row_scale` rows for each row of this grid, and `column_scale` columns for each column.
        """
        transform, rpcs = self.transform, self.rpcs
        if transform is not None:
            x, y = transform @ (left, top)
            a, b, _, d, e, _ = transform[:6]
            transform = Affine(a / column_scale, b / row_scale, x, d / column_scale, e / row_scale, y)
        if rpcs is not None:
            rpcs = dict(rpcs)
            for axis, start, scale in (("line", top, row_scale), ("samp", left, column_scale)):
                # RPC image coordinates refer to pixel centres.
                rpcs[f"{axis}_off"] = (rpcs[f"{axis}_off"] - start + 0.5) * scale - 0.5
                rpcs[f"{axis}_scale"] *= scale
        gcps = tuple(
            gcp._replace(row=(gcp.row - top) * row_scale, col=(gcp.col - left) * column_scale) for gcp in self.gcps
        )
        return replace(self, shape=shape, transform=transform, gcps=gcps, rpcs=rpcs)

    def find_placement_on(self, fine: Grid) -> Placement | None:
        """Return the position of this grid on `fine`.

        Return None unless the grids overlap and each pixel of this grid is exactly a square block of `fine`'s pixels.
        """
        if self.transform is None or fine.transform is None:
            step = fine.shape[0] // self.shape[0]
            both_lack_transform = self.transform is None and fine.transform is None
            is_multiple = fine.shape == (self.shape[0] * step, self.shape[1] * step)
            return Placement(step) if both_lack_transform and is_multiple else None

        to_fine_pixels = ~fine.transform @ self.transform
        step, row, column = round(to_fine_pixels.a), round(to_fine_pixels.f), round(to_fine_pixels.c)
        rounded = Affine(step, 0, column, 0, step, row)
        corners = [(0, 0), (self.shape[1], 0), (0, self.shape[0])]
        is_aligned = all(
            math.dist(to_fine_pixels @ corner, rounded @ corner) <= ALIGNMENT_TOLERANCE for corner in corners
        )
        extent = Window.from_shape(self.shape).scale_up(step).translate_window(row, column)
        overlaps = not extent.intersect_window(Window.from_shape(fine.shape)).is_empty
        return Placement(step, row, column) if is_aligned and overlaps and self._has_same_crs(fine) else None

    def _has_same_crs(self, other: Grid) -> bool:
        if self.crs == other.crs:
            return True
        if not (self.crs and other.crs):
            return False
        from pyproj import CRS

        return CRS(self.crs).equals(other.crs, ignore_axis_order=True)


def unshuffle_pixels(pixels: Array, factor: int) -> Array:
    """Rearrange each `factor` x `factor` block of (bands, rows, columns) into channels, as `pixel_unshuffle` does."""
    band_count, height, width = pixels.shape
    row_count, column_count = height // factor, width // factor
    blocks = pixels.reshape(band_count, row_count, factor, column_count, factor)
    return get_array_namespace(pixels).moveaxis(blocks, (2, 4), (1, 2)).reshape(-1, row_count, column_count)


def compute_block_means(pixels: Array, factor: int) -> Array:
    """Return the mean of each `factor` x `factor` block of (bands, rows, columns), ignoring NaN.

    `factor` is at least 2. A NumPy array may have partial blocks at its bottom and right edges; a tensor may not.
    """
    row_padding, column_padding = (-size % factor for size in pixels.shape[1:])
    if row_padding or column_padding:
        pixels = np.pad(pixels, [(0, 0), (0, row_padding), (0, column_padding)], constant_values=np.nan)

    sums = _sum_blocks(pixels, factor)
    if not may_have_nan(sums):
        sums /= factor**2
        return sums
    xp = get_array_namespace(pixels)
    with np.errstate(invalid="ignore"):
        valid_counts = _sum_blocks(xp.nan_to_num(0 * pixels + 1), factor)
        return _sum_blocks(xp.nan_to_num(pixels), factor) / valid_counts


def _sum_blocks(pixels: Array, factor: int) -> Array:
    """Return the sum of each block, computed from strided slices."""
    row_sums = pixels[:, ::factor] + pixels[:, 1::factor]
    for offset in range(2, factor):
        row_sums = row_sums + pixels[:, offset::factor]
    sums = row_sums[..., ::factor] + row_sums[..., 1::factor]
    for offset in range(2, factor):
        sums = sums + row_sums[..., offset::factor]
    return sums
