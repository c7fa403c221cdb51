"""Properties of coordinate reference systems."""

import math

import pytest
from affine import Affine
from rasterio.crs import CRS

from geosr.grid import Grid
from geosr.scene.crs import compute_ground_resolution, get_world_width

EQUATOR_METRES = 40_075_016.686
MERCATOR_Y_AT_60_DEGREES = 8_399_738


@pytest.mark.parametrize("wkt_version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize(
    ("code", "expected_width"),
    [
        ("EPSG:4326", 360),
        ("EPSG:4326+5773", 360),
        ("EPSG:3857", EQUATOR_METRES),
        ("EPSG:3857+5773", EQUATOR_METRES),
        ("ESRI:102100", EQUATOR_METRES),
        ("EPSG:32632", None),
    ],
)
def test_world_width_is_independent_of_wkt_form(code, expected_width, wkt_version):
    wkt = CRS.from_user_input(code).to_wkt(version=wkt_version)
    assert get_world_width(wkt) == pytest.approx(expected_width)


def test_local_crs_has_no_world_width():
    assert get_world_width('LOCAL_CS["site",UNIT["metre",1]]') is None


@pytest.mark.parametrize(
    ("epsg", "transform"),
    [
        (32632, Affine(10, 0, 500_000, 0, -10, 5_000_000)),
        (4326, Affine(8.983e-5, 0, 9, 0, -8.983e-5, 60)),
        (3857, Affine(20, 0, 0, 0, -20, MERCATOR_Y_AT_60_DEGREES)),
    ],
)
def test_ground_resolution_is_in_metres(epsg, transform):
    grid = Grid((8, 8), transform, CRS.from_epsg(epsg).to_wkt())
    assert math.isclose(compute_ground_resolution(grid), 10, rel_tol=1e-3)
