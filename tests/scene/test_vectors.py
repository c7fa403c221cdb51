"""Regions from vector files."""

import zipfile
from pathlib import Path

import pytest
import shapely
from support import (
    load_pixels,
    write_raster,
    write_vector_file,
)

from geosr import InputError, UsageError, open_scene
from geosr.options import Options
from geosr.plan.builder import make_plan

POLYGONS = [shapely.box(105, 205, 195, 295), shapely.Polygon([(305, 305), (395, 305), (305, 395)])]
DISTANT_POLYGON = shapely.box(-3e6, 4e6, -2e6, 5e6)


def plan_region(aoi, **options):
    return make_plan(open_scene(write_raster("in.tif", load_pixels())), Options(1, model="bicubic", aoi=aoi, **options))


def write_archive(path, pattern, member_prefix=""):
    with zipfile.ZipFile(path, "w") as archive:
        for file in Path().glob(pattern):
            archive.write(file, member_prefix + file.name)
    return path


def write_shapefile_without_crs():
    path = write_vector_file("a.shp", POLYGONS)
    Path("a.prj").unlink()
    return path


def write_zipped_shapefile():
    write_vector_file("a.shp", POLYGONS, 4326)
    return write_archive("my farm!.zip", "a.*", "farm/fields/")


def write_kmz():
    write_vector_file("doc.kml", POLYGONS, 4326)
    return write_archive("a.kmz", "doc.kml")


@pytest.mark.parametrize(
    "write_aoi",
    [
        pytest.param(lambda: write_vector_file("a.gpkg", POLYGONS, 3035), id="geopackage"),
        pytest.param(lambda: write_vector_file("a.shp", [*POLYGONS, None], 3857), id="null geometry"),
        write_shapefile_without_crs,
        write_zipped_shapefile,
        pytest.param(lambda: write_vector_file("a.kml", POLYGONS, 4326), id="kml"),
        write_kmz,
        pytest.param(lambda: write_vector_file("é #1?.geojson", [*POLYGONS, DISTANT_POLYGON], 4326), id="geojson"),
        pytest.param(lambda: write_vector_file("a.fgb", shapely.force_3d(POLYGONS), 32633), id="3d flatgeobuf"),
    ],
)
def test_region_is_independent_of_format_and_crs(write_aoi):
    plan = plan_region(write_aoi(), clip=True)
    assert plan.window == (20, 40, 10, 40)
    area_in_window = shapely.area(shapely.clip_by_rect(plan.outline, 0, 0, 30, 20)).sum()
    assert area_in_window == pytest.approx(81 * 1.5, rel=1e-3)


def test_file_with_several_layers_requires_layer_name():
    write_vector_file("a.gpkg", POLYGONS[:1], layer="fields")
    write_vector_file("a.gpkg", POLYGONS[1:], layer="ponds")
    assert plan_region("a.gpkg|layername=ponds").window == (30, 40, 30, 40)
    for aoi in ("a.gpkg", "a.gpkg|layername=woods"):
        with pytest.raises(UsageError, match=r"fields, ponds.*layername"):
            plan_region(aoi)


def test_self_intersecting_polygon_keeps_both_loops():
    polygon = shapely.Polygon([(0, 0), (100, 100), (100, 0), (0, 100)])
    plan = plan_region(write_vector_file("a.gpkg", [polygon]), clip=True)
    assert shapely.area(plan.outline).sum() == pytest.approx(50)


def test_point_selects_one_pixel_and_cannot_clip():
    aoi = write_vector_file("a.gpkg", [shapely.Point(105, 205)])
    assert plan_region(aoi).window == (20, 21, 10, 11)
    with pytest.raises(InputError, match="polygons"):
        plan_region(aoi, clip=True)


@pytest.mark.parametrize("content", ["", "{", '{"type": "FeatureCollection", "features": []}', "a,b\n1,2"])
@pytest.mark.parametrize("file_name", ["a.geojson", "a.zip", "a.shp", "a.csv"])
def test_error_names_file_without_geometry(file_name, content):
    Path(file_name).write_text(content)
    with pytest.raises(UsageError, match=file_name):
        plan_region(file_name)
