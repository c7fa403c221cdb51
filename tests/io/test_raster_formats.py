"""Raster formats, georeferencing and masks, including truncated and unsupported files."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer, RPCTransformer
from scipy.ndimage import binary_fill_holes
from support import (
    SHARED_DIRECTORY,
    assert_cog,
    average_blocks,
    compute_max_difference,
    load_pixels,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_raster,
)

from geosr import open_scene, upscale_file

SAMPLE_DIRECTORY = SHARED_DIRECTORY / "formats" / "rasters"
SAMPLE_NAMES = [
    str(path.relative_to(SAMPLE_DIRECTORY))
    for path in sorted(SAMPLE_DIRECTORY.rglob("*.*"))
    if path.suffix not in (".xml", ".msk", ".tfw")
]
EXPECTED_ERRORS = {
    "complex64.tif": "complex",
    "complex_int16_gcps.tif": "complex",
    "netcdf_subdatasets.nc": "several rasters",
}


def compute_corner_coordinates(dataset, scale):
    """Return the map coordinates of three input pixel corners, or None if `dataset` is not georeferenced."""
    rows, columns = np.array([0, 2, 2]) * scale, np.array([0, 0, 3]) * scale
    gcps = dataset.gcps[0]
    if gcps or dataset.rpcs:
        with GCPTransformer(gcps) if gcps else RPCTransformer(dataset.rpcs) as transformer:
            return np.array(transformer.xy(rows + 50 * scale, columns + 50 * scale, offset="ul"))
    return None if dataset.transform.is_identity else np.array(dataset.transform @ (columns, rows))


def assert_metadata_preserved(source, output, sample_name):
    assert output.shape == (2 * source.height, 2 * source.width)
    for attribute in ("dtypes", "scales", "offsets", "crs"):
        assert getattr(output, attribute) == getattr(source, attribute), attribute
    is_planetscope = "AnalyticMS" in sample_name  # whose band order is known
    assert output.descriptions == (("blue", "green", "red", "nir") if is_planetscope else source.descriptions)
    assert str(output.nodata) == str(source.nodata)
    if source.gcps[0]:
        assert output.gcps[1] == source.gcps[1]
    expected_coordinates = compute_corner_coordinates(source, 1)
    if expected_coordinates is None:
        assert output.transform.is_identity
    else:
        np.testing.assert_allclose(compute_corner_coordinates(output, 2), expected_coordinates, rtol=1e-8)


def assert_pixels_preserved(source, output, sample_name):
    source_pixels, output_pixels = source.read(), output.read()
    is_valid = read_valid_mask(source.name)
    if sample_name == "vrt/5band.vrt":  # GDAL ignores an alpha band among five bands, but geosr applies it
        is_valid[:] = source_pixels[4] > 0
    if sample_name == "worldfile.tif":  # a rotated scene whose black corners are not declared as nodata
        is_valid[:] = binary_fill_holes(source_pixels.any(0))
    assert (read_valid_mask(output.name) == repeat_pixels(is_valid, 2)).all()

    is_valid_block = average_blocks(is_valid, 8) == 1
    if "palette" in sample_name:
        assert (output_pixels == repeat_pixels(source_pixels, 2)).all()
        assert output.colormap(1) == source.colormap(1)
    elif is_valid_block.any():
        source_means = average_blocks(np.where(is_valid, source_pixels, 0), 8)
        output_means = average_blocks(np.where(repeat_pixels(is_valid, 2), output_pixels, 0), 16)
        mean_error = np.abs(output_means - source_means)[is_valid_block].mean()
        assert mean_error <= 0.06 * source_pixels[is_valid].std()


def load_uint8_pixels():
    return (load_pixels() // 16).astype("uint8")


@pytest.mark.usefixtures("shared_directory")
@pytest.mark.parametrize("sample_name", SAMPLE_NAMES or ["missing"])
def test_sample_gives_correct_output_or_expected_error(sample_name, assert_upscale_fails):
    path = SAMPLE_DIRECTORY / sample_name
    if sample_name in EXPECTED_ERRORS:
        assert EXPECTED_ERRORS[sample_name] in assert_upscale_fails(path)
        return
    with rasterio.open(path) as source:
        model = "bicubic" if source.width * source.height > 300_000 else "default"
        output_path = upscale_file(path, "out.tif", 2, model=model)
        assert_cog(output_path)
        with rasterio.open(output_path) as output:
            assert_metadata_preserved(source, output, sample_name)
            assert_pixels_preserved(source, output, sample_name)


@pytest.mark.usefixtures("shared_directory")
def test_subdataset_name_from_error_message_is_valid_input(assert_upscale_fails):
    message = assert_upscale_fails(SAMPLE_DIRECTORY / "netcdf_subdatasets.nc")
    subdataset_name = message.split("input: ")[1].split(" or ")[0]
    output_path = upscale_file(subdataset_name, "out/", 2)
    with rasterio.open(subdataset_name) as source, rasterio.open(output_path) as output:
        assert output.bounds == pytest.approx(source.bounds)
        assert output.scales == source.scales
    variable = subdataset_name.rpartition(":")[2]
    assert output_path.name == f"netcdf_subdatasets_{variable}_x2.tif"


def test_drone_photo_keeps_position(shared_directory):
    photo_path = shared_directory / "imagery" / "drone_photos" / "DJI_0024.JPG"
    output_path = upscale_file(photo_path, "out.tif", "1.1", model="bicubic", bands=[1])
    with rasterio.open(output_path) as output, rasterio.open(photo_path) as source:
        for key in ("EXIF_GPSLatitude", "EXIF_GPSLongitude", "EXIF_GPSAltitude"):
            assert output.tags()[key] == source.tags()[key]
        assert 'RelativeAltitude="+39.90"' in output.tags(ns="xml:XMP")["xml:XMP"]
    with tifffile.TiffFile(output_path) as tiff:
        assert b"RelativeAltitude" in tiff.pages.first.tags["XMP"].value


def test_pixel_is_point_does_not_shift_control_points():
    gcps = [GroundControlPoint(row, col, 10 + col / 100, 50 - row / 100) for row in (0, 64) for col in (0, 64)]
    tags = {"AREA_OR_POINT": "Point"}
    path = write_raster("in.tif", load_pixels(), gcps=gcps, transform=None, crs="EPSG:4326", tags=tags)
    with rasterio.open(path) as source, rasterio.open(upscale_file(path, model="bicubic")) as output:
        expected = [(gcp.row * 4, gcp.col * 4, gcp.x) for gcp in source.gcps[0]]
        assert [(gcp.row, gcp.col, gcp.x) for gcp in output.gcps[0]] == expected


def test_band_named_nir_is_not_alpha():
    pixels, band_names = load_uint8_pixels(), ["red", "green", "blue", "nir"]
    pixels[3, :9] = 0
    output_path = upscale_file(write_raster("in.tif", pixels, band_names, photometric="RGB", alpha="YES"))
    expected = read_raster(upscale_file(write_raster("untagged.tif", pixels, band_names)))
    assert read_valid_mask(output_path).all()
    assert compute_max_difference(read_raster(output_path), expected) == 0


@pytest.mark.parametrize(
    ("band_name", "expected_kind"), [("Infrared", "continuous"), ("NIR1", "continuous"), ("Band 4", "alpha")]
)
def test_descriptive_name_overrides_alpha_tag(band_name, expected_kind):
    path = write_raster("in.tif", load_uint8_pixels(), ["a", "b", "c", band_name], photometric="RGB", alpha="YES")
    assert open_scene(path).bands[3].kind == expected_kind


def test_band_selection_without_alpha_keeps_mask():
    pixels = load_uint8_pixels()
    pixels[3] = 255 * (np.indices((64, 64))[0] > 9)
    path = write_raster("in.tif", pixels, photometric="RGB", alpha="YES")
    output_path = upscale_file(path, bands=[2, 1], model="bicubic")
    assert (read_valid_mask(output_path) == repeat_pixels(pixels[3] > 0, 4)).all()


def test_per_band_masks_are_not_merged():
    masks = np.indices((64, 64)) > 9
    path = write_raster("in.tif", load_pixels(count=2))
    write_raster("in.tif.msk", masks * np.uint8(255), tags={"INTERNAL_MASK_FLAGS_1": "0", "INTERNAL_MASK_FLAGS_2": "0"})
    assert (read_valid_mask(upscale_file(path, model="bicubic")) == repeat_pixels(masks, 4)).all()


def test_infinity_and_undeclared_float_nodata_do_not_spread():
    pixels = load_pixels(count=1).astype("float32")
    pixels[0, 5, 5] = np.inf
    pixels[0, 30, 30] = -3.4e38
    output_pixels = read_raster(upscale_file(write_raster("in.tif", pixels)), masked=True)
    assert output_pixels.mask.sum() == 32
    assert np.abs(output_pixels).max() < 1e4


@pytest.mark.parametrize("driver", ["PNG", "JPEG"])
def test_world_file_georeferences_image(driver):
    pixels = (load_pixels(count=3) // 8).astype("uint8")
    path = write_raster(f"in.{driver.lower()}", pixels, driver=driver, crs=None, worldfile="YES")
    with rasterio.Env(GDAL_PAM_ENABLED=False), rasterio.open(upscale_file(path, model="bicubic")) as output:
        assert output.bounds == (500_000, 4_999_360, 500_640, 5_000_000)


@pytest.mark.parametrize(
    ("file_name", "creation_options"),
    [
        ("a.img", {"driver": "ENVI"}),
        ("a.bil", {"driver": "EHdr"}),
        ("a.nc", {"driver": "netCDF", "format": "NC"}),
        ("a.nc", {"driver": "netCDF", "format": "NC4"}),
    ],
)
def test_truncated_raw_file_is_an_error(assert_upscale_fails, file_name, creation_options):
    pixels = load_pixels(count=1).astype("int16")
    rasterio.shutil.copy(write_raster("source.tif", pixels), file_name, **creation_options)
    rasterio.shutil.copy(file_name, "a.vrt", driver="VRT")
    assert compute_max_difference(read_raster(upscale_file(file_name, "out.tif", 1)), pixels) == 0
    os.truncate(file_name, os.path.getsize(file_name) - 200)
    assert file_name in assert_upscale_fails(file_name, "-m", "bicubic")
    assert file_name in assert_upscale_fails("a.vrt", "-m", "bicubic")


def test_truncated_compressed_erdas_file_is_an_error(assert_upscale_fails):
    pixels = load_pixels(300, 300)
    path = write_raster("in.img", pixels, driver="HFA", compressed="YES")
    assert compute_max_difference(read_raster(upscale_file(path, "out.tif", 1, model="bicubic")), pixels) == 0
    os.truncate(path, path.stat().st_size // 2)
    assert "truncated" in assert_upscale_fails(path, "--model", "bicubic")


def test_tiff_pages_are_bands_or_selectable_by_name(assert_upscale_fails):
    for page in load_pixels():
        tifffile.imwrite("stack.tif", page, append=True)
    expected = read_raster(upscale_file(write_raster("bands.tif", load_pixels()), model="bicubic"))
    assert compute_max_difference(read_raster(upscale_file("stack.tif", model="bicubic")), expected) == 0

    small_page = load_pixels(32, 32, 1)
    tifffile.imwrite("stack.tif", small_page[0], append=True)
    last_page_name = assert_upscale_fails("stack.tif").rstrip(".").split(" or ")[-1]
    output_path = upscale_file(last_page_name, "out/", 1)
    assert output_path.name == "stack_5_x1.tif"
    assert compute_max_difference(read_raster(output_path), small_page) == 0


@pytest.mark.parametrize("file_name", ["sentinel-10m.tif", "sentinel-12bands.tif", "s1a_south.tif"])
def test_name_that_resembles_sentinel1_is_not_radar(file_name):
    assert len(open_scene(write_raster(file_name, load_pixels())).bands) == 4


def test_radar_is_rejected(assert_upscale_fails):
    assert "radar" in assert_upscale_fails(write_raster("a.tif", load_pixels(count=2).astype("float32"), ["VV", "VH"]))
    assert "radar" in assert_upscale_fails(write_raster("s1a-iw-grd-vv-20200101.tiff", load_pixels(count=1)))


@pytest.mark.parametrize(("size", "band_count"), [(2_000_000_000, 1), (3_000_000, 1), (8, 3000)])
def test_oversized_input_is_rejected(assert_upscale_fails, size, band_count):
    bands = '<VRTRasterBand dataType="UInt16"/>' * band_count
    Path("big.vrt").write_text(f'<VRTDataset rasterXSize="{size}" rasterYSize="{size}">{bands}</VRTDataset>')
    assert "the limit" in assert_upscale_fails("big.vrt")
