"""Sentinel-2 products in the SAFE layout."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from product_support import (
    LOSSLESS_JP2,
    PRODUCT_DIRECTORY,
    open_bicubic,
    open_upscaled,
    read_reflectance,
)
from support import (
    BANDS_10M,
    BANDS_20M,
    TEN_BANDS,
    compute_max_difference,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    write_band_files,
    write_raster,
)

from geosr import open_scene, upscale_file

pytestmark = pytest.mark.eager_backend

SAFE_DIRECTORY = PRODUCT_DIRECTORY / "s2_safe"
EXTENT_METRES = 960


def build_safe(shared_directory, baseline):
    """Write a product with real metadata of `baseline` and validation pixels, whose first columns are nodata.

    Return its directory, and the reflectance of each band by name.
    """
    (template,) = SAFE_DIRECTORY.glob(f"*MSIL*_{baseline}*.SAFE")
    (metadata_path,) = template.glob("MTD_MSIL*.xml")
    product = Path("é dossier", template.name)
    product.mkdir(parents=True)
    (product / metadata_path.name).write_bytes(b"\xef\xbb\xbf" + metadata_path.read_bytes().replace(b"\n", b"\r\n"))

    planes = {}
    for resolution, band_names in ((10, BANDS_10M), (20, BANDS_20M)):
        pixels = read_raster(shared_directory / "imagery" / "validation" / "sentinel2" / f"chile_{resolution}m.tif")
        size = EXTENT_METRES // resolution
        planes |= dict(zip(band_names, pixels[:, :size, :size], strict=True))
    planes["B01"] = planes["B02"][::6, ::6]
    planes["SCL"] = np.where(np.indices((48, 48))[0] < 10, 9, 4).astype("uint8")

    suffix, profile = (".tif", {}) if baseline == "N0400" else (".jp2", LOSSLESS_JP2)
    for stem in re.findall(r"<IMAGE_FILE>(.*?)</", metadata_path.read_text()):
        band_name, file_resolution = re.search(r"_(\w{3})(?:_(\d0)m)?$", stem).groups()
        if band_name not in planes:
            continue
        resolution = EXTENT_METRES // len(planes[band_name])
        if file_resolution is None or int(file_resolution) == resolution:
            pixels = planes[band_name] + (1000 if baseline >= "N04" and band_name != "SCL" else 0)
            pixels[:, : len(pixels) // 16] = 0
            write_raster(product / f"{stem}{suffix}", pixels, transform=make_utm_transform(resolution), **profile)
    return product, {band_name: plane / 1e4 for band_name, plane in planes.items()}


@pytest.mark.parametrize("baseline", ["N0214", "N0400", "N0509_R029", "N0509_R079"])
def test_default_output_is_ten_bands_of_reflectance(shared_directory, baseline):
    product, expected_reflectance = build_safe(shared_directory, baseline)
    with open_upscaled(product) as output:
        assert (output.descriptions, output.transform, output.nodata) == (TEN_BANDS, make_utm_transform(5), 0)
        assert (read_valid_mask(output.name) == (np.arange(192) >= 12)).all()
        reflectance = read_reflectance(output)
    for band_name, plane in zip(TEN_BANDS, reflectance, strict=True):
        expected = expected_reflectance[band_name]
        assert plane[:, 24:].mean() == pytest.approx(expected[:, len(expected) // 8 :].mean(), abs=1e-3)

    valid_reflectance = reflectance[:, :, 12:]
    with open_upscaled(product, reflectance=True) as output:
        assert (output.dtypes[0], output.scales[0], output.offsets[0]) == ("float32", 1, 0)
        assert math.isnan(output.nodata)
        float_reflectance = output.read()[:, :, 12:].clip(valid_reflectance.min())
    assert compute_max_difference(float_reflectance, valid_reflectance) < 0.6e-4


def test_directory_zip_and_metadata_file_give_same_output(shared_directory):
    product, _ = build_safe(shared_directory, "N0509_R029")
    archive = shutil.make_archive("download", "zip", product.parent)
    output_path = upscale_file(product / "MTD_MSIL2A.xml", model="bicubic")
    assert output_path == product.absolute().with_name(f"{product.stem}_x4.tif")
    expected = read_raster(output_path)
    assert compute_max_difference(read_raster(upscale_file(archive, model="bicubic")), expected) == 0
    assert compute_max_difference(read_raster(upscale_file(product, "directory.tif", model="bicubic")), expected) == 0


def test_cloud_mask_classification_and_60m_band(shared_directory):
    product, expected_reflectance = build_safe(shared_directory, "N0509_R029")
    with open_upscaled(product, bands=["red", "B1", "scl"], mask_clouds=True, backend="torch") as output:
        expected_steps = "sharpen x3 by the 10 m bands, then sharpen x2 by the 10 m bands, then default x2"
        assert json.loads(output.tags()["GEOSR_STEPS"])[1] == ["B01", expected_steps]
        assert (read_valid_mask(output.name)[0, :, 12:] == (np.arange(192) >= 40)[:, None]).all()
        assert set(np.unique(output.read(3))) == {0, 4, 9}
        expected_mean = expected_reflectance["B01"][4:, 1:].mean()
        assert read_reflectance(output)[1, 48:, 12:].mean() == pytest.approx(expected_mean, abs=1e-4)


def test_damaged_product_is_an_error(shared_directory, assert_upscale_fails):
    product, _ = build_safe(shared_directory, "N0509_R029")
    archive = shutil.make_archive("half", "zip", product.parent)
    os.truncate(archive, os.path.getsize(archive) // 2)
    assert "truncated" in assert_upscale_fails(archive)

    (red_path,) = product.rglob("*B04_10m.jp2")
    os.truncate(red_path, red_path.stat().st_size * 3 // 4)
    assert red_path.name in assert_upscale_fails(product, "-m", "bicubic")

    (swir_path,) = product.rglob("*B11_20m.jp2")
    swir_path.unlink()
    assert swir_path.name in assert_upscale_fails(product)
    assert open_bicubic(product, bands=["B02"]).count == 1

    os.truncate(product / "MTD_MSIL2A.xml", 33 << 20)
    assert "exceeds the size limit" in assert_upscale_fails(product)


@pytest.mark.usefixtures("shared_directory")
def test_product_without_images_is_an_error(assert_upscale_fails):
    products = list(SAFE_DIRECTORY.glob("*.SAFE"))
    assert products
    for product in products:
        assert "no band files" in assert_upscale_fails(product)


def test_missing_or_corrupt_metadata_is_an_error(assert_upscale_fails):
    write_band_files("in/X.SAFE/GRANULE/IMG_DATA")
    assert "X.SAFE has no MTD" in assert_upscale_fails("in", "--recursive")

    Path("in/X.SAFE/MTD_MSIL1C.xml").write_text(" ".join(map(str, range(5000))))
    archive = Path(shutil.make_archive("product", "zip", "in/X.SAFE", "MTD_MSIL1C.xml"))
    content = archive.read_bytes()
    archive.write_bytes(content[:60] + bytes(10) + content[70:])
    assert "damaged" in assert_upscale_fails(archive)


@pytest.mark.usefixtures("shared_directory")
def test_real_zipped_l1c_product():
    (archive,) = SAFE_DIRECTORY.glob("*.zip")
    height, width = open_scene(archive).bands[0].grid.shape
    with open_upscaled(archive) as output:
        assert (output.descriptions, set(output.scales), set(output.offsets)) == (TEN_BANDS, {1e-4}, {0})
        assert output.shape == (2 * height, 2 * width)


def test_early_l2a_element_names_and_sen2cor_baseline(shared_directory):
    product, _ = build_safe(shared_directory, "N0214")
    original_bands = open_scene(product).bands
    metadata_path = product / "MTD_MSIL2A.xml"
    xml = metadata_path.read_text().replace("IMAGE_FILE>", "IMAGE_FILE_2A>").replace(">02.14<", ">99.99<")
    metadata_path.write_text(re.sub(r"(?<=[</])(BOA|AOT|WVP)_QUANT", r"L2A_\1_QUANT", xml))
    expected = [(band.name, band.scale, 0) for band in original_bands]
    assert [(band.name, band.scale, band.offset) for band in open_scene(product).bands] == expected
    assert original_bands[0].saturated == 65535
