"""Sentinel-2's 20 m and 60 m bands, sharpened with its 10 m bands."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.warp import Resampling, reproject
from support import (
    BANDS_10M,
    BANDS_20M,
    EXAMPLE_BAND_DIRECTORY,
    TEN_BANDS,
    compute_max_difference,
    compute_rmse,
    load_band,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_band_files,
    write_raster,
)

from geosr import open_scene, upscale_file
from geosr.datasets.sensor import degrade_image
from geosr.engine.resample import resize_bicubic

POSITIONS_20M = [TEN_BANDS.index(name) for name in BANDS_20M]


def make_10m_stack(size=96):
    """Return all ten bands at 10 m, with the 20 m bands upsampled by nearest neighbour."""
    return np.stack([repeat_pixels(load_band(name, size, size), 1 if name in BANDS_10M else 2) for name in TEN_BANDS])


def read_steps(path):
    with rasterio.open(path) as file:
        return dict(json.loads(file.tags()["GEOSR_STEPS"]))


def detect_native_steps(path):
    return {band.native_placement.step for band in open_scene(path).bands}


def test_guided_model_beats_unguided_model_and_bicubic():
    reference = np.stack([load_band(name, 288, 288) for name in BANDS_20M])
    for name in TEN_BANDS:
        degraded = degrade_image(load_band(name, 288, 288)[None].astype("float32"), 2)
        write_raster(f"degraded/{name}.tif", degraded, transform=make_utm_transform(20 if name in BANDS_10M else 40))

    def measure_rmse(output, **options):
        return compute_rmse(read_raster(upscale_file("degraded", output, 1, **options))[POSITIONS_20M], reference)

    bicubic_rmse = measure_rmse("bicubic.tif", model="bicubic")
    assert measure_rmse("guided.tif") < 0.45 * bicubic_rmse
    assert 0.45 * bicubic_rmse < measure_rmse("unguided.tif", guide="none") < bicubic_rmse


def test_scale_1_copies_10m_bands_and_band_selection_changes_no_value():
    output = upscale_file(EXAMPLE_BAND_DIRECTORY, "all.tif", 1)
    assert read_steps(output)["B02"] == "copied"
    assert read_steps(output)["B12"] == "guided x2"
    all_bands = read_raster(output)
    assert compute_max_difference(all_bands[0], load_band("B02", 300, 300)) == 0
    selection = read_raster(upscale_file(EXAMPLE_BAND_DIRECTORY, "selection.tif", 1, bands=["B12", "B05"]))
    assert compute_max_difference(selection, all_bands[[9, 3]]) == 0


def test_upsampled_stack_matches_band_files():
    expected = read_raster(upscale_file(write_band_files("bands", 96), None, 2))
    stack = write_raster("stack.tif", make_10m_stack(), TEN_BANDS, nodata=0)
    assert compute_max_difference(read_raster(upscale_file(stack, None, 2)), expected) == 0

    cropped_stack = write_raster("cropped.tif", make_10m_stack()[:, 1:, 1:-1], TEN_BANDS, nodata=0)
    assert open_scene(cropped_stack).find_band("swir22").native_placement == (2, -1, -1)
    interior = np.s_[POSITIONS_20M, 20:-20, 20:-20]
    result = read_raster(upscale_file(cropped_stack, None, 2))
    assert compute_rmse(result[interior], expected[:, 2:, 2:-2][interior]) < 0.02 * expected[interior].mean()


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic"])
def test_reprojected_stack_is_guided(method):
    transform = rasterio.transform.from_origin(9.001, 45.152, 8.983e-5, 8.983e-5)
    pixels = np.zeros((10, 120, 150), "uint16")
    for name, plane in zip(TEN_BANDS, pixels, strict=True):
        reproject(
            load_band(name, 200, 200),
            plane,
            src_transform=make_utm_transform(10 if name in BANDS_10M else 20),
            src_crs="EPSG:32632",
            dst_transform=transform,
            dst_crs="EPSG:4326",
            resampling=Resampling[method],
        )
    pixels[:, 33, 41] = 0
    band_names = [name.replace("B0", "B") for name in TEN_BANDS]
    source = write_raster("export.tif", pixels, band_names, nodata=0, transform=transform, crs="EPSG:4326")
    output = upscale_file(source, None, 1)
    assert read_steps(output)["B11"] == "guided x2"
    assert (read_valid_mask(output) == (pixels > 0)).all()


def test_sharpened_bands_are_not_detected_as_upsampled():
    pixels = read_raster(upscale_file(EXAMPLE_BAND_DIRECTORY, "sharpened.tif", 1))
    assert detect_native_steps(write_raster("stack.tif", pixels, TEN_BANDS)) == {1}


def test_20m_stack_is_not_detected_as_upsampled():
    planes = [resize_bicubic(load_band(name, 300, 300)[None].astype("float32"), (150, 150))[0] for name in TEN_BANDS]
    source = write_raster("stack.tif", np.stack(planes), TEN_BANDS, transform=make_utm_transform(20))
    assert detect_native_steps(source) == {1}


def test_partial_stack_with_60m_band_is_guided():
    band_60m = repeat_pixels(load_band("B02", 96, 96)[None, ::6, ::6], 6)
    pixels = np.concatenate([band_60m, make_10m_stack()[[0, 1, 2, 6, 8, 9]]])
    source = write_raster("in.tif", pixels, ["B1", "B2", "B3", "B4", "B8", "B11", "B12"])
    steps = read_steps(upscale_file(source, None, 1, backend="torch"))
    assert steps["B1"] == "sharpen x3 by the 10 m bands, then sharpen x2 by the 10 m bands"
    assert steps["B8"] == "copied"
    assert steps["B11"] == "guided x2"


def test_chunk_size_does_not_affect_chained_models():
    single_chunk_result, chunked_result = (
        read_raster(upscale_file(EXAMPLE_BAND_DIRECTORY, f"{size}.tif", 2, chunk=size, tile=64, bands=["B11", "B04"]))
        for size in (2048, 100)
    )
    assert compute_max_difference(single_chunk_result, chunked_result) == 0


def test_guiding_preserves_band_means():
    means = read_raster(upscale_file(EXAMPLE_BAND_DIRECTORY, "out.tif", 1))[POSITIONS_20M].mean((1, 2))
    assert means == pytest.approx([load_band(name, 300, 300).mean() for name in BANDS_20M], rel=5e-4)
