"""Output values are physically possible, correctly georeferenced, and independent of the band selection."""

from functools import cache

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter
from support import (
    BANDS_10M,
    TEN_BANDS,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_band_files,
    write_raster,
)

from geosr import load_model, upscale_file

BICUBIC = {"model": "bicubic"}
SATURATED_VALUE = 65535
WATER_NOISE_STD = 0.0003
ORIGIN_X, ORIGIN_Y = 500_000, 5_000_000


@cache
def create_lake_scene():
    """Return the reflectance of bright land around a dark lake, with an edge as sharp as any sensor records."""
    rows, columns = np.indices((64, 64))
    water_fraction = gaussian_filter(1.0 * (np.hypot(rows - 30, columns - 33) < 17), 0.35)
    water = 0.006 + WATER_NOISE_STD * np.random.default_rng(0).standard_normal((4, 64, 64))
    land = 0.25 + load_pixels() / 1e4
    return (water_fraction * water + (1 - water_fraction) * land).astype("float32")


def upscale_pixels(pixels, scale=4, options=None, **profile):
    """Write `pixels` to in.tif with `profile`, upscale it to out.tif with `options`, and return the output pixels."""
    source = write_raster("in.tif", pixels, **profile)
    return read_raster(upscale_file(source, "out.tif", scale, overwrite=True, **options or {}))


def compute_local_minimum(pixels, output_shape):
    """Return the minimum of the 7x7 input pixels around each output pixel."""
    rows, columns = (
        (2 * np.arange(output_size) + 1) * input_size // (2 * output_size)
        for input_size, output_size in zip(pixels.shape[1:], output_shape[1:], strict=True)
    )
    return minimum_filter(pixels, (1, 7, 7))[:, rows][:, :, columns]


def compute_center_coordinates(transform, shape):
    """Return the x and y coordinates of each pixel center, relative to the origin, as two bands."""
    rows, columns = np.indices(shape) + 0.5
    return np.stack(transform @ (columns, rows)) - np.array([ORIGIN_X, ORIGIN_Y])[:, None, None]


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("scale", [2, 4, "50/9"])
def test_undershoot_at_edge_is_bounded(scale, backend):
    result = upscale_pixels(create_lake_scene(), scale, {"backend": backend})
    assert (result > 0.5 * compute_local_minimum(create_lake_scene(), result.shape)).all()


def test_bicubic_undershoots_below_zero_at_same_edge():
    assert upscale_pixels(create_lake_scene(), 4, BICUBIC).min() < 0


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("gain", "offset"), [(1e-4, -0.1), (2.75e-5, -0.2)])
def test_reflectance_stays_positive_with_offset(gain, offset, is_declared):
    profile = {"scales": [gain] * 4, "offsets": [offset] * 4} if is_declared else {}
    stored_values = np.round((create_lake_scene() - offset) / gain).astype("uint16")
    reflectance = upscale_pixels(stored_values, **profile) * gain + offset
    assert (reflectance > 0.49 * compute_local_minimum(create_lake_scene(), reflectance.shape)).all()


def test_declared_zero_level_applies_only_where_input_respects_it():
    pixels = np.round(create_lake_scene() * 1e4 + 1000).astype("uint16")
    pixels[:, :2, :2] = 300
    result = upscale_pixels(pixels, scales=[1e-4] * 4, offsets=[-0.1] * 4)
    assert result[:, :8, :8].min() < 1000
    assert result[:, 24:, 24:].min() > 1000


def test_uint8_image_does_not_reach_limits_of_dtype():
    image = np.round(np.clip(create_lake_scene()[:3] * 700 - 3, 1, 254)).astype("uint8")
    image[:, 28:30, 30:32] = 254  # a small bright object on the water
    result = upscale_pixels(image)
    assert (image.min(), image.max()) == (1, 254)
    assert (result.min(), result.max()) == (1, 254)


def test_overshoot_at_edge_of_bright_region_is_bounded():
    pixels = 1 - create_lake_scene().clip(max=0.3) / 0.35
    assert upscale_pixels(pixels).max() < pixels.max() + 0.015
    assert upscale_pixels(pixels, 4, BICUBIC).max() > pixels.max() + 0.045


def test_negative_input_is_not_clamped_to_zero():
    pixels = create_lake_scene()
    assert compute_max_difference(upscale_pixels(pixels - 5), upscale_pixels(pixels) - 5) < 0.01


def test_noise_in_flat_region_is_not_amplified_near_edge():
    pixels = create_lake_scene()
    local_range = maximum_filter(pixels, (1, 5, 5)) - minimum_filter(pixels, (1, 5, 5))
    is_flat = repeat_pixels(local_range < 0.003, 4)
    added_detail = upscale_pixels(pixels) - repeat_pixels(pixels, 4)
    assert added_detail[is_flat].std() < 2 * WATER_NOISE_STD


def test_torch_module_applies_bounds():
    pixels = create_lake_scene()
    result = load_model().module()(torch.from_numpy(pixels)[None], 4)[0].numpy()
    assert (result > 0.5 * compute_local_minimum(pixels, result.shape)).all()


@settings(max_examples=8)
@given(st.lists(st.sampled_from(TEN_BANDS), min_size=1, max_size=4, unique=True), st.sampled_from(["guided", "none"]))
def test_named_band_is_independent_of_selection(selected_bands, guide):
    source, options = write_band_files("bands", 32), {"guide": guide, "overwrite": True}
    all_bands = read_raster(upscale_file(source, "all.tif", 2, **options))
    actual = read_raster(upscale_file(source, "selected.tif", 2, bands=selected_bands, **options))
    expected = all_bands[[TEN_BANDS.index(name) for name in selected_bands]]
    assert compute_max_difference(actual, expected) == 0


