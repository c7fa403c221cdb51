"""Index and RGB outputs, including PNG and JPEG files."""

import os
from pathlib import Path

import pytest
import rasterio
from PIL import Image
from support import (
    BANDS_10M,
    assert_cog,
    compute_rmse,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    write_raster,
)

OPTIONS = "-m", "bicubic", "-s", 4, "--units", "dn", "--json"
ARGUMENTS = "upscale", "in.tif", *OPTIONS


@pytest.fixture(autouse=True)
def write_source(use_temporary_directory):
    """Write `in.tif`, whose green band has 10 x 10 missing pixels."""
    pixels = load_pixels(40, 140)
    pixels[1, :10, :10] = 0
    write_raster("in.tif", pixels, BANDS_10M, nodata=0)


def count_missing_pixels(path):
    return (~read_valid_mask(path)).sum(axis=(1, 2)).tolist()


def read_transform(path):
    with rasterio.open(path) as dataset:
        return dataset.transform


def test_index_and_rgb_outputs_have_distinct_names(run_geosr):
    run_geosr(*ARGUMENTS, "--index", "ndvi,NDWI")
    run_geosr(*ARGUMENTS, "--rgb")
    run_geosr(*ARGUMENTS, "--rgb", "-b", "B08,B04,B03")
    assert sorted(os.listdir()) == ["in.tif", "in_b08-b04-b03-rgb_x4.tif", "in_ndvi-ndwi_x4.tif", "in_rgb_x4.tif"]
    with rasterio.open("in_ndvi-ndwi_x4.tif") as indices:
        assert indices.descriptions == ("ndvi", "NDWI")
        assert indices.dtypes[0] == "float32"
        assert indices.scales == (1, 1)
    assert count_missing_pixels("in_ndvi-ndwi_x4.tif") == [0, 40**2]
    with rasterio.open("in_b08-b04-b03-rgb_x4.tif") as false_color:
        assert [color.name for color in false_color.colorinterp] == ["red", "green", "blue"]
        assert false_color.nodata is None
    assert count_missing_pixels("in_rgb_x4.tif") == [40**2] * 3
    assert_cog("in_rgb_x4.tif")


@pytest.mark.parametrize(("name", "world_file", "max_rmse"), [("a.png", "a.pgw", 0), ("a.JPG", "a.jgw", 3)])
def test_image_is_georeferenced_and_masked(run_geosr, name, world_file, max_rmse):
    run_geosr(*ARGUMENTS, "--rgb", "-o", "a.tif")
    run_geosr(*ARGUMENTS, "-o", name, "--stac")
    assert set(os.listdir()) == {"in.tif", "a.tif", "a.json", name, world_file, f"{name}.aux.xml"}
    assert compute_rmse(read_raster(name)[:3], read_raster("a.tif")) <= max_rmse
    assert (read_valid_mask(name)[:3] == read_valid_mask("a.tif")).all()
    with rasterio.open(name) as dataset, Image.open(name) as image:
        assert dataset.transform == make_utm_transform(2.5)
        assert dataset.crs == "EPSG:32632"
        image.verify()
    os.remove(f"{name}.aux.xml")
    assert read_transform(name) == make_utm_transform(2.5)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_image_follows_the_update_policy(run_geosr, name):
    def run_and_get_status(exit_code=0):
        return run_geosr(*ARGUMENTS, "-o", name, exit_code=exit_code).records[0]["status"]

    assert [run_and_get_status() for _ in range(3)] == ["done", "skipped", "skipped"]
    pam_path = Path(f"{name}.aux.xml")
    original_pam = pam_path.read_text()
    pam_path.unlink()
    assert run_and_get_status() == "skipped"
    assert pam_path.read_text() == original_pam

    with rasterio.open(name) as dataset:
        dataset.stats()  # writes statistics to the sidecar, as a viewer does
    write_raster("in.tif", load_pixels(40, 140), BANDS_10M, transform=make_utm_transform(10, 600_000))
    assert run_and_get_status() == "done"
    assert read_valid_mask(name).all()
    assert read_transform(name) == make_utm_transform(2.5, 600_000)
    assert [record["input"] for record in run_geosr("upscale", ".", *OPTIONS, "-o", "out/").records] == ["in.tif"]

    pam_path.write_text(original_pam)  # the user changes the georeferencing
    next(Path().glob("a.?gw")).unlink()
    write_raster("in.tif", load_pixels(40, 100), BANDS_10M)
    assert run_and_get_status(exit_code=1) == "failed"

    pam_path.unlink()
    os.truncate(name, os.path.getsize(name) - 99)
    assert run_and_get_status(exit_code=1) == "failed"


@pytest.mark.parametrize("arguments", [("--index", "ndvi"), ("--co", "COMPRESS=ZSTD"), ("--uncertainty",)])
def test_image_rejects_options_for_measurements(run_geosr, arguments):
    run_geosr(*ARGUMENTS, "-o", "a.png", *arguments, exit_code=2)
    assert os.listdir() == ["in.tif"]


def test_world_file_of_the_input_is_never_replaced(run_geosr):
    Image.fromarray((load_pixels(count=3) // 12).astype("uint8").transpose(1, 2, 0)).save("a.jpeg")
    world_file_text = "1\n0\n0\n-1\n5\n5\n"
    Path("a.jgw").write_text(world_file_text)
    assert "part of the input" in run_geosr("upscale", "a.jpeg", "-m", "bicubic", "-o", "a.jpg", exit_code=1).stderr
    assert Path("a.jgw").read_text() == world_file_text
