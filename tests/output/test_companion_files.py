"""The uncertainty file and the STAC item that accompany an output."""

import json
import os
from pathlib import Path

import numpy as np
import pystac
import pytest
import rasterio
from scipy.stats import spearmanr
from stac_validation import validate_item
from support import (
    BANDS_10M,
    EXAMPLE_PATH,
    assert_cog,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    write_band_files,
    write_raster,
)

from geosr import upscale_file
from geosr.datasets.sensor import degrade_image
from geosr.output.format_registry import read_output_tags


@pytest.mark.parametrize("scale", [2, 4])
def test_uncertainty_is_calibrated_and_ranks_errors_better_than_the_gradient(scale):
    truth = read_raster(EXAMPLE_PATH).astype("float32")
    source = write_raster("in.tif", degrade_image(truth, scale), BANDS_10M)
    result = read_raster(upscale_file(source, "out.tif", scale, uncertainty=True))
    uncertainty, errors = read_raster("out_uncertainty.tif"), np.abs(result - truth)
    assert 0.85 < np.mean(errors <= 1.645 * uncertainty) < 0.96
    gradient = np.hypot(*np.gradient(result, axis=(1, 2)))
    for index, band_errors in enumerate(errors):
        uncertainty_correlation = spearmanr(uncertainty[index].ravel(), band_errors.ravel()).statistic
        gradient_correlation = spearmanr(gradient[index].ravel(), band_errors.ravel()).statistic
        assert uncertainty_correlation > gradient_correlation + 0.03


def test_uncertainty_has_the_grid_mask_and_units_of_its_output(assert_upscale_fails):
    source = write_band_files("bands", 160)
    masked_b11 = read_raster("bands/B11.tif") * (np.arange(80) > 9).astype("uint16")
    write_raster("bands/B11.tif", masked_b11, transform=make_utm_transform(20))
    upscale_file(source, "full.tif", "2.5", uncertainty=True)
    assert_cog("full_uncertainty.tif")
    with rasterio.open("full.tif") as output, rasterio.open("full_uncertainty.tif") as uncertainty:
        for attribute in ("transform", "descriptions", "scales"):
            assert getattr(uncertainty, attribute) == getattr(output, attribute)
    assert (read_valid_mask("full_uncertainty.tif") == read_valid_mask("full.tif")).all()

    bounds = 500_400, 4_998_400, 501_600, 4_999_600
    upscale_file(source, "region.tif", "2.5", uncertainty=True, reflectance=True, bounds=bounds)
    expected = read_raster("full_uncertainty.tif")[:, 100:, 100:]
    np.testing.assert_allclose(read_raster("region_uncertainty.tif") * 1e4, expected, rtol=0.02, atol=0.3)

    upscale_file(source, "native.tif", 1, uncertainty=True)
    copied_band, _, _, upscaled_band, *_ = read_raster("native_uncertainty.tif")
    assert not copied_band.any()
    assert upscaled_band.all()
    assert "calibrated" in assert_upscale_fails(source, "--uncertainty", "-m", "bicubic")


def test_uncertainty_added_later_has_the_fingerprint_of_the_retained_output():
    upscale_file(write_raster("in.tif", load_pixels()), scale=2)
    os.utime("in.tif", (1e9, 1e9))
    upscale_file("in.tif", scale=2, uncertainty=True)
    fingerprint = read_output_tags(Path("in_x2.tif"))["GEOSR_FINGERPRINT"]
    assert read_output_tags(Path("in_x2_uncertainty.tif"))["GEOSR_FINGERPRINT"] == f"{fingerprint}-errors"


@pytest.mark.parametrize("is_edited", [False, True])
def test_stale_uncertainty_is_removed_unless_edited(is_edited):
    upscale_file(write_raster("in.tif", load_pixels()), scale=2, uncertainty=True)
    if is_edited:
        Path("in_x2_uncertainty.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>")
    upscale_file(write_raster("in.tif", load_pixels() + 1), scale=2)
    assert Path("in_x2_uncertainty.tif").exists() == is_edited


def test_stac_item_is_valid_and_is_never_an_input(run_geosr):
    source = write_raster(
        "in/S2B_20230813T094549.tif", load_pixels(), BANDS_10M, nodata=0, scales=[1e-4] * 4, offsets=[-0.1] * 4
    )
    dateline_transform = make_utm_transform(1000, 680_000, 5_750_000)
    write_raster("in/dateline.tif", load_pixels(), crs="EPSG:32660", transform=dateline_transform)
    write_raster("in/photo.tif", load_pixels(), crs=None, transform=None)
    run_geosr("upscale", "in", "--stac", "--uncertainty")
    items = {path.stem: json.loads(path.read_text()) for path in Path("in").glob("*.json")}
    assert len(items) == 3
    for item in items.values():
        validate_item(item)
    assert items["dateline_x4"]["geometry"]["type"] == "MultiPolygon"
    assert items["photo_x4"]["geometry"] is None

    item = pystac.Item.from_file("in/S2B_20230813T094549_x4.json")
    assert item.datetime.isoformat() == "2023-08-13T09:45:49+00:00"
    assert item.properties["proj:code"] == "EPSG:32632"
    assert item.properties["proj:shape"] == [256, 256]
    assert item.get_single_link("derived_from").href == source.absolute().as_uri()
    with rasterio.open(item.assets["data"].get_absolute_href()) as output:
        assert item.properties["proj:transform"] == list(output.transform[:6])
    nir_band = items[item.id]["assets"]["data"]["bands"][3]
    assert nir_band.items() >= {"name": "B08", "eo:common_name": "nir", "raster:offset": -0.1}.items()

    rerun = run_geosr("upscale", "in", "--stac", "--uncertainty", "--json")
    assert [record["status"] for record in rerun.records] == ["skipped"] * 3


def test_stac_item_never_replaces_another_json_file(run_geosr):
    Path("user.json").write_text("{}")
    source = write_raster("in.tif", load_pixels())
    assert "not geosr's" in run_geosr("upscale", source, "--stac", "-o", "user.tif", "--overwrite", exit_code=1).stderr


def test_replacing_an_output_removes_only_stale_companions():
    source = write_raster("in.tif", load_pixels())
    upscale_file(source, "out.tif", 2, uncertainty=True, stac=True)
    upscale_file(source, "out.tif", 2, overwrite=True)
    assert len(os.listdir()) == 4
    upscale_file(source, "out.tif", 3, overwrite=True)
    assert sorted(os.listdir()) == ["in.tif", "out.tif"]


@pytest.mark.parametrize(("first", "second"), [("o.tif", "o.zarr"), ("o.zarr", "o.tif"), ("o.tif", "o.tiff")])
def test_outputs_with_the_same_stem_have_separate_items(first, second):
    def upscale_and_list_items(output, scale, stac=False):
        """Return each item's id and data file by the item's file name."""
        upscale_file("in.tif", output, scale, model="bicubic", overwrite=True, stac=stac)
        items = {path.name: pystac.Item.from_file(path) for path in Path().glob("*.json")}
        return {name: (item.id, Path(item.assets["data"].href).name) for name, item in items.items()}

    write_raster("in.tif", load_pixels(16, 16))
    first_item, second_item = {"o.json": ("o", first)}, {f"{second}.json": (second, second)}
    assert upscale_and_list_items(first, 2, stac=True) == first_item
    assert upscale_and_list_items(second, 3) == first_item
    assert upscale_and_list_items(second, 3, stac=True) == first_item | second_item
    assert upscale_and_list_items(first, 4) == second_item
    assert upscale_and_list_items(second, 2, stac=True) == second_item
    assert upscale_and_list_items(second, 4) == {}
