"""Coordinate transformation between grids, and resampling of a plane through a coarse mesh of source positions."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ..grid import Grid, Shape

if TYPE_CHECKING:
    from pyproj import Transformer

MESH_CELL_COUNT = 4  # along each axis of a window; the mapping is bilinear within a cell
MAX_RESIZE_ERROR = 0.1  # in output pixels; a mesh this close to an axis-aligned rectangle is treated as a resize


def transform_pixel_coordinates(source: Grid, target: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the rows and columns in `target` of positions in `source`, stacked along a new first axis.

    If either grid has no transform, the two are assumed to have the same extent.
    """
    if source.transform is None or target.transform is None:
        return np.stack([rows * target.shape[0] / source.shape[0], columns * target.shape[1] / source.shape[1]])
    positions: Any = columns, rows  # `Affine` accepts arrays, but its annotations allow only floats
    xs, ys = source.transform @ positions
    if source.crs and target.crs and source.crs != target.crs:
        xs, ys = _get_transformer(source.crs, target.crs).transform(xs, ys)
    target_columns, target_rows = ~target.transform @ (xs, ys)
    return np.stack([target_rows, target_columns])


@lru_cache(8)
def _get_transformer(source_crs: str, target_crs: str) -> Transformer:
    from pyproj import Transformer

    return Transformer.from_crs(source_crs, target_crs, always_xy=True)


def warp_plane(plane: np.ndarray, mesh: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the float32 `plane` resampled to `shape`.

    `mesh` has shape (2, MESH_CELL_COUNT + 1, MESH_CELL_COUNT + 1), and holds the rows and columns in `plane` of evenly
    spaced points of the result. An axis-aligned mesh is a Lanczos resize. For any other, `plane` is resized by Lanczos
    to twice the resolution of the result, and then sampled bilinearly.
    """
    from PIL import Image

    image = Image.fromarray(plane)
    height, width = shape
    diagonal_length = math.dist(mesh[:, 0, 0], mesh[:, -1, -1])
    pixel_size = diagonal_length / math.hypot(height, width)  # of the result, in pixels of `plane`
    if box := _find_axis_aligned_box(mesh, tolerance=MAX_RESIZE_ERROR * pixel_size):
        return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS, box))

    if pixel_size > 1.2:  # prevents aliasing
        reduced_size = round(image.width / pixel_size), round(image.height / pixel_size)
        image = image.resize(reduced_size, Image.Resampling.LANCZOS)
    image = image.resize((2 * image.width, 2 * image.height), Image.Resampling.LANCZOS)
    quads = _build_quads(mesh, shape, image.height / plane.shape[0], image.width / plane.shape[1])
    return np.asarray(image.transform((width, height), Image.Transform.MESH, quads, Image.Resampling.BILINEAR))


def _find_axis_aligned_box(mesh: np.ndarray, tolerance: float) -> tuple[float, float, float, float] | None:
    """Return the (left, top, right, bottom) that `mesh` divides evenly, or None if it is rotated, flipped or curved."""
    rows, columns = mesh
    top, bottom, left, right = rows[0].mean(), rows[-1].mean(), columns[:, 0].mean(), columns[:, -1].mean()
    point_count = MESH_CELL_COUNT + 1
    even_mesh = np.meshgrid(np.linspace(top, bottom, point_count), np.linspace(left, right, point_count), indexing="ij")
    if top < bottom and left < right and np.abs(mesh - even_mesh).max() < tolerance:
        return tuple(np.round([left, top, right, bottom], 3))
    return None


def _build_quads(
    mesh: np.ndarray, shape: Shape, row_scale: float, column_scale: float
) -> list[tuple[tuple[int, int, int, int], list[float]]]:
    """Return each cell of `mesh` as Pillow takes it: a box in the result, and a quadrilateral in the scaled source."""
    # The corners of a box must be integers, so the mesh is interpolated to the nearest pixel corners.
    ys, xs = (np.linspace(0, size, MESH_CELL_COUNT + 1).round().astype(int) for size in shape)
    row_weights, column_weights = (
        np.maximum(1 - np.abs(edges[:, None] * MESH_CELL_COUNT / edges[-1] - np.arange(MESH_CELL_COUNT + 1)), 0)
        for edges in (ys, xs)
    )
    source_rows, source_columns = (row_weights @ coordinates @ column_weights.T for coordinates in mesh)
    points = np.stack([source_columns * column_scale, source_rows * row_scale], 2)
    quads = []
    for row, column in product(range(MESH_CELL_COUNT), repeat=2):
        left, top, right, bottom = xs[column], ys[row], xs[column + 1], ys[row + 1]
        if top < bottom and left < right:
            corners = points[[row, row + 1, row + 1, row], [column, column, column + 1, column + 1]]
            quads.append(((left, top, right, bottom), corners.ravel().tolist()))
    return quads
