"""The footprint of a grid in longitude and latitude, as GeoJSON."""

import math
from typing import Any

import numpy as np
from rasterio.crs import CRS

from ..grid import Grid


def build_footprint(grid: Grid) -> dict[str, Any]:
    """Return the `geometry` and `bbox` members of a GeoJSON feature.

    A footprint that crosses the antimeridian is split there. The geometry is None if the grid is not on the Earth.
    """
    bounds = _compute_geographic_bounds(grid)
    if bounds is None:
        return {"geometry": None}
    west, south, east, north = bounds
    longitude_ranges = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    polygons = [
        [[[left, south], [right, south], [right, north], [left, north], [left, south]]]
        for left, right in longitude_ranges
    ]
    geometry: dict[str, Any]
    if len(polygons) == 1:
        geometry = {"type": "Polygon", "coordinates": polygons[0]}
    else:
        geometry = {"type": "MultiPolygon", "coordinates": polygons}
    return {"geometry": geometry, "bbox": list(bounds)}


def _compute_geographic_bounds(grid: Grid) -> tuple[float, float, float, float] | None:
    """Return west, south, east and north within [-180, 180] and [-90, 90], or None if they are undefined."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    crs = CRS.from_wkt(grid.crs) if grid.crs else None
    if grid.transform is None or crs is None or not (crs.is_geographic or crs.is_projected):
        return None
    height, width = grid.shape
    corners = [grid.transform @ (column, row) for column in (0, width) for row in (0, height)]
    xs, ys = zip(*corners, strict=True)
    try:
        transformer = Transformer.from_crs(grid.crs, "OGC:CRS84", always_xy=True)
        west, south, east, north = transformer.transform_bounds(min(xs), min(ys), max(xs), max(ys))
    except ProjError:  # the CRS of another celestial body
        return None
    if not np.isfinite([west, south, east, north]).all():
        return None
    # A geographic grid may span longitudes 0 to 360, or extend half a pixel past a pole.
    if east - west >= 360:
        west, east = -180, 180
    west -= 360 * math.floor((west + 180) / 360)
    east -= 360 * math.ceil((east - 180) / 360)
    return west, max(south, -90), east, min(north, 90)
