"""Georeferencing an xarray object by rioxarray's conventions."""

from typing import Any

from ..grid import Grid


def assign_grid(data: Any, grid: Grid, y_dim: str = "y", x_dim: str = "x") -> Any:
    """Return a Dataset or DataArray with the grid's coordinates, CRS and transform.

    A rotated grid gets no coordinates, because they cannot be one-dimensional.
    """
    from rioxarray.rioxarray import affine_to_coords

    transform = grid.transform
    if transform is not None and transform.b == transform.d == 0:
        height, width = grid.shape
        data = data.assign_coords(affine_to_coords(transform, width, height, x_dim=x_dim, y_dim=y_dim))
    data = data.rio.set_spatial_dims(x_dim, y_dim)
    if grid.crs:
        data = data.rio.write_crs(grid.crs)
    return data if transform is None else data.rio.write_transform(transform)
