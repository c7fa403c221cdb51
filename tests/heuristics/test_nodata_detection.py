"""Nodata values, saturation flags and collars that no tag declares."""

import numpy as np
import pytest
import rasterio
import rioxarray
from scipy.ndimage import rotate
from support import (
    BANDS_10M,
    compute_max_difference,
    load_pixels,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_raster,
)

import geosr
from geosr import open_scene, upscale_file
from geosr.grid import Window
from geosr.io.raster import RasterFile
from geosr.scene.pixels import read_bands

CORNER_MASK = np.tri(64, k=-30, dtype=bool)
HOLE_MASK = np.pad(np.ones((3, 3), bool), ((30, 31), (40, 21)))
BORDER_MASK = ~np.pad(np.ones((56, 56), bool), 4)
RGB_PIXELS = (load_pixels(count=3) // 8).clip(1, 254).astype("uint8")


def upscale_bicubic(source, **options):
    return upscale_file(source, "out.tif", 2, model="bicubic", overwrite=True, **options)


def stretch_contrast(pixels, maximum):
    """Return `pixels` stretched to 0..`maximum`, with the darkest 10% and the brightest 5% clipped."""
    low, high = np.quantile(pixels, [0.1, 0.95], axis=(1, 2), keepdims=True)
    return ((pixels - low) / (high - low) * maximum).clip(0, maximum)


@pytest.fixture
def disable_full_reads(monkeypatch):
    """Treat every scene as too large to read completely."""
    monkeypatch.setattr("geosr.heuristics.sampling.MAX_FULL_READ_VALUES", 0)
    monkeypatch.setattr("geosr.heuristics.collar.MAX_VERIFICATION_VALUES", 0)


@pytest.mark.parametrize(
    ("pixels", "is_fill", "fill_value"),
    [
        (load_pixels(), CORNER_MASK, 0),
        (load_pixels(count=1), BORDER_MASK, 0),
        (load_pixels(), CORNER_MASK, 65535),
        ((load_pixels() / 1e4).astype("float32"), CORNER_MASK, 0),
        ((load_pixels() / 1e4).astype("float32"), HOLE_MASK, -9999),
        ((load_pixels() / 1e4).astype("float32"), HOLE_MASK, -1.5),
        (load_pixels().astype("int16"), HOLE_MASK, -32768),
        (load_pixels().astype("int16"), CORNER_MASK, 32767),
        (RGB_PIXELS, CORNER_MASK, 0),
        (RGB_PIXELS, BORDER_MASK, 255),
    ],
)
def test_undeclared_fill_matches_declared_nodata(pixels, is_fill, fill_value):
    pixels = np.where(is_fill, np.array(fill_value, pixels.dtype), pixels)
    expected = read_raster(upscale_bicubic(write_raster("declared.tif", pixels, nodata=fill_value)))
    with rasterio.open(upscale_bicubic(write_raster("undeclared.tif", pixels))) as file:
        assert file.nodata == fill_value
        assert compute_max_difference(file.read(), expected) == 0
        assert "taken as nodata" in file.tags()["GEOSR_NOTES"]


def test_zeros_inside_collar_remain_data_for_any_chunk_size_and_for_arrays():
    pixels = rotate(np.tile(RGB_PIXELS, (1, 3, 3)), 20, (1, 2), order=0)
    expected_mask = repeat_pixels(pixels.any(0), 2)
    pixels[:, 100:130, 110:140] = 0
    pixels[2, 60:70, 120:130] = 0

    single_chunk_result = read_raster(upscale_bicubic(write_raster("in.tif", pixels)))
    assert (read_valid_mask("out.tif") == expected_mask).all()

    chunked_result = read_raster(upscale_bicubic("in.tif", chunk=64))
    assert compute_max_difference(chunked_result, single_chunk_result) == 0
    assert (read_valid_mask("out.tif") == expected_mask).all()

    array_result = geosr.upscale(rioxarray.open_rasterio("in.tif"), 2, model="bicubic").values
    assert compute_max_difference(array_result, single_chunk_result) <= 1


@pytest.mark.usefixtures("disable_full_reads")
def test_collar_of_large_scene_is_detected_from_few_windows(monkeypatch):
    pixels = load_pixels(1500, 1500, 1)
    is_collar = np.tri(1500, k=-900, dtype=bool)
    pixels[:, is_collar] = 0
    pixels[:, 300:310, 1000:1010] = 0
    source = write_raster("in.tif", pixels, tiled=True)
    read_windows, original_read = [], RasterFile.read

    def record_read(file, indexes, window):
        read_windows.append(window)
        return original_read(file, indexes, window)

    monkeypatch.setattr(RasterFile, "read", record_read)
    bands = open_scene(source).bands
    assert 0 < sum(window.area for window in read_windows) < pixels.size / 5
    assert (np.isnan(read_bands(bands, Window.from_shape((1500, 1500)))) == is_collar).all()


@pytest.mark.usefixtures("disable_full_reads")
@pytest.mark.parametrize(("dtype", "expected_flag"), [("float32", -9999), ("uint16", 65535)])
def test_partly_sampled_scene_gets_default_flag(dtype, expected_flag):
    scene = open_scene(write_raster("in.tif", load_pixels(600, 600, 1).astype(dtype)))
    assert scene.bands[0].saturated == expected_flag


@pytest.mark.parametrize("band_names", [BANDS_10M, None])
def test_saturation_flag_is_detected_without_tags(band_names):
    pixels = load_pixels()
    pixels[2, 40, 40] = 65535
    assert open_scene(write_raster("in.tif", pixels, band_names, nodata=0)).bands[2].saturated == 65535


def test_zero_is_nodata_in_landsat_stack_without_tags():
    pixels = load_pixels()
    pixels[2, 40, 40] = 65535
    pixels[:, 20:22, 5:50] = 0
    output = upscale_bicubic(write_raster("LE07_L1TP_stack.tif", pixels))
    assert (read_valid_mask(output) == repeat_pixels(pixels > 0, 2)).all()


@pytest.mark.parametrize(
    "pixels",
    [
        stretch_contrast(load_pixels(count=3), 255).astype("uint8"),
        stretch_contrast(load_pixels(count=1), 3000).astype("uint16"),
        np.where(HOLE_MASK, 0, load_pixels()).astype("uint16"),
        np.concatenate([load_pixels(count=3), np.where(CORNER_MASK, 0, load_pixels(count=1))]).astype("uint16"),
        (load_pixels() // 200).astype("uint8"),
        (load_pixels()[3:] // 200).astype("uint8"),
        (load_pixels(count=1) // 100 + 90).astype("uint8"),
        repeat_pixels(load_pixels(32, 32)[3:] // 60, 2).astype("uint8"),
        load_pixels().astype("int16") - 1200,
        np.random.default_rng(0).normal(20, 1.5, (1, 64, 64)).astype("uint8"),
        np.zeros((1, 64, 64), "uint16"),
        np.full((3, 64, 64), 7, "uint8"),
        np.where(CORNER_MASK, 0, 3000).astype("uint16")[None],
        np.arange(9, dtype="uint8").reshape(1, 3, 3),
        np.indices((64, 64), "uint16") * 5,
    ],
)
def test_ordinary_imagery_is_not_detected_as_fill_or_categorical(pixels):
    for band in open_scene(write_raster("in.tif", pixels)).bands:
        assert band.kind == "continuous"
        assert band.nodata is None
        assert band.mask == "none"
        assert band.saturated is None


@pytest.mark.parametrize("declared_nodata", [None, 0])
def test_nodata_option_overrides_tag_and_detection(declared_nodata):
    pixels = np.where(CORNER_MASK, 0, np.where(HOLE_MASK, 7, load_pixels())).astype("uint16")
    source = write_raster("in.tif", pixels, nodata=declared_nodata)
    assert read_valid_mask(upscale_bicubic(source, nodata="none")).all()
    assert (read_valid_mask(upscale_bicubic(source, nodata=7)) == repeat_pixels(pixels != 7, 2)).all()


def test_nodata_outside_range_of_data_type_is_usage_error(assert_upscale_fails):
    source = write_raster("in.tif", load_pixels(), nodata=0)
    assert "uint16" in assert_upscale_fails(source, "--nodata", "-9999", exit_code=2)
