"""Reading of a multi-page TIFF as one scene. Programs outside GIS often store each band as a page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..grid import Grid, Window
from ..scene.bands import Scene
from .limits import MAX_BAND_COUNT
from .raster import RasterFile
from .raster_metadata import create_multiple_rasters_error, open_first_page, open_raster


@dataclass(frozen=True)
class TiffPages:
    """A pixel source whose bands are the single-band pages of the TIFF at `path`."""

    path: str

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        return np.concatenate([self.get_page(index).read([1], window) for index in indexes])

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return self.get_page(index).read_valid(1, window)

    def get_page(self, page_number: int) -> RasterFile:
        return RasterFile(f"GTIFF_DIR:{page_number}:{self.path}")


def open_with_pages(source: RasterFile) -> Scene:
    """Return the scene of `source`. If it is a TIFF of single-band pages on one grid, each page becomes a band.

    Raises `InputError` if `source` has several pages of any other kind.
    """
    first_page, page_names = open_first_page(source)
    if not page_names:
        return first_page
    is_tiff = page_names[0].upper().startswith("GTIFF")
    if not is_tiff or len(page_names) > MAX_BAND_COUNT or len(first_page.bands) > 1:
        raise create_multiple_rasters_error(source.path, page_names)

    page_source = TiffPages(source.path)
    other_pages = [open_raster(page_source.get_page(number).path) for number in range(2, len(page_names) + 1)]
    grid = first_page.bands[0].grid
    compatible_grids = (grid, Grid(grid.shape))  # often only the first page is georeferenced
    if any(len(page.bands) > 1 or page.bands[0].grid not in compatible_grids for page in other_pages):
        raise create_multiple_rasters_error(source.path, page_names)
    bands = [
        replace(page.bands[0], source=page_source, index=number, grid=grid)
        for number, page in enumerate([first_page, *other_pages], 1)
    ]
    return first_page.with_bands(bands, f"The file's {len(bands)} pages are read as bands.")
