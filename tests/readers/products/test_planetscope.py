"""PlanetScope analytic images."""

import shutil

import numpy as np
import pytest
import rasterio
from product_support import PRODUCT_DIRECTORY, open_upscaled, read_cloud_mask
from support import compute_max_difference, load_pixels, read_raster, write_raster

from geosr import open_scene

pytestmark = pytest.mark.eager_backend

SCENE_ID = "20200814_024229_65_2278_3B"


def test_band_order_overrides_wrong_color_tags(shared_directory):
    (sample_path,) = (shared_directory / "formats" / "rasters").glob("planet_*.tif")
    path = shutil.copyfile(sample_path, sample_path.name.removeprefix("planet_"))
    assert compute_max_difference(open_upscaled(path, 1, bands=["red", "nir"]).read(), read_raster(path)[2:]) == 0


@pytest.mark.usefixtures("shared_directory")
def test_udm2_and_metadata_are_read_with_image(run_geosr):
    sample_directory = PRODUCT_DIRECTORY / "planetscope_udm2_without_image"
    mask = read_raster(sample_directory / f"{SCENE_ID}_udm2_clip.tif", window=((1000, 1064), (1000, 1064)))
    mask[:6, :5] = np.eye(6, dtype="uint8")[:, 1:, None]  # one row for each class other than clear
    write_raster(f"in/{SCENE_ID}_udm2_clip.tif", mask)
    shutil.copy(next(sample_directory.glob("*.xml")), "in")
    image_path = write_raster(f"in/{SCENE_ID}_AnalyticMS_clip.tif", load_pixels())
    assert (read_cloud_mask(image_path) == mask[2:6].any(0)).all()

    (record,) = run_geosr("upscale", "in", "-m", "bicubic", "-o", "out/", "--json").records
    with rasterio.open(record["output"]) as output:
        assert output.descriptions == ("blue", "green", "red", "nir")
        assert output.scales[0] == pytest.approx(2.160684e-5)

    surface_reflectance_path = write_raster(f"in/{SCENE_ID}_AnalyticMS_SR_8b_clip.tif", load_pixels(count=8))
    red_band = open_scene(surface_reflectance_path).find_band("red")
    assert (red_band.index, red_band.scale, red_band.nodata) == (6, 1e-4, 0)
