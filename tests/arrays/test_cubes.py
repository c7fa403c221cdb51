"""`upscale` on the cubes that odc-stac and stackstac load from local STAC items."""

import datetime
import json
import os
import runpy
from pathlib import Path

import numpy as np
import odc.stac
import pandas as pd
import pystac
import pytest
import rasterio.features
import rasterio.warp
import stackstac
from shapely.geometry import box, mapping
from support import (
    BANDS_10M,
    REPOSITORY_ROOT,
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
from geosr.arrays.dates import open_array
from geosr.engine.render import render_window
from geosr.engine.runtime import create_numpy_runtime
from geosr.grid import Window
from geosr.options import Options
from geosr.plan.builder import make_plan

pytestmark = pytest.mark.eager_backend

SIZE = 48
OLD_BASELINE = {"s2:processing_baseline": "03.01"}
NEW_BASELINE = {"s2:processing_baseline": "05.00"}  # whose digital numbers include an offset of 1000
STAC_EXTENSIONS = [f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json" for name in ("projection", "raster")]


def stack_items(items, **options):
    """Call `stackstac.stack`, restoring two APIs that stackstac 0.5.0 uses and that NumPy 2 and pandas 3 removed."""
    can_cast, to_datetime = np.can_cast, pd.to_datetime

    def can_cast_scalar(source, *args, **kwargs):
        return can_cast(np.min_scalar_type(source) if isinstance(source, int | float) else source, *args, **kwargs)

    def parse_datetimes(*args, infer_datetime_format=None, **kwargs):
        return to_datetime(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "can_cast", can_cast_scalar)
        patch.setattr(pd, "to_datetime", parse_datetimes)
        return stackstac.stack(items, **options)


def make_footprint(left=0, top=0, right=SIZE, bottom=SIZE, transform=None):
    """Return a rectangle of pixels as a GeoJSON geometry in longitude and latitude."""
    transform = transform or make_utm_transform()
    rectangle = box(*transform @ (left, bottom), *transform @ (right, top))
    return rasterio.warp.transform_geom("EPSG:32632", "EPSG:4326", mapping(rectangle))


def write_item(day, modify_pixels=None, bands=BANDS_10M, scaling=None, x=500_000, y=5_000_000, **properties):
    """Write a Sentinel-2 item to DAY.json with its assets, and return it. `scaling` goes into `raster:bands`."""
    footprint = make_footprint(transform=make_utm_transform(10, x, y))
    item = pystac.Item(
        id=f"S2B_{day}",
        geometry=footprint,
        bbox=list(rasterio.features.bounds(footprint)),
        datetime=datetime.datetime(2024, 6, day),
        properties={"platform": "sentinel-2b", "proj:epsg": 32632} | properties,
        stac_extensions=list(STAC_EXTENSIONS),
    )
    for name in bands:
        if name == "SCL":
            pixels, band_scaling = np.full((SIZE // 2, SIZE // 2), 4, "uint8"), {}
        else:
            pixels, band_scaling = load_band(name, SIZE, SIZE).copy(), scaling or {}
            pixels = modify_pixels(pixels) if modify_pixels else pixels
        transform = make_utm_transform(10 * SIZE // len(pixels), x, y)
        path = write_raster(f"{day}/{name}.tif", pixels, transform=transform, nodata=0).absolute()
        fields = {
            "proj:shape": list(pixels.shape),
            "proj:transform": list(transform)[:6],
            "raster:bands": [{"nodata": 0, "data_type": pixels.dtype.name} | band_scaling],
        }
        asset = pystac.Asset(str(path), media_type=pystac.MediaType.COG, roles=["data"], extra_fields=fields)
        item.add_asset(name, asset)
    Path(f"{day}.json").write_text(json.dumps(item.to_dict(include_self_link=False)))
    return item


def upscale_bicubic(data, **options):
    return geosr.upscale(data, 2, model="bicubic", **options)


def upscale_item_file(day, model="bicubic", **options):
    return read_raster(geosr.upscale_file(f"{day}.json", "out.tif", 2, model=model, overwrite=True, **options))


def add_gap(pixels):
    pixels[len(pixels) // 4 : len(pixels) // 2, 2:-2] = 0  # does not touch the border, so it is not a collar
    return pixels


def add_cloud(pixels):
    return 8000 + pixels // 99


def add_offset(pixels):
    return pixels + np.uint16(1000)


def test_empty_or_cloudy_date_does_not_affect_other_dates():
    items = [write_item(day, modify, TEN_BANDS) for day, modify in enumerate((np.zeros_like, add_cloud, add_gap), 1)]
    cube = odc.stac.load(items, chunks={"x": 20})
    result = geosr.upscale(cube, 2, backend="torch")
    assert result.odc.geobox == cube.odc.geobox.zoom_out(0.5)
    expected = upscale_item_file(3, model="default", backend="torch")
    assert compute_max_difference(result.isel(time=2).to_dataarray().values, expected) == 0
    assert not result.B11[0].any()
    assert open_array(cube, (2,)).find_band("swir16").native_placement.step == 2


def test_nan_from_where_and_nodata_are_both_preserved():
    cube = odc.stac.load([write_item(1, add_gap)], chunks={})
    masked_cube = cube.where(cube.x > 500_200)
    result = upscale_bicubic(masked_cube).B04[0].values
    assert (np.isnan(result) == repeat_pixels(masked_cube.B04[0].isnull().values, 2)).all()
    assert compute_max_difference(result[:, 48:], upscale_item_file(1)[2, :, 48:]) <= 0.5


def test_zero_is_nodata_without_nodata_attribute():
    items = [write_item(1, add_gap)]
    expected = upscale_item_file(1)
    integer_stack = stack_items(items, dtype="uint16", fill_value=np.uint16(0), rescale=False)
    for stack in (odc.stac.load(items).to_dataarray(), integer_stack):
        result = upscale_bicubic(stack)
        assert result.dims == stack.dims
        assert result.rio.nodata == 0
        assert compute_max_difference(result.isel(time=0).values, expected) == 0

    float_result = upscale_bicubic(integer_stack.where(integer_stack.x > 500_000))[0].values
    assert np.isnan(float_result[..., :2]).all()
    assert compute_max_difference(float_result[..., 8:], expected[..., 8:]) <= 0.5


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"index": ["ndvi", "gndvi"]}, ["ndvi", "gndvi"]),
        ({"rgb": True}, ["B04", "B03", "B02"]),
        ({"aoi": "field.geojson", "clip": True}, list(BANDS_10M)),
    ],
)
def test_indices_rgb_and_clipping_match_item(options, expected_names):
    cube = odc.stac.load([write_item(1, add_gap, scaling={"scale": 1e-4})], chunks={})
    Path("field.geojson").write_text(json.dumps(make_footprint(3.5, 4.5, 30.5, 40.5)))
    plan = make_plan(geosr.open_scene("1.json"), Options(2, model="bicubic", **options))
    expected = render_window(plan, Window.from_shape(plan.grid.shape), create_numpy_runtime()).bands

    dataset_result = upscale_bicubic(cube, **options).isel(time=0).to_dataarray()
    stack_result = upscale_bicubic(cube.to_dataarray(), **options).isel(time=0)
    for result in (dataset_result, stack_result):
        assert list(result["variable"].values) == expected_names
        np.testing.assert_array_equal(result, [expected[band] for band in plan.bands])


@pytest.mark.parametrize("xy_coords", ["topleft", "center"])
def test_stackstac_grid_is_recovered_without_attributes(xy_coords):
    stack = stack_items([write_item(1), write_item(2)], xy_coords=xy_coords)
    median = stack.median("time", keep_attrs=False)
    for data in (stack, median, median.rio.write_crs(32632).rio.write_transform(), median.to_dataset("band")):
        result = upscale_bicubic(data.isel(x=slice(3, None)))
        assert result.rio.transform() == make_utm_transform(5, 500_030)
        assert result.rio.crs == "EPSG:32632"
    coarsened = stack.coarsen(x=2, y=2).mean().assign_attrs(stack.attrs)
    assert upscale_bicubic(coarsened).rio.transform() == make_utm_transform()
    assert compute_max_difference(upscale_bicubic(median).values, upscale_item_file(1)) <= 0.5


@pytest.mark.parametrize("shift", [3, 5])
def test_ambiguous_coordinates_require_transform_attribute(shift):
    x, y = 500_000 + shift, 5_000_000 + shift
    stack = stack_items([write_item(1, x=x, y=y)], snap_bounds=False)
    mean = stack.mean("time", keep_attrs=False)
    with pytest.raises(geosr.InputError, match="assign_attrs"):
        upscale_bicubic(mean)
    assert upscale_bicubic(mean.assign_attrs(transform=stack.transform)).rio.transform() == make_utm_transform(5, x, y)


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("catalogue", ["no units", "units", "offset applied"])
def test_each_date_uses_its_own_offset(catalogue, rescale):
    old_scaling, new_scaling = {"scale": 1e-4, "offset": 0}, {"scale": 1e-4, "offset": -0.1}
    new_properties, modify_pixels = NEW_BASELINE, add_offset
    if catalogue == "no units":
        old_scaling = new_scaling = None
    elif catalogue == "offset applied":
        new_properties, modify_pixels = NEW_BASELINE | {"earthsearch:boa_offset_applied": True}, None
    items = [
        write_item(1, scaling=old_scaling, **OLD_BASELINE),
        write_item(2, modify_pixels, scaling=new_scaling, **new_properties),
        write_item(3, np.zeros_like, scaling=new_scaling, **new_properties),
    ]
    result = upscale_bicubic(stack_items(items, rescale=rescale), reflectance=True).values
    np.testing.assert_allclose(result[:2], [upscale_item_file(1, reflectance=True)] * 2, atol=1e-4)
    assert np.isnan(result[2]).all()


def test_error_names_date_with_unknown_units():
    cube = odc.stac.load([write_item(1, np.zeros_like), write_item(2), write_item(3, add_offset)], chunks={})
    red = upscale_bicubic(cube, reflectance=True).B04
    assert red[0].isnull().all()
    assert float(red[1].mean()) == pytest.approx(load_pixels(SIZE, SIZE)[2].mean() / 1e4, rel=1e-3)
    with pytest.raises(geosr.InputError, match=r"2024-06-03.*--units"):
        red.compute()


def test_field_ndvi_example_prints_means_and_writes_no_file(monkeypatch, capsys):
    bands = (*BANDS_10M, "SCL")
    write_item(1, bands=bands, **OLD_BASELINE)
    write_item(2, add_offset, bands, **NEW_BASELINE)
    fields = {"north": make_footprint(2, 2, 40, 20), "south": make_footprint(10, 30, 46, 44)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": geometry} for name, geometry in fields.items()
    ]
    Path("fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    files_before = sorted(os.listdir())

    script = REPOSITORY_ROOT / "examples" / "field_ndvi.py"
    monkeypatch.setattr("sys.argv", [script.name, "fields.geojson", "1.json", "2.json"])
    runpy.run_path(str(script), run_name="__main__")

    header, *rows = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert header == ["time", *fields]
    assert [row[0] for row in rows] == ["2024-06-01", "2024-06-02"]
    _, _, red, near_infrared = load_pixels(SIZE, SIZE).astype(float)
    ndvi = (near_infrared - red) / (near_infrared + red)
    expected_means = [ndvi[2:20, 2:40].mean(), ndvi[30:44, 10:46].mean()]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), [expected_means] * 2, atol=0.01)
    assert sorted(os.listdir()) == files_before
