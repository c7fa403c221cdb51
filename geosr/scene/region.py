"""Converting a region, given as bounds or as a vector file, to pixel coordinates and windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..grid import ALIGNMENT_TOLERANCE, Grid, Window
from ..options import RegionSpec
from .bands import PixelSource, Scene
from .crs import get_world_width
from .vectors import GeometryArray, VectorFeatures, read_features

if TYPE_CHECKING:
    from shapely import Geometry

EDGE_TOLERANCE = 1e-6  # in pixels; bounds on the edge of a pixel must not include the adjacent pixel
MIN_SEGMENT_COUNT = 128  # outlines are densified, because straight edges become curves when they are projected
EMPTY_WINDOW = Window(0, 0, 0, 0)


def load_region_features(region: RegionSpec) -> VectorFeatures:
    """Return the features of the region's vector file, or its bounds as one rectangular feature."""
    import shapely

    if region.bounds is None:
        return read_features(region.aoi or "")
    west, south, east, north = region.bounds
    if region.geographic and west > east:  # the bounds cross the antimeridian
        east += 360
    return VectorFeatures(np.array([shapely.box(west, south, east, north)]), "OGC:CRS84" if region.geographic else None)


def compute_feature_windows(grid: Grid, features: VectorFeatures) -> list[Window]:
    """Return the bounding window of each feature within `grid`. It is empty for a feature outside the grid."""
    import shapely

    geometries = project_to_pixels(grid, features)
    height, width = grid.shape
    intersections = shapely.intersects(shapely.box(0, 0, width, height), geometries)
    full_window = Window.from_shape(grid.shape)
    return [
        compute_bounding_window(geometry).intersect_window(full_window) if intersects_grid else EMPTY_WINDOW
        for geometry, intersects_grid in zip(geometries, intersections, strict=True)
    ]


def compute_region_window(grid: Grid, features: VectorFeatures, notes: list[str]) -> Window:
    """Return the bounding window of the features that intersect `grid`, or raise `InputError` if none does.

    If some features are outside the grid, append their count to `notes`.
    """
    windows = [window for window in compute_feature_windows(grid, features) if not window.is_empty]
    if not windows:
        hint = "" if features.crs else "; if it is in longitude and latitude, add --geographic or give its file a CRS"
        raise InputError(f"The region lies outside the scene{hint}.")
    feature_count = len(features.geometries)
    if outside_count := feature_count - len(windows):
        notes.append(f"Features off the scene: {outside_count} of {feature_count}.")
    return Window.compute_union(windows)


def compute_bounding_window(geometry: Geometry | None) -> Window:
    """Return the smallest window of at least one pixel that contains `geometry`, which is in pixel coordinates.

    The window is empty if `geometry` is None or empty.
    """
    if geometry is None or geometry.is_empty:
        return EMPTY_WINDOW
    left, top = (math.floor(edge + EDGE_TOLERANCE) for edge in geometry.bounds[:2])
    right, bottom = (math.ceil(edge - EDGE_TOLERANCE) for edge in geometry.bounds[2:])
    return Window(top, max(bottom, top + 1), left, max(right, left + 1))


def merge_polygons(geometries: GeometryArray) -> GeometryArray:
    """Return the union of `geometries` as disjoint polygons. Points and lines are dropped."""
    import shapely

    parts = shapely.get_parts(shapely.union_all(geometries))
    return parts[shapely.area(parts) > 0]


