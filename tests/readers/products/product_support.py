"""Helpers for the tests of product readers."""

import numpy as np
import rasterio
from support import SHARED_DIRECTORY

from geosr import open_scene, upscale_file
from geosr.grid import Window
from geosr.scene.clouds import find_cloud_mask
from geosr.scene.pixels import read_bands

PRODUCT_DIRECTORY = SHARED_DIRECTORY / "formats" / "products"
LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}


def open_upscaled(source, scale=2, **options):
    """Upscale `source` to out.tif, and return the open output dataset."""
    return rasterio.open(upscale_file(source, "out.tif", scale, overwrite=True, **options))


def open_bicubic(source, scale=2, **options):
    """Like `open_upscaled`, but faster, for tests that do not depend on the model."""
    return open_upscaled(source, scale, model="bicubic", **options)


def read_reflectance(dataset):
    """Return the pixels of `dataset` with its scales and offsets applied."""
    return dataset.read() * np.array(dataset.scales)[:, None, None] + np.array(dataset.offsets)[:, None, None]


def read_cloud_mask(source):
    """Return True for each pixel of `source` that --mask-clouds would mask."""
    cloud_mask = find_cloud_mask(open_scene(source))
    (flags,) = read_bands([cloud_mask.band], Window.from_shape(cloud_mask.band.grid.shape))
    return ~cloud_mask.is_clear(flags)
