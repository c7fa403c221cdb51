"""Reading a guide by window, resampled to any grid that is aligned with the input."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..fill_nodata import fill_gaps
from ..grid import Grid, Window, compute_block_means
from ..scene.bands import Band
from ..scene.pixels import read_unsaturated
from .registration import MAX_SHIFT, TiePoint, interpolate_shifts
from .warp import MESH_CELL_COUNT, transform_pixel_coordinates, warp_plane

STRIP_HEIGHT = 256
MAX_CACHED_STRIPS = 6
MAX_VALUES_PER_READ = 1 << 24
LANCZOS_RADIUS = 3
MIN_VALID_WEIGHT = 0.3  # a resampled pixel is valid if valid pixels contribute more than this to it


class TargetGrid(NamedTuple):
    """A grid that is aligned with the input: its pixel size and its top left corner, in input pixels."""

    pixel_size: float
    row: float = 0
    column: float = 0


@dataclass(frozen=True, eq=False)
class Guide:
    """The bands of a higher-resolution image, and their position relative to the input."""

    bands: tuple[Band, ...]  # on one grid
    input_grid: Grid
    name: str
    projection: np.ndarray | None = None  # (channels, bands): reduces the bands to the number that a model takes
    tie_points: tuple[TiePoint, ...] = ()  # corrections to the georeferencing
    tie_point_spacing: float = 1.0  # in input pixels

    @property
    def grid(self) -> Grid:
        return self.bands[0].grid

    @property
    def channel_count(self) -> int:
        """The number of channels after `projection`."""
        return len(self.bands if self.projection is None else self.projection)

    @cached_property
    def overlap(self) -> Window:
        """The bounding window of the guide within the input, in input pixels."""
        height, width = self.grid.shape
        fractions = np.linspace(0, 1, 21)
        rows, columns = np.meshgrid(fractions * height, fractions * width)
        positions = transform_pixel_coordinates(self.grid, self.input_grid, rows, columns).reshape(2, -1)
        positions = positions[:, np.isfinite(positions).all(0)]
        if not positions.size:
            return Window(0, 0, 0, 0)
        return _compute_bounding_window(positions.round(3)).intersect_window(Window.from_shape(self.input_grid.shape))

    @cached_property
    def resolution_ratio(self) -> float:
        """The width of an input pixel in guide pixels, at the centre of the overlap."""
        row, column = (sum(span) / 2 for span in self.overlap.spans)
        rows, columns = row + np.array([0, 1, 0]), column + np.array([0, 0, 1])
        corners = transform_pixel_coordinates(self.input_grid, self.grid, rows, columns)
        jacobian = corners[:, 1:] - corners[:, :1]
        return math.sqrt(abs(np.linalg.det(jacobian)))

    def compute_mesh(self, window: Window, target: TargetGrid) -> np.ndarray:
        """Return the guide's pixel coordinates for a mesh over `window` of `target`, as `warp_plane` takes them."""
        rows = np.linspace(window.top, window.bottom, MESH_CELL_COUNT + 1) * target.pixel_size + target.row
        columns = np.linspace(window.left, window.right, MESH_CELL_COUNT + 1) * target.pixel_size + target.column
        mesh = np.stack(np.meshgrid(rows, columns, indexing="ij"))
        if self.tie_points:
            shifts = interpolate_shifts(self.tie_points, self.tie_point_spacing, *mesh.reshape(2, -1))
            mesh += shifts.reshape(mesh.shape)
        return transform_pixel_coordinates(self.input_grid, self.grid, *mesh)