def project_to_pixels(grid: Grid, features: VectorFeatures) -> GeometryArray:
    """Return the geometries of `features` in (column, row) coordinates of `grid`.

    A geometry that is outside the domain of the grid's CRS becomes None. Raise `InputError` if `grid` is not
    georeferenced, or if there is no transformation between the two CRSs.
    """
    import shapely

    if grid.transform is None or (features.crs and not grid.crs):
        raise InputError("--bounds and --aoi need a scene with a transform and a CRS.")
    # The "structure" method keeps both loops of a self-intersecting outline.
    geometries = shapely.make_valid(features.geometries, method="structure")
    lengths = np.nan_to_num(shapely.length(geometries))
    geometries = shapely.segmentize(geometries, np.where(lengths > 0, lengths / MIN_SEGMENT_COUNT, 1))

    points, geometry_indexes = shapely.get_coordinates(geometries, return_index=True)
    world_width = None
    if features.crs and grid.crs:
        points = _transform_points(points, features.crs, grid.crs)
        world_width = get_world_width(grid.crs)
    min_x, max_x = sorted((grid.transform @ corner)[0] for corner in ((0, 0), grid.shape[::-1]))

    is_unprojectable = []
    for vertices in np.split(points, np.searchsorted(geometry_indexes, range(1, len(geometries)))):  # views
        is_finite = np.isfinite(vertices).all(1)
        is_unprojectable.append(not is_finite.any())
        vertices[~is_finite] = vertices[is_finite][0] if is_finite.any() else 0
        if world_width and len(vertices):
            _unwrap_x_coordinates(vertices[:, 0], world_width, min_x, max_x)

    geometries = shapely.set_coordinates(geometries, np.column_stack(~grid.transform @ tuple(points.T)))
    geometries[is_unprojectable] = None
    return shapely.make_valid(geometries, method="structure")


def _transform_points(points: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    import pyproj

    xs, ys = points[:, 0], points[:, 1]
    try:
        if pyproj.CRS(source_crs).is_geographic and np.abs(ys).max() > 90:
            raise InputError("The region has latitudes beyond 90 degrees; give longitude first, then latitude.")
        return np.column_stack(pyproj.Transformer.from_crs(source_crs, target_crs, always_xy=True).transform(xs, ys))
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"The region cannot be projected to the scene's CRS ({error}).") from None


def _unwrap_x_coordinates(xs: np.ndarray, world_width: float, min_x: float, max_x: float) -> None:
    """Make `xs` continuous across the antimeridian, and move them to the grid's range `min_x` to `max_x`, in place.

    A grid's longitudes may run from 0 to 360, or beyond 180. Shifts are exact multiples of `world_width`, so that
    rings stay closed.
    """
    xs += world_width * np.round((np.unwrap(xs, period=world_width) - xs) / world_width)
    if not min_x <= xs.min() <= xs.max() <= max_x:
        distance_between_centres = (xs.min() + xs.max() - (min_x + max_x)) / 2
        xs -= world_width * np.round(distance_between_centres / world_width)


@dataclass(frozen=True)
class WrappedSource:
    """A global raster repeated three times from west to east, so that a window can cross its seam."""

    source: PixelSource
    width: int  # of one repetition

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        return np.concatenate([self.source.read(indexes, part) for part in self._split_at_seams(window)], -1)

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return np.concatenate([self.source.read_valid(index, part) for part in self._split_at_seams(window)], -1)

    def _split_at_seams(self, window: Window) -> list[Window]:
        """Return the windows of `source` that make up `window`, from west to east."""
        source_columns = window._replace(left=0, right=self.width)
        parts = (window.translate_window(0, -copy * self.width).intersect_window(source_columns) for copy in range(3))
        return [part for part in parts if not part.is_empty]


def wrap_across_seam(scene: Scene, region: RegionSpec) -> Scene:
    """Return `scene` extended east and west if it is global and `region` crosses its seam, or else unchanged."""
    if not all(_is_global(band.grid) for band in scene.bands):
        return scene
    grid = scene.bands[0].grid
    feature_windows = map(compute_bounding_window, project_to_pixels(grid, load_region_features(region)))
    window = Window.compute_union([window for window in feature_windows if not window.is_empty] or [EMPTY_WINDOW])
    crosses_seam = window.left < 0 or window.right > grid.shape[1]
    if window.is_empty or window.shape[1] > grid.shape[1] or not crosses_seam:
        return scene
    bands = []
    for band in scene.bands:
        height, width = band.grid.shape
        extended_grid = band.grid.crop_grid(Window(0, height, -width, 2 * width))
        bands.append(replace(band, source=WrappedSource(band.source, width), grid=extended_grid))
    return scene.with_bands(bands, "The region crosses the scene's seam, so it is read from both edges of the scene.")


def _is_global(grid: Grid) -> bool:
    """Return whether `grid` is not rotated and spans 360 degrees of longitude."""
    if grid.transform is None or grid.transform.b or grid.transform.d:
        return False
    world_width = get_world_width(grid.crs)
    if world_width is None:
        return False
    return abs(world_width / abs(grid.transform.a) - grid.shape[1]) < 5 * ALIGNMENT_TOLERANCE
