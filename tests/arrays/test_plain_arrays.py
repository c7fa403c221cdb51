"""`upscale` on NumPy and dask arrays."""

import dask.array
import numpy as np
import pytest
from distributed import Client
from support import (
    compute_max_difference,
    load_pixels,
    read_raster,
    write_raster,
)

import geosr

pytestmark = pytest.mark.eager_backend


def upscale_as_file(pixels, path="in.tif", **profile):
    return read_raster(geosr.upscale_file(write_raster(path, pixels, **profile), None, 2, model="bicubic"))


@pytest.mark.parametrize(
    "convert_layout",
    [
        pytest.param(lambda pixels: pixels, id="bands first"),
        pytest.param(lambda pixels: pixels[2], id="single band"),
        pytest.param(lambda pixels: np.moveaxis(pixels, 0, -1), id="bands last"),
        pytest.param(lambda pixels: np.stack([pixels, pixels]), id="dates"),
    ],
)
def test_numpy_result_keeps_layout_and_dtype(convert_layout):
    pixels = load_pixels(40, 48)
    result = geosr.upscale(convert_layout(pixels), 2, model="bicubic", chunk=30)
    assert type(result) is np.ndarray
    assert result.dtype == "uint16"
    assert compute_max_difference(result, convert_layout(upscale_as_file(pixels))) == 0


def test_dask_result_is_lazy_and_matches_file():
    pixels = load_pixels(40, 48)
    result = geosr.upscale(dask.array.from_array(pixels, chunks=17), 2, model="bicubic")
    assert compute_max_difference(result.compute(), upscale_as_file(pixels)) == 0


def test_masked_array_keeps_mask():
    pixels = load_pixels()
    pixels[:, 20:30, 20:30] = 0
    result = geosr.upscale(np.ma.masked_equal(pixels, 0), 2, model="bicubic")
    expected = upscale_as_file(pixels, nodata=0)
    assert result.dtype == "uint16"
    assert compute_max_difference(result.filled(0), expected) == 0
    assert (result.mask == (expected == 0)).all()


def test_fill_is_detected_for_each_date():
    dates = np.stack([load_pixels(200, 160, 3).astype("int16")] * 3)
    _, date_with_collar, date_with_gap = dates
    date_with_collar[:, :70] = 0
    date_with_collar[:, 100:110, 90:100] = 0
    date_with_gap[:, 50:60] = -9999
    result = geosr.upscale(dask.array.from_array(dates, chunks=(2, 3, 40, 40)), 2, model="bicubic", chunk=50).compute()
    for index, pixels in enumerate(dates):
        assert compute_max_difference(result[index], upscale_as_file(pixels, f"{index}.tif")) == 0


def test_single_threaded_cluster_computes_lazy_and_persisted_input():
    pixels = load_pixels()
    pixels[:, :20] = 0
    expected = geosr.upscale(pixels, 2, model="bicubic")
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        lazy_pixels = dask.array.from_array(pixels, chunks=32)
        for data in (lazy_pixels, lazy_pixels.persist()):
            assert compute_max_difference(geosr.upscale(data, 2, model="bicubic").compute(), expected) == 0
