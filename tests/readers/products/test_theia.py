"""Sentinel-2 L2A products from Theia."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from product_support import PRODUCT_DIRECTORY, open_upscaled, read_cloud_mask
from support import TEN_BANDS, average_blocks, compute_max_difference, read_raster, read_valid_mask

pytestmark = [pytest.mark.eager_backend, pytest.mark.usefixtures("shared_directory")]


def test_20m_grid_with_offset_origin():
    _, product = sorted((PRODUCT_DIRECTORY / "theia").iterdir())
    with open_upscaled(product, 1) as output:
        assert (output.descriptions, output.nodata, output.scales[0]) == (TEN_BANDS, -10000, 1e-4)
        assert compute_max_difference(output.read(7), read_raster(next(product.glob("*_B8.tif")))[0]) == 0
        sharpened_pixels = output.read([8])[:, 1:255, 1:255]
        coarse_pixels = read_raster(next(product.glob("*_B8A.tif")))[:, 1:, 1:]
        assert np.corrcoef(average_blocks(sharpened_pixels, 2).ravel(), coarse_pixels.ravel())[0, 1] > 0.95
        assert not read_valid_mask(output.name)[7, 255].any()


def test_product_without_images_is_an_error(assert_upscale_fails):
    product, _ = sorted((PRODUCT_DIRECTORY / "theia").iterdir())
    assert "no band files" in assert_upscale_fails(product)
    assert "no band files" in assert_upscale_fails(next(product.iterdir()))


def test_any_clm_bit_is_cloud():
    original = next((PRODUCT_DIRECTORY / "theia").glob("SENTINEL2B*"))
    product = Path(shutil.copytree(original, "theia", copy_function=shutil.copyfile))
    with rasterio.open(next(product.rglob("*CLM_R1.tif")), "r+") as mask_file:
        mask_file.write(np.tile(np.arange(256, dtype="uint8"), (1, 256, 1)))
    assert (read_cloud_mask(product) == (np.arange(256) > 0)).all()
