"""The output's grid, derived from `--scale` or `--resolution`."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from affine import Affine

from ..errors import InputError
from ..grid import Grid, Window
from ..options import MAX_SCALE, Options
from .steps import Extent

PIXEL_TOLERANCE = 1e-6  # a pixel coordinate this close to an integer is treated as that integer


@dataclass(frozen=True)
class OutputGrid:
    """The output grid of a whole scene, before cropping to a region."""

    scale: Fraction
    grid: Grid
    extent: Extent = Extent()  # the area that `grid` covers, relative to the input grid


def compute_output_grid(input_grid: Grid, options: Options, default_scale: Fraction) -> OutputGrid:
    """Return the grid that `options` request. Raises InputError if `--resolution` does not suit `input_grid`."""
    if options.resolution:
        return _compute_grid_at_resolution(input_grid, options.resolution)
    scale = Fraction(1) if options.features else options.scale_fraction or default_scale
    return OutputGrid(scale, input_grid.scale_grid(scale))


def _compute_grid_at_resolution(input_grid: Grid, resolution: float) -> OutputGrid:
    """Return a grid that covers `input_grid` with square pixels of exactly `resolution` CRS units."""
    source = input_grid.transform
    if source is None or input_grid.crs is None:
        raise InputError("--resolution needs a scene with a transform and a CRS; use --scale.")
    row_scale = math.hypot(source.b, source.e) / resolution
    column_scale = math.hypot(source.a, source.d) / resolution
    scale = Fraction(row_scale).limit_denominator(1000)
    if not 1 <= scale <= MAX_SCALE:
        pixel_size = row_scale * resolution
        raise InputError(
            f"--resolution is in the CRS's units, and must be from {pixel_size / MAX_SCALE:g} to {pixel_size:g} "
            f"for this scene, not {resolution:g}."
        )

    is_integer_scale = all(abs(value - round(value)) < PIXEL_TOLERANCE for value in (row_scale, column_scale))
    if source.b == source.d == 0:
        target = _create_axis_aligned_transform(source, resolution, snap_origin=not is_integer_scale)
    else:
        a, d = source.a / column_scale, source.d / column_scale
        b, e = source.b / row_scale, source.e / row_scale
        target = Affine(a, b, source.c, d, e, source.f)

    input_height, input_width = input_grid.shape
    far_corner = ~target @ source @ (input_width, input_height)
    width, height = (math.ceil(edge - PIXEL_TOLERANCE * (edge if is_integer_scale else 1)) for edge in far_corner)
    (left, top), (right, bottom) = (~source @ target @ corner for corner in ((0, 0), (width, height)))
    grid = replace(input_grid.remap_grid((height, width), top, left, row_scale, column_scale), transform=target)
    if is_integer_scale:
        return OutputGrid(scale, grid)
    extent = Extent(top / input_height, bottom / input_height, left / input_width, right / input_width)
    return OutputGrid(scale, grid, extent)


def _create_axis_aligned_transform(source: Affine, resolution: float, snap_origin: bool) -> Affine:
    """Return `source` at `resolution`. With `snap_origin`, pixel edges lie on multiples of `resolution`."""
    x_step, y_step = math.copysign(resolution, source.a), math.copysign(resolution, source.e)
    x, y = source.c, source.f
    if snap_origin:
        x = math.floor(x / x_step + PIXEL_TOLERANCE) * x_step
        y = math.floor(y / y_step + PIXEL_TOLERANCE) * y_step
    return Affine(x_step, 0, x, 0, y_step, y)


def map_window_to_output(window: Window, input_grid: Grid, output_grid: OutputGrid) -> Window:
    """Return the smallest window of `output_grid` that covers `window` of `input_grid`."""
    edges = []
    extent_ranges = output_grid.extent[:2], output_grid.extent[2:]
    for axis, (extent_start, extent_end) in enumerate(extent_ranges):
        input_size, output_size = input_grid.shape[axis], output_grid.grid.shape[axis]
        start, end = (
            (edge / input_size - extent_start) / (extent_end - extent_start) * output_size
            for edge in window.spans[axis]
        )
        edges += [math.floor(start + PIXEL_TOLERANCE), math.ceil(end - PIXEL_TOLERANCE)]
    return Window(*edges).intersect_window(Window.from_shape(output_grid.grid.shape))
