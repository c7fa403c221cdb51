"""Regions in geographic coordinates, including those that cross the antimeridian or the seam of a global raster."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from support import (
    BANDS_10M,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_raster,
)

from geosr import upscale_file

WEB_MERCATOR_HALF_WIDTH = 20_037_508.342789244


def write_global_raster(path, west_edge):
    """Write a raster of 4-degree pixels that starts at `west_edge`. Each longitude has the same values for any edge."""
    pixels = np.roll(load_pixels(45, 90, 1), -west_edge // 4, 2)
    return write_raster(path, pixels, crs="EPSG:4326", transform=rasterio.Affine(4, 0, west_edge, 0, -4, 90))


@pytest.mark.parametrize(("seam", "west", "east"), [(-180, 160, -160), (0, -20, 20), (0, -28, 12)])
def test_region_across_seam_matches_raster_without_seam(seam, west, east):
    options = {"model": "bicubic", "bounds": (west, -22, east, 22), "geographic": True}
    with (
        rasterio.open(upscale_file(write_global_raster("seam.tif", seam), **options)) as output,
        rasterio.open(upscale_file(write_global_raster("no_seam.tif", -180 - seam), **options)) as expected,
    ):
        assert output.bounds == expected.bounds == (west, -22, west + 40, 22)
        assert compute_max_difference(output.read(), expected.read()) <= 1


def test_region_across_seam_of_web_mercator():
    pixels = load_pixels(72, 72, 1)
    transform = make_utm_transform(WEB_MERCATOR_HALF_WIDTH / 36, -WEB_MERCATOR_HALF_WIDTH, WEB_MERCATOR_HALF_WIDTH)
    path = write_raster("in.tif", pixels, crs="EPSG:3857", transform=transform)
    output_path = upscale_file(path, "out.tif", 1, bounds=(171, 1, -171, 4), geographic=True)
    assert compute_max_difference(read_raster(output_path), pixels[:, 35:36, [70, 71, 0, 1]]) == 0


def test_region_in_longitude_and_latitude(assert_upscale_fails):
    path = write_raster("in.tif", load_pixels(), BANDS_10M)
    transformer = Transformer.from_crs(32632, 4326, always_xy=True)
    (west, east), (south, north) = transformer.transform([500_105, 500_295], [4_999_605, 4_999_795])
    ring = [[west, south], [east, south], [east, north], [west, south]]
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "MultiPolygon", "coordinates": [[ring]]}}
    geojson = json.dumps({"type": "FeatureCollection", "features": [feature]}, separators=(",\r\n", ": "))
    Path("área.geojson").write_text(geojson, "utf-8-sig")

    regions = {
        "aoi.tif": {"aoi": "área.geojson"},
        "bounds.tif": {"bounds": (west, south, east, north), "geographic": True},
    }
    for output_name, region_options in regions.items():
        with rasterio.open(upscale_file(path, output_name, model="bicubic", **region_options)) as output:
            assert output.bounds == (500_100, 4_999_600, 500_300, 4_999_800)
    assert "--geographic" in assert_upscale_fails(path, "--bounds", west, south, east, north)
    assert "outside" in assert_upscale_fails(path, "--bounds", -70, -10, -69, -9, "--geographic")


def test_region_across_antimeridian(shared_directory):
    path = shared_directory / "formats" / "rasters" / "antimeridian_utm60.tif"
    output_path = upscale_file(path, "out.tif", 2, model="bicubic", bounds=(179.9, 51.5, -179.9, 51.6), geographic=True)
    with rasterio.open(output_path) as output:
        assert 13_000 < output.bounds.right - output.bounds.left < 15_500


@pytest.mark.parametrize("west", [-180, 0])
def test_region_may_reach_edge_of_global_raster(west):
    path, bounds = write_global_raster("world.tif", -180), (west, -62, 180, 62)
    with rasterio.open(upscale_file(path, model="bicubic", bounds=np.array(bounds), geographic=True)) as output:
        assert output.bounds == bounds
