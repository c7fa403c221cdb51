"""The step that masks pixels outside polygons. shapely and rasterio are imported lazily, since few plans need them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from ..grid import Window
from ..scene.region import compute_bounding_window
from .steps import Step, StepInputs, UnaryStep

if TYPE_CHECKING:
    import shapely

type PolygonArray = NDArray[np.object_]  # one-dimensional, of shapely.Polygon in (column, row) pixel coordinates


@dataclass(frozen=True, eq=False)
class Clip(UnaryStep):
    """Sets a pixel to NaN if its centre is outside `polygons`, which must not overlap.

    It requests only the polygons' bounding windows from its source, so the model runs on no tile between polygons.
    """

    polygons: PolygonArray

    def get_inputs(self, window: Window) -> StepInputs:
        import shapely

        visible_parts = shapely.intersection(self._find_intersecting_polygons(window), _convert_to_polygon(window))
        part_windows = (compute_bounding_window(part).intersect_window(window) for part in visible_parts)
        return [(self.source, part_window) for part_window in part_windows if not part_window.is_empty]

    def traverse_steps(self, window: Window) -> Iterator[tuple[Step, Window]]:
        """Visit the source even if no polygon intersects `window`, so that callers find every step and model."""
        yield self, window
        corner_pixel = Window.from_shape((1, 1)).translate_window(window.top, window.left)
        for step, input_window in self.get_inputs(window) or [(self.source, corner_pixel)]:
            yield from step.traverse_steps(input_window)

    def compute_inside_mask(self, window: Window) -> np.ndarray:
        """Return a boolean array of `window`'s shape that is True where a pixel's centre is inside a polygon."""
        from rasterio.features import geometry_mask

        # Rasterize upside down, since GDAL treats the identity transform as a missing transform.
        flipped_transform = Affine(1, 0, window.left, 0, -1, window.bottom)
        polygons = self._find_intersecting_polygons(window)
        return geometry_mask(polygons, window.shape, flipped_transform, invert=True)[::-1].copy()

    def _find_intersecting_polygons(self, window: Window) -> PolygonArray:
        import shapely

        return self.polygons[shapely.intersects(_convert_to_polygon(window), self.polygons)]


def _convert_to_polygon(window: Window) -> shapely.Polygon:
    import shapely

    return shapely.box(window.left, window.top, window.right, window.bottom)