def test_unnamed_band_is_independent_of_selection():
    pixels = load_pixels(32, 32, 7)
    actual = upscale_pixels(pixels, 2, {"bands": [7, 2]})
    assert compute_max_difference(actual, upscale_pixels(pixels, 2)[[6, 1]]) == 0


@pytest.mark.parametrize("scale", [1, 2])
def test_saturated_pixel_is_preserved_and_does_not_affect_neighbors(scale):
    pixels = load_pixels()
    unsaturated_result = upscale_pixels(pixels, scale, names=BANDS_10M, nodata=0)
    pixels[2, 40, 40] = SATURATED_VALUE
    result = upscale_pixels(pixels, scale, names=BANDS_10M, nodata=0)
    is_saturated = repeat_pixels(pixels == SATURATED_VALUE, scale)
    np.testing.assert_array_equal(result == SATURATED_VALUE, is_saturated)
    assert compute_max_difference(result[~is_saturated], unsaturated_result[~is_saturated]) < 200


@pytest.mark.parametrize(("dtype", "offset"), [("int32", 2**30), ("int64", 2**60), ("float64", 1e12 + 0.1)])
def test_bands_at_scale_1_are_copied_exactly(dtype, offset):
    pixels = load_pixels(20, 20).astype(dtype) + offset
    assert np.array_equal(upscale_pixels(pixels, 1), pixels)


def test_transparent_float_pixels_become_nodata():
    pixels = load_pixels(20, 20).astype("float32")
    pixels[3] = 255 * (np.arange(20) > 5)
    result = upscale_pixels(pixels, 2, photometric="RGB", alpha="YES")
    with rasterio.open("out.tif") as dataset:
        assert np.isnan(dataset.nodata)
    alpha = result[3]
    np.testing.assert_array_equal(np.isnan(result[0]), alpha == 0)
    np.testing.assert_array_equal(read_valid_mask("out.tif")[0], alpha > 0)


@given(st.sampled_from([0.7, 3, 4, 7.5]), st.floats(0, 50), st.floats(0, 50), st.sampled_from([10, 12.5]))
def test_resolution_gives_aligned_grid_without_shift(resolution, x_offset, y_offset, pixel_width):
    transform = rasterio.Affine(pixel_width, 0, ORIGIN_X + x_offset, 0, -10, ORIGIN_Y + y_offset)
    coordinates = compute_center_coordinates(transform, (21, 23))
    source = write_raster("in.tif", coordinates.astype("float32"), transform=transform)
    output_path = upscale_file(source, "out.tif", resolution=resolution, overwrite=True, **BICUBIC)
    with rasterio.open(source) as input_dataset, rasterio.open(output_path) as output_dataset:
        assert output_dataset.res == (resolution, resolution)
        input_bounds, output_bounds = np.array(input_dataset.bounds), np.array(output_dataset.bounds)
        error = output_dataset.read() - compute_center_coordinates(output_dataset.transform, output_dataset.shape)
    assert output_bounds / resolution == pytest.approx(np.round(output_bounds / resolution), abs=1e-5)
    expansion = (output_bounds - input_bounds) * [-1, -1, 1, 1]
    assert expansion.min() > -1e-4
    assert expansion.max() < resolution
    border = round(35 / resolution)
    # Bicubic interpolation deviates from a linear ramp by up to 0.05 input pixels.
    assert np.abs(error[:, border:-border, border:-border]).max() < 0.7


def test_resolution_that_divides_pixel_size_preserves_bounds():
    source = write_raster("in.tif", load_pixels(21, 23), transform=make_utm_transform(10, 500_003, 5_000_001))
    output_path = upscale_file(source, resolution=2.5)
    with rasterio.open(source) as input_dataset, rasterio.open(output_path) as output_dataset:
        assert output_dataset.bounds == input_dataset.bounds
    assert compute_max_difference(read_raster(output_path), read_raster(upscale_file(source, scale=4))) == 0


def test_spectral_index_is_nan_where_band_is_saturated():
    pixels = load_pixels()
    pixels[2, 40, 40] = SATURATED_VALUE
    (ndvi,) = upscale_pixels(pixels, 2, {"index": ["ndvi"], "units": (1e-4, 0), **BICUBIC}, names=BANDS_10M)
    np.testing.assert_array_equal(np.isnan(ndvi), repeat_pixels(pixels[2] == SATURATED_VALUE, 2))


@pytest.mark.parametrize("gap", [np.s_[:, :15, 20:45], np.s_[:, :, 30:36]], ids=["at one edge", "between two scenes"])
def test_undeclared_nodata_is_detected_away_from_corners(gap):
    pixels = load_pixels()
    pixels[gap] = 0
    expected = upscale_pixels(pixels, 2, BICUBIC, nodata=0)
    assert compute_max_difference(upscale_pixels(pixels, 2, BICUBIC), expected) == 0


def test_stac_is_rejected_with_reprojecting_creation_option(assert_upscale_fails):
    source = write_raster("in.tif", load_pixels())
    assert "TARGET_SRS" in assert_upscale_fails(source, "--stac", "--co", "target_srs=EPSG:4326", exit_code=2)
