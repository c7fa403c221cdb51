"""Zarr output, and the NetCDF dimensions that both Zarr and COG outputs keep."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray
import zarr
from support import BANDS_10M, load_pixels, make_utm_transform, read_raster, write_raster

from geosr import upscale, upscale_file


def test_store_opens_in_xarray_with_the_same_pixels_as_a_cog(run_geosr):
    pixels = load_pixels(200, 150)
    pixels[:, :20] = 0
    source = write_raster("in.tif", pixels, BANDS_10M, nodata=0, scales=[1e-4] * 4, offsets=[-0.1] * 4)
    expected = read_raster(upscale_file(source, model="bicubic"), masked=True)
    for expected_status, arguments in (("done", []), ("skipped", []), ("done", ["--overwrite"])):
        result = run_geosr("upscale", source, "-m", "bicubic", "-o", "out.zarr", "--json", *arguments)
        assert result.records[0]["status"] == expected_status
    assert sorted(os.listdir()) == ["in.tif", "in_x4.tif", "out.zarr"]
    store = xarray.open_zarr("out.zarr")
    assert store.rio.crs == "EPSG:32632"
    assert store.B04.rio.crs == "EPSG:32632"
    assert store.rio.transform() == make_utm_transform(2.5)
    assert (float(store.x[0]), float(store.y[0])) == (500_001.25, 4_999_998.75)
    for name, plane in zip(BANDS_10M, expected, strict=True):
        np.testing.assert_allclose(store[name], (plane * 1e-4 - 0.1).filled(np.nan), atol=1e-6)


def test_band_names_cannot_escape_the_store():
    source = write_raster("in.tif", load_pixels(count=2), ["../../up", "a/b"], mask=np.indices((64, 64))[0] > 9)
    store = xarray.open_zarr(upscale_file(source, "out.zarr", model="bicubic"))
    assert set(store.data_vars) == {"up", "a_b", "mask"}
    assert (store["mask"].values == (np.indices((256, 256))[0] > 39)).all()


@pytest.mark.parametrize(
    ("dtype", "nodata", "expected_fill_value"),
    [("int16", -10000, -10000), ("float32", -9999, -9999), ("float32", None, np.nan), ("uint16", None, 65535)],
)
def test_fill_value_and_crs_follow_gdal_conventions(dtype, nodata, expected_fill_value):
    source = write_raster("in.tif", load_pixels(16, 16).astype(dtype), BANDS_10M, nodata=nodata)
    upscale_file(source, "out.zarr", 2, model="bicubic")
    for use_consolidated in (True, False):
        array = zarr.open_group("out.zarr", mode="r", use_consolidated=use_consolidated)["B04"]
        np.testing.assert_equal(array.fill_value, expected_fill_value)
        assert rasterio.CRS.from_wkt(array.attrs["_CRS"]["wkt"]) == "EPSG:32632"
    assert xarray.open_zarr("out.zarr").B04.notnull().all()


def test_rotated_store_records_its_transform():
    transform = make_utm_transform() @ rasterio.Affine.rotation(20)
    source = write_raster("in.tif", load_pixels(16, 16), BANDS_10M, transform=transform)
    band = xarray.open_zarr(upscale_file(source, "out.zarr", 2, model="bicubic")).B04
    expected = pytest.approx((transform @ rasterio.Affine.scale(0.5))[:6])
    assert band.attrs["spatial:transform"] == expected
    assert band.rio.transform()[:6] == expected


def test_netcdf_time_keeps_its_units_and_follows_the_selected_bands():
    units = "days since 2020-01-01"
    dates = np.array(["2020-01-03", "2020-01-08", "2020-01-13"], "datetime64[ns]")
    coords = {"time": dates, "y": 5e6 - 10 * np.arange(16), "x": 5e5 + 10 * np.arange(16)}
    data = xarray.DataArray(load_pixels(16, 16, 3).astype("int16"), coords, name="v").rio.write_crs(32632)
    data.time.encoding["units"] = units
    data.rio.write_coordinate_system().to_netcdf("in.nc", engine="scipy")
    for output in ("out.tif", "out.zarr"):
        upscale_file("in.nc", output, 2, model="bicubic", bands=[1, 3], stac=True)

    time_coordinate = rioxarray.open_rasterio("out.tif", decode_times=False).time
    assert time_coordinate.values.tolist() == [2, 12]
    assert time_coordinate.units == units
    store = xarray.open_zarr("out.zarr")
    assert store.attrs["time#units"] == units
    assert store.band_2.NETCDF_DIM_time == "12"
    properties = json.loads(Path("out.json").read_text())["properties"]
    assert properties["datetime"] == "2020-01-03T00:00:00Z"
    assert properties["end_datetime"] == "2020-01-13T00:00:00Z"
    with xarray.open_dataset("in.nc", engine="scipy", decode_coords="all") as dataset:
        assert upscale(dataset, 2, model="bicubic").time.encoding["units"] == units
