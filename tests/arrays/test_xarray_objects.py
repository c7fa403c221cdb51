"""`upscale` on DataArrays and Datasets."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray
from rasterio.control import GroundControlPoint
from support import (
    BANDS_10M,
    EXAMPLE_PATH,
    TEN_BANDS,
    compute_max_difference,
    load_band,
    load_pixels,
    make_utm_transform,
    read_raster,
    repeat_pixels,
    write_raster,
)

import geosr

pytestmark = pytest.mark.eager_backend


@pytest.mark.parametrize("chunks", [None, {"band": 1, "x": 77, "y": 130}])
def test_pixels_and_grid_match_command(chunks, capfd):
    result = geosr.upscale(rioxarray.open_rasterio(EXAMPLE_PATH, chunks=chunks), scale=3, chunk=200)
    expected = rioxarray.open_rasterio(geosr.upscale_file(EXAMPLE_PATH, "out.tif", 3))
    assert isinstance(result.data, dask.array.Array)
    assert result.dims == expected.dims
    assert result.dtype == "uint16"
    assert result.rio.crs == expected.rio.crs
    assert result.rio.nodata == 0
    assert result.rio.transform().almost_equals(expected.rio.transform())
    assert result.attrs["long_name"] == BANDS_10M
    assert result.attrs["scale_factor"] == 1e-4
    np.testing.assert_allclose(result.x, expected.x)
    assert compute_max_difference(result.values, expected.values) == 0
    assert capfd.readouterr() == ("", "")


def test_rgb_image_without_band_names_matches_command():
    source = write_raster("rgb.tif", (load_pixels(count=3) // 10).astype("uint8"), photometric="RGB")
    result = geosr.upscale(rioxarray.open_rasterio(source), 2)
    assert compute_max_difference(result.values, read_raster(geosr.upscale_file(source, None, 2))) == 0


def test_result_is_lazy_and_slice_computes_only_its_blocks():
    computed_blocks = []

    def record_block(block, block_id=None):
        computed_blocks.append(block_id)
        return block

    pixels = dask.array.from_array(load_pixels(1024, 1024, 1)[0], chunks=256)
    unlabelled = xarray.DataArray(pixels.map_blocks(record_block, meta=np.empty((0, 0), "uint16")), dims=("y", "x"))
    labelled = unlabelled.rename("B04").assign_attrs(nodata=0)  # nothing needs to be inferred from its pixels
    unlabelled_result = geosr.upscale(unlabelled, 2, chunk=128, model="bicubic")
    labelled_result = geosr.upscale(labelled, 2, chunk=128, model="bicubic")
    geosr.upscale(labelled, 2, reflectance=True)
    assert not computed_blocks

    assert labelled_result[:100, :100].values.shape == (100, 100)
    assert computed_blocks == [(0, 0)]

    computed_blocks.clear()
    unlabelled_result.compute()
    assert len(computed_blocks) == 2 * 16  # each block once for sampling, and once for all chunks


def test_dataset_with_time_dimension_matches_command():
    planes = {name: repeat_pixels(load_band(name, 48, 48), 1 if name in BANDS_10M else 2) for name in TEN_BANDS}
    planes["SCL"] = np.where(np.indices((48, 48))[0] < 10, 9, 4).astype("uint8")  # cloud in the top ten rows
    times = pd.date_range("2024-06-01", periods=2)
    coordinates = {"time": times, "y": 4_999_995 - 10.0 * np.arange(48), "x": 500_005 + 10.0 * np.arange(48)}
    variables = {
        name: (("time", "y", "x"), np.stack([plane, plane[::-1]]), {"nodata": 0}) for name, plane in planes.items()
    }
    dataset = xarray.Dataset(variables, coordinates, {"title": "test"}).rio.write_crs(32632).chunk(time=1)

    result = geosr.upscale(dataset, 2, mask_clouds=True)
    assert list(result.data_vars) == list(planes)
    assert result.attrs["title"] == "test"
    assert result.SCL.dtype == "uint8"
    assert result.rio.transform() == make_utm_transform(5)
    assert result.B04.rio.crs == "EPSG:32632"
    assert list(result.time) == list(times)

    source = write_raster("in.tif", np.stack(list(planes.values())), list(planes), nodata=0)
    expected = read_raster(geosr.upscale_file(source, None, 2, mask_clouds=True))
    assert compute_max_difference(result.isel(time=0).to_dataarray().values, expected) == 0
    assert (result.B04[1, -20:] == 0).all()
    assert (result.B04[1, :-20] > 0).all()


def test_corner_coordinates_do_not_shift_result():
    coordinates = {
        "band": list(BANDS_10M),
        "y": 5e6 - 10.0 * np.arange(64),
        "x": 5e5 + 10.0 * np.arange(64),
        "gsd": ("band", [10] * 4),
        "epsg": 32632,
    }
    attributes = {"crs": "epsg:32632", "transform": make_utm_transform(), "resolution": 10}
    data = xarray.DataArray(load_pixels()[None] / 1e4, coordinates, ("time", "band", "y", "x"), attrs=attributes)
    data[0, :, 12, 22] = np.nan
    result = geosr.upscale(data.isel(x=slice(20, None), y=slice(10, None)), 2)
    assert result.rio.transform() == make_utm_transform(5, 500_200, 4_999_900)
    assert result.rio.crs == "EPSG:32632"
    assert result.dims == data.dims
    assert list(result.band.values) == list(BANDS_10M)
    assert result.gsd.dims == ("band",)
    assert np.isnan(result[0, :, 4:6, 4:6]).all()
    assert int(np.isnan(result).sum()) == 16


def test_selected_bands_keep_names_and_convert_to_reflectance():
    data = rioxarray.open_rasterio(EXAMPLE_PATH).sel(band=[4, 3])
    result = geosr.upscale(data, 2, reflectance=True, model="bicubic")
    assert result.attrs["long_name"] == ("B08", "B04")
    assert result.dtype == "float32"
    assert "scale_factor" not in result.attrs
    assert float(result.sel(band=3).mean()) == pytest.approx(read_raster(EXAMPLE_PATH)[2].mean() / 1e4, rel=1e-3)


def test_categorical_band_is_recognized_in_every_xarray_layout():
    classes = np.random.default_rng(0).choice([4, 9], (64, 64)).astype("uint16")
    band_names = [*BANDS_10M, "SCL"]
    source = write_raster("in.tif", np.concatenate([load_pixels(), classes[None]]), band_names)
    stack = rioxarray.open_rasterio(source)
    for result in (
        geosr.upscale(rioxarray.open_rasterio(source, band_as_variable=True), 2).band_5,
        geosr.upscale(xarray.open_dataset(source, engine="rasterio"), 2).band_data[4],
        geosr.upscale(stack.sel(band=5), 2),
        geosr.upscale(stack.assign_coords(band=band_names).sel(band="SCL"), 2),
    ):
        assert (result.values == repeat_pixels(classes, 2)).all()
    assert geosr.upscale(stack, 2, bands=["SCL", "B04"], mask_clouds=True).rio.nodata == 0
    geosr.upscale(rioxarray.open_rasterio(source, masked=True), 2, mask_clouds=True).rio.to_raster("masked.tif")
    assert (np.isnan(read_raster("masked.tif")[0]) == repeat_pixels(classes == 9, 2)).all()


def test_uneven_coordinates_and_control_points_are_rejected():
    data = rioxarray.open_rasterio(write_raster("in.tif", load_pixels()))
    with pytest.raises(geosr.InputError, match="evenly"):
        geosr.upscale(data.isel(x=[0, 1, 2, 20, 21, 22]))
    with pytest.raises(geosr.InputError, match="control points"):
        geosr.upscale(data.rio.write_gcps([GroundControlPoint(0, 0, 1, 1, 0)], "EPSG:4326"))


def test_coarsened_array_with_stale_transform_attribute_keeps_extent():
    data = rioxarray.open_rasterio(write_raster("in.tif", load_pixels()))
    coarsened = data.assign_attrs(transform=make_utm_transform()).coarsen(x=2, y=2).mean()
    assert geosr.upscale(coarsened, 2).rio.transform() == make_utm_transform()


def test_uncertainty_matches_command():
    source = write_raster("in.tif", load_pixels(), nodata=0, scales=[1e-4] * 4, offsets=[-0.01] * 4)
    expected_pixels = read_raster(geosr.upscale_file(source, "out.tif", 2, uncertainty=True, backend="torch"))
    expected_errors = read_raster("out_uncertainty.tif")

    pixels, errors = geosr.upscale(rioxarray.open_rasterio(source), 2, uncertainty=True, backend="torch")
    assert compute_max_difference(pixels.values, expected_pixels) == 0
    assert compute_max_difference(errors.values, expected_errors) == 0
    assert errors.dtype == "float32"
    assert errors.add_offset == 0
    assert errors.rio.transform() == make_utm_transform(5)
    assert np.isnan(errors.rio.nodata)

    _, numpy_errors = geosr.upscale(load_pixels(), 2, uncertainty=True, backend="torch")
    assert isinstance(numpy_errors, np.ndarray)
    assert numpy_errors.mean() == pytest.approx(expected_errors.mean(), rel=0.01)


@pytest.mark.parametrize("open_options", [{"masked": True}, {"mask_and_scale": True}])
def test_decoded_array_is_saved_with_pixels_of_command(open_options):
    pixels = load_pixels()
    pixels[:, :9] = 0
    pixels[:, 30:40, 30:40] = 1  # bicubic overshoots to below the nodata value here
    pixels[:, 50, 50] = 65535
    source = write_raster("in.tif", pixels, BANDS_10M, nodata=0, scales=[1e-4] * 4, offsets=[-0.1] * 4)
    result = geosr.upscale(rioxarray.open_rasterio(source, **open_options), 2, model="bicubic")
    expected_path = geosr.upscale_file(source, None, 2, model="bicubic")
    np.testing.assert_allclose(result, rioxarray.open_rasterio(expected_path, **open_options), atol=1e-6)
    result.rio.to_raster("saved.tif")
    assert read_raster("saved.tif").dtype == "uint16"
    assert compute_max_difference(read_raster("saved.tif"), read_raster(expected_path)) == 0


def test_values_modified_in_place_are_not_rounded_to_stale_encoding():
    data = rioxarray.open_rasterio(write_raster("in.tif", load_pixels(), nodata=0), masked=True).load()
    data /= 1e4
    result = geosr.upscale(data, 2, model="bicubic")
    assert float(result.mean()) == pytest.approx(load_pixels().mean() / 1e4, rel=1e-3)


@pytest.mark.parametrize("is_plain_array", [True, False])
def test_alpha_band_is_used_as_mask(is_plain_array):
    pixels = (load_pixels() // 16).astype("uint8")
    pixels[3] = 255
    pixels[3, 20:40, 20:40] = 0
    if is_plain_array:  # it has no colour tags, so alpha is recognized by the constant pixels that it masks
        pixels[:3, 20:40, 20:40] = 0
    source = write_raster("in.tif", pixels, photometric="RGB", alpha="YES")
    expected = read_raster(geosr.upscale_file(source, None, 2, model="bicubic"))
    result = geosr.upscale(pixels if is_plain_array else rioxarray.open_rasterio(source), 2, model="bicubic", chunk=25)
    assert compute_max_difference(np.asarray(result), expected) == 0


def test_region_across_seam_of_global_array_matches_command():
    source = write_raster("in.tif", load_pixels(90, 180, 1), crs="EPSG:4326", transform=make_utm_transform(2, -180, 90))
    options = {"bounds": (160, -10, -160, 10), "geographic": True, "model": "bicubic"}
    result = geosr.upscale(rioxarray.open_rasterio(source), 2, **options)
    assert compute_max_difference(result.values, read_raster(geosr.upscale_file(source, None, 2, **options))) == 0


@pytest.mark.parametrize(("nodata", "expected_nodata"), [(None, 0), (7, 7), ("none", None)])
def test_result_follows_nodata_option_and_dimension_order(nodata, expected_nodata):
    dataset = rioxarray.open_rasterio(write_raster("in.tif", load_pixels(), nodata=0), band_as_variable=True)
    result = geosr.upscale(dataset.transpose("x", "y"), 2, nodata=nodata, model="bicubic").band_1
    assert result.rio.nodata == expected_nodata
    assert result.dims == ("x", "y")
