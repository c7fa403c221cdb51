"""`--each`: one output per feature of a vector file."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BANDS_10M,
    ORIGIN_X,
    assert_cog,
    create_recording_runtime,
    load_pixels,
    read_raster,
    read_valid_mask,
    write_raster,
    write_vector_file,
)

from geosr.batch.aoi_features import get_feature_output_path, list_aoi_features
from geosr.scene.vectors import VectorFeatures

pytestmark = pytest.mark.eager_backend

SHAPES = [shapely.Point(x, y).buffer(60) for x, y in ((103, 103), (283, 283), (-900, 0), (153, 253), (1603, 1703))]
NAMES = ["North", "../north", "outside", "Forêt: a/b", "North"]


@pytest.fixture
def recorded_tiles(monkeypatch):
    """Replaces the network. The list gets each tile that it is given."""
    runtime = create_recording_runtime()
    monkeypatch.setattr("geosr.execution.graph.start_runtime", lambda *_: runtime)
    return runtime.backend.tiles


@pytest.fixture
def aoi_path():
    return write_vector_file("fields.gpkg", SHAPES, 4326, name=NAMES)


@pytest.fixture
def upscale_fields(run_geosr, aoi_path):
    """A function that upscales each field of in.tif into out/."""
    write_raster("in.tif", load_pixels(200, 200), BANDS_10M)
    command = "upscale", "in.tif", "-s", 2, "--tile", 32, "--aoi", aoi_path, "--each", "name", "--json", "-o", "out/"
    return lambda *arguments, exit_code=0: run_geosr(*command, *arguments, exit_code=exit_code)


def get_statuses(result):
    """Return the status of each feature that is inside the scene."""
    return {record["feature"]: record["status"] for record in result.records if record["output"] or record["error"]}


def test_each_field_matches_full_run_and_no_tile_runs_twice(run_geosr, upscale_fields, recorded_tiles):
    result = upscale_fields("--clip")
    assert set(get_statuses(result).values()) == {"done"}
    assert "Features off the scene: 1." in result.stderr
    assert len(recorded_tiles) == len(set(recorded_tiles)) < 10
    shapes_by_name = {"North": SHAPES[0], "north_2": SHAPES[1], "Forêt_a_b": SHAPES[3], "North_3": SHAPES[4]}
    assert sorted(os.listdir("out")) == sorted(f"in_x2_{name}.tif" for name in shapes_by_name)

    run_geosr("upscale", "in.tif", "-s", 2, "--tile", 32, "-o", "full.tif")
    for name, shape in shapes_by_name.items():
        path = f"out/in_x2_{name}.tif"
        with rasterio.open(path) as field, rasterio.open("full.tif") as full:
            expected = full.read(window=full.window(*field.bounds))
            centre_x = (field.bounds.left + field.bounds.right) / 2 - ORIGIN_X
        assert_cog(path)
        np.testing.assert_array_equal(read_raster(path), expected * read_valid_mask(path))
        assert read_valid_mask(path)[0].sum() * 5**2 == pytest.approx(shape.area, rel=0.02)
        assert centre_x == pytest.approx(shape.centroid.x, abs=10)


@pytest.mark.usefixtures("recorded_tiles")
def test_rerun_writes_only_missing_or_changed_fields(upscale_fields, aoi_path):
    def list_written_fields():
        return sorted(name for name, status in get_statuses(upscale_fields("--clip")).items() if status != "skipped")

    assert len(list_written_fields()) == 4
    assert list_written_fields() == []

    north_path = Path("out/in_x2_North.tif")
    north_path.unlink()
    aoi_path.unlink()
    shape_with_hole = SHAPES[4] - shapely.Point(1603, 1703).buffer(20)
    write_vector_file(aoi_path, [*SHAPES[:4], shape_with_hole], 4326, name=NAMES)
    assert list_written_fields() == ["North", "North_3"]
    assert not read_valid_mask("out/in_x2_North_3.tif")[0, 13, 13]

    # An edited output is not replaced, even though its source changes.
    with rasterio.open(north_path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        dataset.write(read_raster(north_path) // 2)
    edited_content = north_path.read_bytes()
    write_raster("in.tif", load_pixels(200, 200) + 9, BANDS_10M)
    assert sorted(get_statuses(upscale_fields("--clip", exit_code=1)).values()) == ["done", "done", "done", "failed"]
    assert north_path.read_bytes() == edited_content

    # Nor does a feature of the same name in another vector file replace an output.
    write_vector_file("other.gpkg", SHAPES[:1], name=["North_3"])
    assert get_statuses(upscale_fields("--clip", "--aoi", "other.gpkg", exit_code=1)) == {"North_3": "failed"}


def test_scene_error_is_logged_once(upscale_fields):
    assert upscale_fields("--index", "ndre", exit_code=1).stderr.count("B05") == 1


def test_dry_run_omits_fields_outside_scene(upscale_fields):
    assert len(upscale_fields("-m", "bicubic", "--each", "NAME", "--dry-run").records) == 4


def test_each_requires_aoi_and_existing_attribute(run_geosr, upscale_fields):
    assert "which has name" in upscale_fields("--each", "id", exit_code=2).stderr
    assert "--aoi" in run_geosr("upscale", "in.tif", "--each", "name", exit_code=2).stderr


@given(
    st.lists(st.text("aA_2./\\\0 é:") | st.sampled_from([None, 2.0, np.nan, "a_uncertainty", "x" * 300]), min_size=1)
)
def test_output_names_are_safe_and_unique(attribute_values):
    vector_features = VectorFeatures(np.array([SHAPES[0]] * len(attribute_values)), None, {"name": attribute_values})
    features = list_aoi_features(vector_features, "f.gpkg", "name")
    paths = [get_feature_output_path(Path("out/in.tif"), feature) for feature in features]
    uncertainty_paths = [path.with_stem(f"{path.stem}_uncertainty") for path in paths]
    assert len({str(path).casefold() for path in paths + uncertainty_paths}) == 2 * len(attribute_values)
    for path in paths:
        assert path.parent == Path("out")
        assert len(path.name) < 100
        assert set(path.name).isdisjoint("\\:\0")


def test_directory_input_writes_fields_of_each_scene(run_geosr, aoi_path):
    for month in ("may", "june"):
        os.utime(write_raster(f"incoming/{month}/a.tif", load_pixels(), BANDS_10M), (1, 1))
    command = "upscale", "incoming", "-r", "-m", "bicubic", "--aoi", aoi_path, "--each", "name", "-o", "out/"
    assert "6 done, 0 skipped" in run_geosr(*command).stderr
    assert len(os.listdir("out/june")) == 3
    os.remove("out/may/a_x4_North.tif")
    assert "1 done, 5 skipped" in run_geosr(*command).stderr
