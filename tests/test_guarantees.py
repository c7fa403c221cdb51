"""The guarantees of `geosr upscale`, over random sizes, tiles, chunks and masks."""

import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
import torch.nn.functional as F
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation
from support import (
    BANDS_10M,
    assert_cog,
    average_blocks,
    compute_max_difference,
    compute_rmse,
    load_pixels,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_raster,
)

from geosr import load_model, upscale_file
from geosr.datasets.sensor import degrade_image

sizes = st.integers(1, 90)
model_scales = st.sampled_from([2, 3, 4])
all_scales = st.sampled_from([2, 3, 4, "2.5", "50/9", "8", "1.3"])
dtypes = st.sampled_from(["uint8", "int8", "uint16", "int16", "int32", "float32", "float64"])
tilings = st.integers(8, 48).flatmap(
    lambda tile_size: st.fixed_dictionaries({"tile": st.just(tile_size), "overlap": st.integers(4, tile_size // 2)})
)


def upscale_to_file(pixels, scale, profile=None, **options):
    """Write `pixels` with `profile` in a new directory, upscale them, and return the output's path."""
    source = write_raster(Path(tempfile.mkdtemp(dir="."), "in.tif"), pixels, **profile or {})
    return upscale_file(source, None, scale, **{"backend": "torch"} | options)


def upscale_pixels(pixels, scale, profile=None, **options):
    return read_raster(upscale_to_file(pixels, scale, profile, **options))


def generate_gaps(shape, seed):
    """Return a mask of scattered pixels and a half-plane."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape[-2:])
    scattered = rng.random(shape) < rng.choice([0, 0.02, 0.5])
    return scattered | (rows * rng.normal() + columns > rng.uniform(0, 120))


def compute_nearest_indexes(input_size, output_size):
    return (2 * np.arange(output_size) + 1) * input_size // (2 * output_size)


def compute_ndvi(pixels):
    _, _, red, nir = pixels
    return (nir - red) / (nir + red)


@given(sizes, sizes, model_scales)
def test_bicubic_matches_torch(height, width, scale):
    pixels = load_pixels(height, width, 2).astype("float32")
    batch = torch.from_numpy(pixels)[None]
    expected = F.interpolate(batch, scale_factor=scale, mode="bicubic")[0].numpy()
    assert compute_max_difference(upscale_pixels(pixels, scale, model="bicubic"), expected) < 0.05
    assert compute_max_difference(load_model("bicubic").module()(batch, scale)[0].numpy(), expected) < 0.05


@given(sizes, sizes, all_scales, st.floats(0, 360), st.floats(0.1, 30), st.sampled_from([-1.0, 0.7, -2.5]))
def test_footprint_is_preserved(height, width, scale, angle, pixel_size, aspect_ratio):
    transform = (
        Affine.translation(5e5, 5e6) @ Affine.rotation(angle) @ Affine.scale(pixel_size, pixel_size * aspect_ratio)
    )
    path = upscale_to_file(load_pixels(height, width, 1), scale, {"transform": transform}, model="bicubic")
    with rasterio.open(path) as output:
        assert output.shape == (round(height * Fraction(scale)), round(width * Fraction(scale)))
        assert output.crs == "EPSG:32632"
        for x, y in ((0, 0), (1, 0), (1, 1)):
            corner = output.transform @ (x * output.width, y * output.height)
            assert corner == pytest.approx(transform @ (x * width, y * height), abs=1e-6)


@pytest.mark.parametrize("scale", [2, 3, 4, "2.5", "50/9"])
def test_centroid_of_a_spot_does_not_shift(scale):
    rows, columns = np.indices((45, 45)) + 0.5
    spot = np.exp(-((rows - 20.3) ** 2 + (columns - 24.8) ** 2) / 8).astype("float32")
    (result,) = upscale_pixels(spot, scale)
    input_coordinates = (np.indices(result.shape) + 0.5) * 45 / len(result)
    centroid = [(axis * result).sum() / result.sum() for axis in input_coordinates]
    assert centroid == pytest.approx([20.3, 24.8], abs=0.05)


@given(sizes, sizes, model_scales, st.integers(1, 9), dtypes)
def test_constant_bands_keep_their_values_and_order(height, width, scale, band_count, dtype):
    values = (np.arange(band_count) * 37 % 120).astype(dtype)[:, None, None]
    result = upscale_pixels(np.broadcast_to(values, (band_count, height, width)).copy(), scale)
    assert result.dtype == dtype
    assert compute_max_difference(result, np.broadcast_to(values, result.shape)) < 1e-3


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_local_means_and_ndvi_are_preserved(scale):
    pixels = load_pixels(160, 160)
    input_means = average_blocks(pixels, 8)
    output_means = average_blocks(upscale_pixels(pixels, scale, {"names": BANDS_10M}), 8 * scale)
    assert np.abs(output_means - input_means).mean() / input_means.mean() < 0.005
    assert np.abs(compute_ndvi(output_means) - compute_ndvi(input_means)).mean() < 0.004


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"])
@pytest.mark.parametrize("nodata_limit", ["min", "max", None])
def test_overshoot_is_clipped_and_never_becomes_nodata(dtype, nodata_limit):
    if dtype == "int64" and nodata_limit:
        pytest.skip("rasterio cannot represent this nodata value")
    limits = np.iinfo(dtype)
    pixels = np.full((16, 16), limits.min + 1, dtype)
    pixels[:, 8:] = limits.max - 1
    if nodata_limit:
        output = upscale_to_file(pixels, 4, {"nodata": getattr(limits, nodata_limit)}, model="bicubic")
    else:
        output = upscale_to_file(pixels, 4, model="bicubic", nodata="none")
    range_fractions = (read_raster(output)[0].astype(float) - limits.min) / (float(limits.max) - limits.min)
    assert read_valid_mask(output).all()
    assert range_fractions[:, :30].max() < 0.2
    assert range_fractions[:, 34:].min() > 0.8


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_valid_pixels_avoid_a_nodata_value_inside_their_range(dtype):
    pixels = np.tile(np.array([-1, -1, -1, 1, 1, 1, 3, -3], dtype), (8, 2))
    output = upscale_to_file(pixels, 3, {"nodata": 0}, model="bicubic")
    expected = upscale_pixels(pixels.astype("float32"), 3, model="bicubic")
    assert read_valid_mask(output).all()
    assert compute_max_difference(read_raster(output), expected) <= 1


@given(sizes, sizes, all_scales, tilings, st.integers(0, 999), st.sampled_from(["nodata", "nan", "mask", "alpha"]))
def test_gaps_are_preserved_and_do_not_darken_valid_pixels(height, width, scale, tiling, seed, mask_kind):
    shape = 3, height, width
    is_mask_per_band = mask_kind in ("nodata", "nan")
    gaps = np.broadcast_to(generate_gaps(shape if is_mask_per_band else shape[1:], seed), shape)
    complete_pixels = 100 + load_pixels(height, width, 3) // 32 % 100  # textured, and far from the fill value
    if mask_kind == "nan":
        pixels = np.where(gaps, np.nan, complete_pixels).astype("float32")
    else:
        pixels = np.where(gaps, 0, complete_pixels).astype("uint8")
    if mask_kind == "alpha":
        pixels = np.concatenate([pixels, ~gaps[:1] * np.uint8(255)])
    profiles = {
        "nodata": {"nodata": 0},
        "nan": {},
        "mask": {"mask": ~gaps[0]},
        "alpha": {"photometric": "RGB", "alpha": "YES"},
    }
    output = upscale_to_file(pixels, scale, profiles[mask_kind], **tiling)
    result = read_raster(output)[:3]

    rows, columns = compute_nearest_indexes(height, result.shape[1]), compute_nearest_indexes(width, result.shape[2])
    expected_mask = ~gaps[:, rows][:, :, columns]
    assert (read_valid_mask(output)[:3] == expected_mask).all()
    for plane, is_valid, input_plane, input_gaps in zip(result, expected_mask, complete_pixels, gaps, strict=True):
        if is_valid.any():
            assert plane[is_valid].min() >= input_plane[~input_gaps].min() - 0.01
            bias = np.mean(plane[is_valid] - input_plane[rows][:, columns][is_valid].astype(float))
            assert abs(bias) < 3 + 60 / is_valid.sum() ** 0.5


@pytest.mark.parametrize(
    "gap", [np.s_[:, :, 40:], np.s_[:, 25:], np.s_[1, 20:40, 20:40]], ids=["right", "below", "one band"]
)
def test_pixels_beside_a_gap_are_close_to_those_without_it(gap):
    pixels = load_pixels(64, 64) + np.uint16(5000)
    expected = upscale_pixels(pixels, 2, {"nodata": 0})
    pixels[gap] = 0
    result = upscale_pixels(pixels, 2, {"nodata": 0})
    is_valid = repeat_pixels(pixels > 0, 2)
    border = is_valid & binary_dilation(~is_valid, np.ones((1, 5, 5)))
    nearest_neighbor_rmse = compute_rmse(repeat_pixels(pixels, 2)[border], expected[border])
    assert compute_rmse(result[border], expected[border]) < 0.75 * nearest_neighbor_rmse


@given(model_scales, st.integers(0, 999))
def test_masked_values_do_not_affect_the_result(scale, seed):
    gaps = generate_gaps((40, 50), seed)
    results = [
        upscale_pixels(np.where(gaps, np.uint16(fill_value), load_pixels(40, 50)), scale, {"mask": ~gaps})
        for fill_value in (0, 60000)
    ]
    assert compute_max_difference(*results) == 0


@given(
    st.integers(130, 330),
    st.integers(130, 330),
    st.sampled_from([2, 3, 4, "2.5"]),
    st.integers(1, 300),
    st.sampled_from([1, 2, 8]),
    st.integers(0, 99),
)
def test_chunk_size_and_thread_count_do_not_affect_the_result(height, width, scale, chunk_size, thread_count, seed):
    pixels = load_pixels(height, width, 1)
    if seed % 2 == 0:
        gaps = repeat_pixels(generate_gaps((height // 2 + 1, width // 2 + 1), seed), 2)[:height, :width]
        pixels = np.where(gaps, 0, pixels)
    options = {"model": "default" if seed % 5 == 0 else "bicubic", "tile": 64, "backend": "auto"}
    expected_path = upscale_to_file(pixels, scale, {"nodata": 0}, **options)
    chunked_path = upscale_to_file(pixels, scale, {"nodata": 0}, chunk=chunk_size, threads=thread_count, **options)
    assert_cog(chunked_path)
    assert compute_max_difference(read_raster(chunked_path), read_raster(expected_path)) == 0
    with rasterio.open(expected_path) as dataset:
        overview_count = len(dataset.overviews(1))
    for level in range(overview_count):
        with (
            rasterio.open(expected_path, overview_level=level) as expected,
            rasterio.open(chunked_path, overview_level=level) as chunked,
        ):
            assert compute_max_difference(chunked.read(), expected.read()) == 0


@given(st.sampled_from([2, 3, "2.5"]), st.tuples(*[st.integers(0, 49), st.integers(50, 100)] * 2))
def test_region_has_the_pixels_of_the_full_output(scale, edges):
    top, bottom, left, right = edges
    bounds = 500_000 + 10 * left, 5_000_000 - 10 * bottom, 500_000 + 10 * right, 5_000_000 - 10 * top
    with (
        rasterio.open(upscale_to_file(load_pixels(100, 100), scale, tile=32)) as full_output,
        rasterio.open(upscale_to_file(load_pixels(100, 100), scale, tile=32, bounds=bounds)) as region,
    ):
        assert region.bounds == pytest.approx(bounds, abs=0 if scale in (2, 3) else 4, rel=1e-12)
        window = full_output.window(*region.bounds).round_offsets().round_lengths()
        assert compute_max_difference(region.read(), full_output.read(window=window)) == 0


def test_overlap_removes_seams_between_tiles():
    truth = load_pixels(496, 496).astype("float32")

    def compute_seam_rmse(**tiling):
        """Return the RMSE of each column near the boundary of two tiles."""
        result = upscale_pixels(degrade_image(truth, 2), 2, {"names": BANDS_10M}, **tiling)
        return np.sqrt(((result - truth)[:, :, 240:256] ** 2).mean(axis=(0, 1)))

    single_tile_rmse = compute_seam_rmse(tile=248)
    assert (compute_seam_rmse() / single_tile_rmse).max() < 1.04
    assert (compute_seam_rmse(tile=124, overlap=0) / single_tile_rmse).max() > 1.04


def test_quality_flags_are_never_interpolated():
    flags = np.random.default_rng(0).integers(0, 2**32, (40, 600), "uint32")
    pixels = np.stack([load_pixels(40, 600)[0].astype("uint32"), flags])
    output = upscale_to_file(pixels, 2, {"names": ["B04", "QA_PIXEL"]}, model="bicubic")
    assert (read_raster(output)[1] == repeat_pixels(flags, 2)).all()
    for level in (0, 1):
        with rasterio.open(output, overview_level=level) as overview:
            assert (overview.read(2) == flags[:: 1 << level, :: 1 << level]).all()


def test_order_of_named_bands_does_not_affect_the_result():
    order = [2, 0, 3, 1]
    shuffled = upscale_pixels(load_pixels()[order], 2, {"names": [BANDS_10M[index] for index in order]})
    expected = upscale_pixels(load_pixels(), 2, {"names": ["blue", "Green", "b04", "NIR"]})[order]
    assert compute_max_difference(shuffled, expected) == 0