class GuideReader:
    """Resamples a guide to windows of `target` that lie within `region`. It is thread-safe.

    A guide that is much finer than `target` is first decimated by block means. The decimated pixels are cached in
    strips, so that adjacent tiles share a read.
    """

    def __init__(self, guide: Guide, target: TargetGrid, region: Window) -> None:
        self._guide = guide
        self._target = target
        target_pixel_size = guide.resolution_ratio * target.pixel_size  # in guide pixels
        self._decimation = max(int(target_pixel_size / 1.5), 1)
        self._filter_radius = math.ceil(LANCZOS_RADIUS * max(target_pixel_size / self._decimation, 1)) + 1
        self._full_window = Window.from_shape(guide.grid.shape)

        # The shift can vary between the points of the region's mesh.
        shift_margin = math.ceil(MAX_SHIFT * guide.resolution_ratio / self._decimation) if guide.tie_points else 0
        extent = _compute_bounding_window(self._compute_mesh(region)).expand_window(self._filter_radius + shift_margin)
        self._extent = extent.intersect_window(self._full_window.scale_down(self._decimation))  # in decimated pixels
        self._lock = threading.Lock()
        self._get_strip = lru_cache(MAX_CACHED_STRIPS)(self._read_strip)

    def sample_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the guide in `window` as (channels, rows, columns) with gaps filled, and a mask of valid pixels."""
        mesh = self._compute_mesh(window)
        source_window = _compute_bounding_window(mesh).expand_window(self._filter_radius)
        pixels = self._read_decimated(source_window)
        is_source_valid = ~np.isnan(pixels).any(0)
        if not is_source_valid.any():
            return np.zeros((len(pixels), *window.shape), np.float32), np.zeros(window.shape, bool)

        mesh -= np.reshape([source_window.top, source_window.left], (2, 1, 1))
        if is_source_valid.all():
            is_valid = np.ones(window.shape, bool)
        else:
            is_valid = warp_plane(is_source_valid.astype(np.float32), mesh, window.shape) > MIN_VALID_WEIGHT
        return np.stack([warp_plane(plane, mesh, window.shape) for plane in fill_gaps(pixels)]), is_valid

    def _compute_mesh(self, window: Window) -> np.ndarray:
        return self._guide.compute_mesh(window, self._target) / self._decimation

    def _read_decimated(self, window: Window) -> np.ndarray:
        """Return `window` of the decimated guide, with NaN where it is missing."""
        pixels = np.full((self._guide.channel_count, *window.shape), np.nan, np.float32)
        available = window.intersect_window(self._extent)
        if available.is_empty:
            return pixels
        for strip_index in range(available.top // STRIP_HEIGHT, (available.bottom - 1) // STRIP_HEIGHT + 1):
            with self._lock:
                strip_window, strip = self._get_strip(strip_index)
            overlap = strip_window.intersect_window(available)
            pixels[overlap.to_slices(window)] = strip[overlap.to_slices(strip_window)]
        return pixels

    def _read_strip(self, strip_index: int) -> tuple[Window, np.ndarray]:
        guide, decimation = self._guide, self._decimation
        top = strip_index * STRIP_HEIGHT
        strip_window = self._extent.intersect_window(self._extent._replace(top=top, bottom=top + STRIP_HEIGHT))
        strip = np.empty((guide.channel_count, *strip_window.shape), np.float32)
        values_per_column = STRIP_HEIGHT * decimation**2 * len(guide.bands)
        for part in strip_window.split_window(STRIP_HEIGHT, max(MAX_VALUES_PER_READ // values_per_column, 1)):
            pixels = read_unsaturated(guide.bands, part.scale_up(decimation).intersect_window(self._full_window))
            if decimation > 1:
                pixels = compute_block_means(pixels, decimation)
            if guide.projection is not None:
                pixels = np.einsum("kb,bij->kij", guide.projection, pixels)
            strip[part.to_slices(strip_window)] = pixels
        return strip_window, strip


def _compute_bounding_window(positions: np.ndarray) -> Window:
    """Return the smallest window that contains `positions`, whose first axis holds rows and columns."""
    rows, columns = positions
    return Window(math.floor(rows.min()), math.ceil(rows.max()), math.floor(columns.min()), math.ceil(columns.max()))
