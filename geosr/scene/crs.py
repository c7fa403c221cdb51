"""Properties of coordinate reference systems, and pixel sizes in metres."""

import math
from functools import lru_cache

from ..grid import Grid

METRES_PER_DEGREE = 111_320
EARTH_RADIUS_METRES = 6_378_137
WEB_MERCATOR_METHOD = "Popular Visualisation Pseudo Mercator"


@lru_cache(32)
def is_geographic(crs: str) -> bool:
    """Return whether the coordinates of `crs`, given as WKT, are longitude and latitude."""
    # Every run calls this. rasterio is already loaded by then, whereas importing pyproj would delay start-up.
    from rasterio.crs import CRS

    return bool(CRS.from_user_input(crs).is_geographic)


@lru_cache(32)
def is_web_mercator(crs: str) -> bool:
    """Return whether `crs`, given as WKT, uses the Web Mercator projection."""
    import pyproj

    try:
        horizontal_crs = pyproj.CRS(crs).to_2d()
    except pyproj.exceptions.CRSError:
        return False
    if horizontal_crs.is_bound and horizontal_crs.source_crs:  # its operation is a datum shift, not the projection
        horizontal_crs = horizontal_crs.source_crs
    projection = horizontal_crs.coordinate_operation
    return projection is not None and projection.method_name == WEB_MERCATOR_METHOD


def get_world_width(crs: str | None) -> float | None:
    """Return the extent of 360 degrees of longitude in the x unit of `crs`, or None if it varies with latitude."""
    if crs and is_geographic(crs):
        return 360
    if crs and is_web_mercator(crs):
        return 2 * math.pi * EARTH_RADIUS_METRES
    return None


def compute_pixel_size_metres(grid: Grid) -> float | None:
    """Return the nominal north-south size of a pixel, or None if `grid` has no transform or no CRS."""
    if grid.transform is None or grid.crs is None:
        return None
    size = math.hypot(grid.transform.b, grid.transform.e)
    return size * METRES_PER_DEGREE if grid.crs and is_geographic(grid.crs) else size


def compute_ground_resolution(grid: Grid) -> float | None:
    """Return the result of `compute_pixel_size_metres`, corrected for the scale distortion of Web Mercator."""
    size = compute_pixel_size_metres(grid)
    if size and grid.transform and grid.crs and is_web_mercator(grid.crs):
        return size / math.cosh(grid.transform.f / EARTH_RADIUS_METRES)
    return size
