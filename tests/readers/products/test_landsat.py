"""Landsat products of Collections 1 and 2."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from product_support import PRODUCT_DIRECTORY, open_bicubic, open_upscaled, read_cloud_mask, read_reflectance
from support import (
    compute_max_difference,
    load_band,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_raster,
)

from geosr import open_scene
from geosr.scene.clouds import find_cloud_mask

pytestmark = pytest.mark.eager_backend

LANDSAT_DIRECTORY = PRODUCT_DIRECTORY / "landsat"


@pytest.mark.usefixtures("shared_directory")
def test_level2_uses_level2_metadata_group():
    (product,) = LANDSAT_DIRECTORY.glob("LC08_L2SP*")
    for source in (product, *product.glob("*_MTL.*")):
        with open_upscaled(source) as output:
            assert output.descriptions == tuple(f"SR_B{number}" for number in range(1, 8))
            assert (set(output.scales), set(output.offsets)) == ({2.75e-5}, {-0.2})
            assert output.tags()["AREA_OR_POINT"] == "Point"


@pytest.mark.usefixtures("shared_directory")
def test_level2_temperature_and_cloud_mask():
    (product,) = LANDSAT_DIRECTORY.glob("LC08_L2SP*")
    (flags,) = read_raster(next(product.glob("*QA_PIXEL.TIF")))
    with (
        open_upscaled(product, bands=["nir", "ST_B10", "qa_pixel"], mask_clouds=True) as output,
        rasterio.open(next(product.glob("*SR_B5.TIF"))) as nir_file,
    ):
        assert (output.descriptions[0], output.bounds) == ("SR_B5", nir_file.bounds)
        assert (output.offsets[1], output.units[1]) == (149, "K")
        assert (output.read(3) == repeat_pixels(flags, 2)).all()
        is_clear_and_valid = (flags & 0b11110 == 0) & (nir_file.read(1) > 0)
        assert ((output.read(1) > 0) == repeat_pixels(is_clear_and_valid, 2)).all()


@pytest.mark.usefixtures("shared_directory")
@pytest.mark.parametrize("pattern", ["LC08_L1TP*_02_T1", "LC08_L1TP*_01_T1", "LC09*.tar"])
def test_level1_is_corrected_for_sun_elevation(pattern):
    (product,) = LANDSAT_DIRECTORY.glob(pattern)
    metadata = (product if product.is_file() else next(product.glob("*MTL.txt"))).read_bytes()
    sun_elevation = float(re.search(rb"SUN_ELEVATION = ([\d.]+)", metadata)[1])
    sine = math.sin(math.radians(sun_elevation))
    with open_bicubic(product) as output:
        assert (output.count, output.nodata) == (7, 0)
        assert not read_valid_mask(output.name)[:, 0, 0].any()
        assert (output.scales[3], output.offsets[3]) == pytest.approx((2e-5 / sine, -0.1 / sine))
    assert open_bicubic(product, bands=["pan"]).descriptions == ("B8",)


def test_panchromatic_band_has_separate_grid(assert_upscale_fails):
    for band_name in ("B3", "B4"):
        write_raster(f"bands/LC08_L1TP_x_{band_name}.TIF", load_band("B04", 32, 32), transform=make_utm_transform(30))
    pan_origin = (500_007.5, 4_999_992.5)
    write_raster("bands/LC08_L1TP_x_B8.TIF", load_band("B04", 63, 63), transform=make_utm_transform(15, *pan_origin))
    assert open_bicubic("bands").transform == make_utm_transform(15)
    assert open_bicubic("bands", bands=["pan"]).transform == make_utm_transform(7.5, *pan_origin)
    assert "line up" in assert_upscale_fails("bands", "--bands", "B4,B8")


def test_landsat5_has_different_band_numbers():
    file_names = {number: f"LT05_L2SP_x_SR_B{number}.TIF" for number in (1, 2, 3, 4, 5, 7)}
    metadata_lines = [
        "GROUP = PRODUCT_CONTENTS",
        *(f'FILE_NAME_SR_B{number} = "{file_name}"' for number, file_name in file_names.items()),
        "GROUP = IMAGE_ATTRIBUTES",
        'SPACECRAFT_ID = "LANDSAT_5"',
        'SENSOR_ID = "TM"',
        "GROUP = LEVEL2_SURFACE_REFLECTANCE_PARAMETERS",
        *(f"REFLECTANCE_MULT_BAND_{number} = 2.75e-05" for number in file_names),
        *(f"REFLECTANCE_ADD_BAND_{number} = -0.2" for number in file_names),
    ]
    for file_name in file_names.values():
        write_raster(f"scène/{file_name}", load_pixels(count=1) + 7000, transform=make_utm_transform(30))
    Path("scène/LT05_L2SP_x_MTL.txt").write_text("\r\n".join(metadata_lines), "utf-8-sig")
    assert open_bicubic("scène", bands=["red", "nir", "swir22"]).descriptions == ("SR_B3", "SR_B4", "SR_B7")


@pytest.mark.usefixtures("shared_directory")
def test_two_products_in_one_directory(run_geosr):
    for product in LANDSAT_DIRECTORY.glob("LC08*_02_T1"):
        shutil.copytree(product, "both", dirs_exist_ok=True, copy_function=shutil.copyfile)
    records = run_geosr("upscale", "both", "-m", "bicubic", "-o", "out/", "--json").records
    assert [len(read_raster(record["output"])) for record in records] == [7, 7]


@pytest.mark.usefixtures("shared_directory")
def test_single_quality_file_is_not_interpolated():
    (flags_path,) = LANDSAT_DIRECTORY.glob("LC08*_02_T1/*AEROSOL.TIF")
    assert (open_upscaled(flags_path).read() == repeat_pixels(read_raster(flags_path), 2)).all()


@pytest.mark.usefixtures("shared_directory")
def test_collection1_bands_and_bqa():
    (product,) = LANDSAT_DIRECTORY.glob("*_01_T1")
    scene = open_scene(product)
    assert [band.name for band in scene.bands if not band.is_auxiliary] == [f"B{number}" for number in range(1, 8)]
    assert scene.find_band("pan").is_auxiliary
    assert scene.find_band("pan").grid.transform.a == 15

    # USGS's codes for clear, possible cloud, cloud, shadow, snow and cirrus, followed by a missing value.
    codes = np.array([2720, 2752, 2800, 2976, 3744, 6816, np.nan])
    assert find_cloud_mask(scene).is_clear(codes).tolist() == [True, True, False, False, True, False, True]
    (flags,) = read_raster(next(product.glob("*BQA.TIF")))
    assert (read_cloud_mask(product) == np.isin(flags, (2800, 2976, 3008, 6816))).all()


@pytest.mark.usefixtures("shared_directory")
@pytest.mark.parametrize("pattern", ["LE07_L1TP*", "LE07_L2SP*", "LT05_L2SP*"])
def test_real_landsat5_and_landsat7_products(pattern):
    (product,) = LANDSAT_DIRECTORY.glob(pattern)
    is_level1 = "L1" in pattern
    (red_path,) = (path for path in product.glob("*_B3.TIF") if "_GM_" not in path.name)
    (red_pixels,) = read_raster(red_path)
    for source in (product, *product.glob("*_MTL.*"), *product.glob("*[1R]_stac.json")):
        with open_upscaled(source, 1) as output:
            assert (output.count, output.nodata) == (6, 0)
            assert compute_max_difference(output.read(3), red_pixels) == 0
            if not (is_level1 and "_stac" in source.name):  # a level 1 item has no units
                assert 0.01 < np.median(read_reflectance(output)[2][red_pixels > 0]) < 0.6

    scene = open_scene(product)
    pan_band = scene.find_band("pan")
    assert scene.find_band("lwir").unit
    assert (pan_band is not None and pan_band.is_auxiliary) == is_level1


@pytest.mark.parametrize(
    ("band_name", "nodata", "clear_code", "cloud_code"),
    [("pixel_qa", 1, 322, 480), ("pixel_qa", 1, 21824, 22280), ("fmask", 0, 5, 2), ("Fmask", 255, 32, 4)],
)
def test_quality_bands_with_same_name_and_different_codes(band_name, nodata, clear_code, cloud_code):
    flags = np.where(np.tri(8), cloud_code, clear_code).astype("uint16")
    assert (read_cloud_mask(write_raster("in.tif", flags, [band_name], nodata=nodata)) == np.tri(8)).all()
