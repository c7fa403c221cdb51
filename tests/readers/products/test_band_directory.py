"""Directories of band files without product metadata."""

import numpy as np
import pytest
from product_support import LOSSLESS_JP2, PRODUCT_DIRECTORY, open_bicubic, open_upscaled, read_reflectance
from support import (
    BANDS_10M,
    TEN_BANDS,
    compute_max_difference,
    load_band,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_band_files,
    write_raster,
)

from geosr import upscale_file

pytestmark = pytest.mark.eager_backend


@pytest.mark.usefixtures("shared_directory")
def test_aws_files_have_undeclared_nodata():
    directory = PRODUCT_DIRECTORY / "s2_aws_jp2_T01WCQ_20230603"
    expected_mask = repeat_pixels(read_raster(directory / "B04.jp2") > 0, 2)
    for source in (directory, directory / "B04.jp2"):
        with open_bicubic(source) as output:
            assert (read_valid_mask(output.name) == expected_mask).all()
    scl_path = directory / "SCL.jp2"
    assert (open_upscaled(scl_path).read() == repeat_pixels(read_raster(scl_path), 2)).all()


@pytest.mark.parametrize(
    "name_template",
    ["{}.jp2", "T32TMT_20180422T102031_{}.tif", "T32TMT_20180422T102031_{}_10m.tif", "download.{}.tif", "R10m/{}.TIF"],
)
def test_naming_conventions_give_same_output(name_template):
    profile = LOSSLESS_JP2 if name_template.endswith("jp2") else {}
    expected = read_raster(upscale_file(write_band_files("reference"), None, 2, model="bicubic"))
    with open_bicubic(write_band_files("bands", name_template=name_template, **profile)) as output:
        assert (output.descriptions, set(output.scales)) == (TEN_BANDS, {1e-4})
        assert compute_max_difference(output.read(), expected) == 0


def test_common_names_and_short_names():
    for band_name, common_name in zip(BANDS_10M, ("blue", "green", "red", "nir"), strict=True):
        write_raster(f"common/{common_name}.tif", load_band(band_name))
        write_raster(f"short/s.{band_name.replace('0', '').lower()}.tif", load_band(band_name))
    assert open_bicubic("common", bands=["B4"]).descriptions == ("red",)
    assert open_bicubic("short").descriptions == BANDS_10M


def test_gdal_band_descriptions_are_band_names():
    wavelengths = {4: 665, 3: 560, 2: 490, 8: 842}
    descriptions = [f"B{number}, central wavelength {wavelength} nm" for number, wavelength in wavelengths.items()]
    path = write_raster("in.tif", load_pixels(), descriptions)
    assert open_bicubic(path, bands=["b02", "NIR"]).descriptions == (descriptions[2], descriptions[3])


def test_copernicus_browser_units():
    for band_name in BANDS_10M:
        pixels = (load_band(band_name) * 6.5535).astype("uint16")
        write_raster(f"browser/2022-04-30_Sentinel-2_L2A_{band_name}_(Raw).tiff", pixels)
    blue_reflectance = read_reflectance(open_bicubic("browser"))[0]
    assert blue_reflectance.mean() == pytest.approx(load_band("B02").mean() / 1e4, abs=1e-4)


def test_bright_bands_need_explicit_units(assert_upscale_fails):
    directory = write_band_files("bright", offset=1000)
    assert set(open_bicubic(directory).scales) == {1}
    assert "--units" in assert_upscale_fails(directory, "--reflectance")
    assert set(open_bicubic(directory, units="dn+1000").offsets) == {-0.1}


def test_interpolated_nodata_edge_does_not_hide_offset(assert_upscale_fails):
    edge_ramp = np.clip(np.arange(64) / 2 - 3, 0, 1)
    with_offset, without_offset = "S2A_MSIL2A_N0509_kept", "S2A_MSIL2A_N0509_removed"
    for directory, offset in ((with_offset, 1000), (without_offset, 0)):
        for band_name in BANDS_10M:
            write_raster(f"{directory}/{band_name}.tif", ((load_band(band_name) + offset) * edge_ramp).astype("uint16"))
    assert set(open_bicubic(with_offset).offsets) == {-0.1}
    red_reflectance = open_bicubic(with_offset, reflectance=True).read(3)
    assert red_reflectance[:, 20:].mean() == pytest.approx(load_band("B04")[:, 10:].mean() / 1e4, abs=1e-3)
    assert "in doubt" in assert_upscale_fails(without_offset, "--reflectance")


def test_landsat_units_apply_only_to_original_integers():
    for band_name in ("SR_B3", "SR_B4"):
        write_raster(f"original/download.{band_name}.tif", load_band("B04") + 7500)
        write_raster(f"converted/download.{band_name}.tif", load_band("B04") / 1e4)
    assert open_bicubic("original").offsets[0] == -0.2
    assert open_bicubic("original/download.SR_B4.tif").offsets[0] == -0.2
    assert open_bicubic("converted").offsets[0] == 0


@pytest.mark.parametrize(
    "profile",
    [{"transform": make_utm_transform(20, x=500_004)}, {"transform": make_utm_transform(20), "crs": "EPSG:32633"}],
)
def test_misaligned_band_is_an_error(assert_upscale_fails, profile):
    write_raster(write_band_files("bands") / "B11.tif", load_band("B11"), **profile)
    assert "B11 does not line up" in assert_upscale_fails("bands")


def test_bands_of_several_scenes_are_an_error(assert_upscale_fails):
    write_band_files("mixed", name_template="june_{}.tif")
    write_band_files("mixed", name_template="july_{}.tif")
    assert "several scenes" in assert_upscale_fails("mixed")


def test_cloud_masking_without_quality_band_is_an_error(assert_upscale_fails):
    assert "QA_PIXEL" in assert_upscale_fails(write_band_files("bands"), "--mask-clouds")
