"""Scenes whose pixels are NumPy arrays in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..grid import Grid, Window
from ..scene.bands import IDENTITY_PLACEMENT, Band, Scene


@dataclass(frozen=True, eq=False)
class NumpySource:
    """A `PixelSource` that holds one (rows, columns) array for each band index. It has no mask."""

    planes: dict[int, np.ndarray]

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        rows, columns = slice(window.top, window.bottom), slice(window.left, window.right)
        return np.stack([self.planes[index][rows, columns] for index in indexes])

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return np.ones(window.shape, bool)


def create_array_scene(
    name: str, pixels: np.ndarray, band_names: Sequence[str | None] = (), grid: Grid | None = None
) -> Scene:
    """Return a scene of `pixels`, which has shape (bands, rows, columns). Nothing is inferred about the bands."""
    source = NumpySource(dict(enumerate(pixels, 1)))
    grid = grid or Grid(pixels.shape[1:])
    band_names = band_names or [None] * len(pixels)
    bands = (Band(source, index, grid, pixels.dtype.name, band_name) for index, band_name in enumerate(band_names, 1))
    return Scene(name=name, location=name, bands=tuple(bands))


def replace_band_pixels(bands: Sequence[Band], pixels: np.ndarray) -> list[Band]:
    """Return copies of `bands` that read from `pixels`, which has NaN where missing and no georeferencing."""
    source = NumpySource(dict(enumerate(pixels, 1)))
    grid = Grid(pixels.shape[1:])
    return [
        replace(
            band,
            source=source,
            index=index,
            grid=grid,
            nodata=None,
            mask="none",
            alpha_index=0,
            native_placement=IDENTITY_PLACEMENT,
            is_auxiliary=False,
        )
        for index, band in enumerate(bands, 1)
    ]
