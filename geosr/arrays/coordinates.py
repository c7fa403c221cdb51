"""Deriving a `Grid` from the coordinates and attributes of an xarray object."""

import math

import numpy as np
import xarray
from affine import Affine
from rasterio.crs import CRS

from ..errors import InputError
from ..grid import ALIGNMENT_TOLERANCE, Grid

XarrayObject = xarray.DataArray | xarray.Dataset


def infer_grid(data: XarrayObject, y: str, x: str) -> Grid:
    """Return the grid of `data`, whose spatial dimensions are named `y` and `x`.

    Raise `InputError` if it has control points or RPCs, or if its coordinates are uneven or ambiguous.
    """
    shape = data.sizes[y], data.sizes[x]
    transform, crs = data.rio.transform(recalc=min(shape) > 1), data.rio.crs
    if data.rio.get_gcps() or data.rio.get_rpcs():
        raise InputError("An array with control points or RPCs cannot be upscaled; use upscale_file, or warp it first.")
    for dimension in (y, x):
        if not _is_evenly_spaced(data[dimension].values):
            raise InputError(f"The {dimension} coordinates must be evenly spaced.")
    if x in data.coords and y in data.coords and _has_corner_coordinates(data, transform, x, y):
        transform = Affine.translation(*_get_half_pixel(data, transform)) @ transform
    if not crs and "epsg" in data.coords:
        crs = CRS.from_epsg(int(data.epsg.values.flat[0]))
    return Grid(shape, None if transform.is_identity else transform, crs.to_wkt() if crs else None)


def _is_evenly_spaced(coordinates: np.ndarray) -> bool:
    if len(coordinates) <= 2:
        return True
    steps = np.diff(coordinates)
    max_deviation = np.abs(np.cumsum(steps - steps.mean())).max()
    return not max_deviation > 5 * ALIGNMENT_TOLERANCE * abs(steps.mean())


def _get_transform_attribute(data: XarrayObject) -> Affine | None:
    return Affine(*tuple(data.attrs["transform"])[:6]) if "transform" in data.attrs else None


def _get_half_pixel(data: XarrayObject, transform: Affine) -> tuple[float, float]:
    """Return the x and y offset from the corner to the centre of a pixel, at the resolution before any `coarsen`."""
    original_transform = _get_transform_attribute(data) or transform
    return original_transform.a / 2, original_transform.e / 2


def _has_corner_coordinates(data: XarrayObject, transform: Affine, x: str, y: str) -> bool:
    """Return whether the coordinates are pixel corners, as stackstac's are by default, and not pixel centres.

    Arithmetic drops stackstac's `transform` attribute but keeps its `epsg` coordinate. Raise `InputError` if the
    attribute is lost and the coordinates could be either.
    """
    first_x, first_y = float(data[x][0]), float(data[y][0])
    if original_transform := _get_transform_attribute(data):
        coarsening = transform.a / original_transform.a  # `coarsen` averages the coordinates of this many pixels
        first_column = (first_x - original_transform.c) / original_transform.a - (coarsening - 1) / 2
        return _is_near_integer(coarsening) and _is_near_integer(first_column)
    if "epsg" not in data.coords:
        return False
    column, row = first_x / transform.a, first_y / transform.e
    if _is_near_integer(column) and _is_near_integer(row):  # stackstac snaps edges to multiples of the pixel size
        return True
    has_geotransform = any("GeoTransform" in coordinate.attrs for coordinate in data.coords.values())
    are_snapped_centres = _is_near_integer(column + 0.5) and _is_near_integer(row + 0.5)
    if has_geotransform or (are_snapped_centres and not _is_on_asset_pixel_edge(data, first_x)):
        return False
    raise InputError(
        "This stackstac array has lost its attributes, and its coordinates may be pixel corners or centres; "
        "restore them with `.assign_attrs(transform=stack.transform)`."
    )


def _is_on_asset_pixel_edge(data: XarrayObject, x: float) -> bool:
    """Return whether `x` is a pixel edge of the STAC assets. Landsat's edges are at the centres of a snapped grid."""
    asset_transform = data.coords["proj:transform"].values.flat[0] if "proj:transform" in data.coords else ()
    # stackstac may store the list as a set, so the position of each coefficient is unknown.
    coefficients = list(asset_transform) if isinstance(asset_transform, set | list | tuple) else []
    pixel_size = abs(data.rio.resolution(recalc=True)[0])
    return pixel_size in coefficients and any(_is_near_integer((value - x) / pixel_size) for value in coefficients)


def _is_near_integer(value: float) -> bool:
    return math.isclose(value, round(value), rel_tol=0, abs_tol=1e-3)
