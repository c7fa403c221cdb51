"""Steps that read bands at their native resolution.

A file may store a coarse band with repeated pixels, such as a 20 m band in a 10 m stack. Its native grid is then
coarser than its file grid.
"""

from collections.abc import Sequence

from ..grid import Grid, Placement, Shape, Window
from ..scene.bands import Band, get_placement
from .steps import Coarsen, Read, Step, frame_step, resample_nearest


def compute_native_placement(band: Band, grid: Grid) -> Placement:
    """Return the placement of the native pixels of `band` on `grid`."""
    file_on_grid, native_on_file = get_placement(band, grid), band.native_placement
    return Placement(
        file_on_grid.step * native_on_file.step,
        file_on_grid.row + file_on_grid.step * native_on_file.row,
        file_on_grid.column + file_on_grid.step * native_on_file.column,
    )


def build_native_step(bands: Sequence[Band]) -> Step:
    """Return a step for `bands` on their native grid. They must have the same file grid and native placement."""
    read_step = Read(tuple(bands))
    factor, row, column = bands[0].native_placement
    if factor == 1:
        return read_step
    height, width = read_step.shape[0] - row, read_step.shape[1] - column
    padded_shape = height + -height % factor, width + -width % factor
    return Coarsen(frame_step(read_step, (-row, -column), padded_shape), factor)


def build_guide_step(guide_bands: Sequence[Band], coarse_placement: Placement, coarse_shape: Shape) -> Step:
    """Return a step for `guide_bands` over the extent of a coarse image that is at `coarse_placement` on their grid."""
    guide_shape = Window.from_shape(coarse_shape).scale_up(coarse_placement.step).shape
    return frame_step(Read(tuple(guide_bands)), (-coarse_placement.row, -coarse_placement.column), guide_shape)


def repeat_onto_grid(read_step: Read, grid: Grid) -> Step:
    """Return `read_step` resampled onto `grid` by nearest neighbour."""
    factor, row, column = get_placement(read_step.bands[0], grid)
    repeated = resample_nearest(read_step, Window.from_shape(read_step.shape).scale_up(factor).shape)
    return frame_step(repeated, (row, column), grid.shape)
