"""The STAC item, as pystac and odc-stac read it."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import odc.stac
import pystac
import pytest
import shapely
from stac_validation import validate_item
from support import BANDS_10M, TEN_BANDS, load_pixels, make_utm_transform, read_raster, write_raster

from geosr import upscale_file


def upscale_and_read_item(source, output="o.tif", **options):
    upscale_file(source, output, 2, stac=True, **{"model": "bicubic"} | options)
    validate_item(json.loads(Path("o.json").read_text()))
    return pystac.Item.from_file("o.json")


@pytest.mark.parametrize(
    ("names", "expected"),
    [(TEN_BANDS, TEN_BANDS), (None, ("band_1", "band_2")), (("same", "same"), ("band_1", "band_2"))],
    ids=["red edges", "unnamed", "duplicate"],
)
def test_odc_stac_loads_each_band_under_its_name(names, expected):
    item = upscale_and_read_item(write_raster("in.tif", load_pixels(16, 16, len(expected)), names, nodata=0))
    dataset = odc.stac.load([item])
    assert tuple(dataset.data_vars) == expected
    assert dataset.odc.geobox.transform == make_utm_transform(5)
    assert np.array_equal(dataset.to_dataarray()[:, 0], read_raster("o.tif"))
    assert dataset[expected[0]].nodata == 0
    common_names = [
        band["common_name"] for band in item.assets["data"].extra_fields["eo:bands"] if "common_name" in band
    ]
    assert len(set(common_names)) == len(common_names)
    assert len(common_names) == (7 if names == TEN_BANDS else 0)


@pytest.mark.parametrize(
    ("location", "field", "value", "message"),
    [
        ("properties", "datetime", "yesterday", "item-spec"),
        ("properties", "proj:shape", [32], "projection/v2"),
        ("properties", "proj:epsg", 32632, "projection/v2"),
        ("asset", "eo:bands", [{"common_name": "purple"}], "eo/v1"),
        ("band", "raster:scale", "0.0001", "not of type 'number'"),
        ("asset", "raster:bands", [], "raster:bands"),
        ("properties", "processing:software", "geosr", "not of type 'object'"),
        ("properties", "view:azimuth", 90, "view:azimuth"),
        ("item", "stac_extensions", [], "stac_extensions"),
    ],
)
def test_validate_item_rejects_invalid_field(location, field, value, message):
    upscale_and_read_item(write_raster("in.tif", load_pixels(16, 16), BANDS_10M))
    item = json.loads(Path("o.json").read_text())
    asset = item["assets"]["data"]
    objects = {"item": item, "properties": item["properties"], "asset": asset, "band": asset["bands"][0]}
    objects[location][field] = value
    with pytest.raises((pystac.STACValidationError, jsonschema.ValidationError, AssertionError), match=message):
        validate_item(item)


def test_uncertainty_bands_have_distinct_names():
    item = upscale_and_read_item(
        write_raster("in.tif", load_pixels(16, 16), BANDS_10M), model="default", uncertainty=True
    )
    dataset = odc.stac.load([item], ["red", "B04_uncertainty"])
    assert np.array_equal(dataset.red[0], read_raster("o.tif")[2])
    assert np.array_equal(dataset.B04_uncertainty[0], read_raster("o_uncertainty.tif")[2])


def test_zarr_item_has_an_asset_for_each_array():
    item = upscale_and_read_item(write_raster("in.tif", load_pixels(16, 16), BANDS_10M), "o.zarr")
    sources = odc.stac.parse_item(item).resolve_bands()
    assert {name: source.uri for name, source in sources.items()} == {
        name: str(Path("o.zarr", name).absolute()) for name in BANDS_10M
    }


@pytest.mark.parametrize(
    ("crs", "transform", "bbox", "polygon_count"),
    [
        ("EPSG:32660", make_utm_transform(4000, 680_000, 5_750_000), [179.6, 51.3, -179.5, 51.9], 2),
        ("EPSG:4326", make_utm_transform(1, 170, 10), [170, -6, -174, 10], 2),
        ("EPSG:4326", make_utm_transform(1, 200, 90.5), [-160, 74.5, -144, 90], 1),
        ("EPSG:3413", make_utm_transform(10_000, -80_000, 80_000), [-180, 89, 180, 90], 1),
    ],
    ids=["UTM", "past 180", "0 to 360", "pole"],
)
def test_footprint_has_valid_longitudes_and_latitudes(crs, transform, bbox, polygon_count):
    item = upscale_and_read_item(write_raster("in.tif", load_pixels(16, 16, 2), crs=crs, transform=transform))
    polygons = shapely.get_parts(shapely.geometry.shape(item.geometry))
    assert item.bbox == pytest.approx(bbox, abs=0.06)
    assert len(polygons) == polygon_count
    for polygon in polygons:
        assert polygon.exterior.is_ccw
        assert shapely.box(-180, -90, 180, 90).covers(polygon)
