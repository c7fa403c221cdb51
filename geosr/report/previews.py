"""The views of a crop as 8-bit RGB images. All views of one crop have the same stretch."""

import numpy as np

from ..scene.bands import Band
from .comparison import Views

PALETTES = {"True colour": ("red", "green", "blue"), "False colour": ("nir", "red", "green")}


def render_colour_previews(crop: Views, bands: list[Band]) -> dict[str, Views]:
    """Return the views in each palette that `bands` support, stretched to the percentiles of the input."""
    roles = [band.role for band in bands]
    indexes_by_palette = {
        name: [roles.index(role) for role in palette_roles]
        for name, palette_roles in PALETTES.items()
        if set(palette_roles) <= set(roles)
    }
    if not indexes_by_palette:
        indexes_by_palette["First bands"] = [0, 1, 2] if len(bands) > 2 else [0, 0, 0]
    previews = {}
    for name, band_indexes in indexes_by_palette.items():
        low, high = np.nanpercentile(crop["Input"][band_indexes], (0.5, 99.5), (1, 2), keepdims=True)
        previews[name] = _stretch_views(crop, band_indexes, low, high, gamma=0.75)
    return previews


def render_grey_preview(crop: Views, band_index: int) -> Views:
    """Return one band, unclipped and with its dark values brightened, since the input's stretch would hide a rim."""
    planes = [pixels[band_index] for pixels in crop.values()]
    return _stretch_views(crop, [band_index] * 3, np.nanmin(planes), np.nanmax(planes), gamma=0.4)


def _stretch_views(crop: Views, band_indexes: list[int], low: np.ndarray, high: np.ndarray, gamma: float) -> Views:
    """Return each view as a uint8 array of shape (rows, columns, 3)."""
    images = {}
    for view, pixels in crop.items():
        normalized = np.clip((pixels[band_indexes] - low) / (high - low + 1e-20), 0, 1)
        images[view] = (np.nan_to_num(normalized**gamma) * 255).astype(np.uint8).transpose(1, 2, 0)
    return images
