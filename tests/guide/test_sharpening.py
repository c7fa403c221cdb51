"""--sharpen-with, tested on a degraded copy of the example so that the original serves as the reference."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
from rasterio.warp import Resampling, calculate_default_transform, reproject
from scipy.ndimage import map_coordinates
from support import (
    BANDS_10M,
    compute_max_difference,
    compute_rmse,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    repeat_pixels,
    write_raster,
)

from geosr import upscale, upscale_file
from geosr.datasets.sensor import degrade_image

pytestmark = pytest.mark.eager_backend

SIZE = 288
REFERENCE = load_pixels(SIZE, SIZE).astype("float32")
PAN = REFERENCE.mean(0, keepdims=True)
INTERIOR = np.s_[:, 8:-8, 8:-8]


def write_degraded_input(scale=2):
    return write_raster(
        "bands.tif", degrade_image(REFERENCE, scale), BANDS_10M, transform=make_utm_transform(10 * scale)
    )


def sharpen_input(guide, scale=None, source=None, **options):
    """Sharpen `source`, by default the degraded input, to out.tif, and return its pixels."""
    source = source or write_degraded_input()
    return read_raster(upscale_file(source, "out.tif", scale, sharpen_with=guide, overwrite=True, **options))


def compute_error(result, region=INTERIOR):
    return compute_rmse(result[region], REFERENCE[region])


def read_json_tag(path, name):
    with rasterio.open(path) as file:
        return json.loads(file.tags()[name])


def read_notes(path="out.tif"):
    return " ".join(read_json_tag(path, "GEOSR_NOTES"))


@pytest.fixture
def pan_result():
    """The input sharpened with an exact panchromatic band, which is written to pan.tif."""
    return sharpen_input(write_raster("pan.tif", PAN))


@pytest.fixture
def unguided_result():
    return read_raster(upscale_file(write_degraded_input(), "unguided.tif", 2))


@pytest.fixture
def max_warped_guide_error(pan_result, unguided_result):
    """The error of a result that keeps three quarters of the improvement from an exact guide."""
    return compute_error(pan_result) + 0.25 * (compute_error(unguided_result) - compute_error(pan_result))


@pytest.mark.parametrize("scale", [2, 4])
def test_guide_determines_scale_and_reduces_error(scale):
    result = sharpen_input(write_raster("pan.tif", PAN), source=write_degraded_input(scale))
    with rasterio.open("out.tif") as file:
        assert file.transform == make_utm_transform(10)
        assert file.descriptions == BANDS_10M
    unguided_result = read_raster(upscale_file("bands.tif", "unguided.tif", scale))
    assert compute_error(result) < 0.7 * compute_error(unguided_result)


def test_guide_may_have_any_units_and_band_count(pan_result):
    inverted_result = sharpen_input(write_raster("inverted.tif", 3 - PAN * 1e-4))
    assert compute_error(inverted_result) < 1.1 * compute_error(pan_result)
    nine_band_result = sharpen_input(write_raster("nine.tif", np.concatenate([REFERENCE, REFERENCE**0.5, PAN])))
    assert compute_error(nine_band_result) < 0.8 * compute_error(pan_result)


def test_guide_in_another_crs_is_reprojected(max_warped_guide_error):
    bounds = rasterio.transform.array_bounds(SIZE, SIZE, make_utm_transform())
    transform, width, height = calculate_default_transform(
        "EPSG:32632", "EPSG:32631", SIZE, SIZE, *bounds, resolution=2.2
    )
    reprojected = np.zeros((1, height, width), "float32")
    reproject(
        PAN,
        reprojected,
        src_transform=make_utm_transform(),
        src_crs="EPSG:32632",
        dst_transform=transform,
        dst_crs="EPSG:32631",
        resampling=Resampling.lanczos,
    )
    guide = write_raster("reprojected.tif", reprojected, transform=transform, crs="EPSG:32631", nodata=0)
    assert compute_error(sharpen_input(guide, 2)) < max_warped_guide_error


def test_constant_shift_is_reported_and_corrected(pan_result):
    result = sharpen_input(write_raster("shifted.tif", PAN, transform=make_utm_transform(10, 500_033, 5_000_007)))
    reported_shift = re.search(r"off by (\S+) of its rows and (\S+) of", read_notes()).groups()
    assert tuple(map(float, reported_shift)) == pytest.approx((-0.7, 3.3), abs=0.12)
    assert compute_error(result) < 1.05 * compute_error(pan_result)


def test_varying_shift_is_reported_and_corrected(max_warped_guide_error):
    rows, columns = np.indices((SIZE, SIZE))
    positions = [rows + 1.5 * np.cos(columns / SIZE * np.pi), columns + 2 * rows / SIZE - 1]
    result = sharpen_input(write_raster("distorted.tif", map_coordinates(PAN[0], positions, order=5, mode="mirror")))
    assert "varying" in read_notes()
    assert compute_error(result) < max_warped_guide_error


def test_unrelated_guide_is_reported_and_ignored(unguided_result):
    result = sharpen_input(write_raster("unrelated.tif", PAN[:, ::-1, ::-1].copy()))
    assert compute_max_difference(result, unguided_result) == 0
    assert "helps almost nowhere" in read_notes()


@pytest.mark.parametrize("defect", ["missing", "cloud", "changed"])
def test_defective_half_of_guide_falls_back_and_raises_uncertainty(pan_result, unguided_result, defect):
    defective_region, intact_region = np.s_[:, 8:-8, 160:-8], np.s_[:, 8:-8, 8:120]
    guide = PAN.copy()
    guide[..., 144:] = {"missing": 0, "cloud": 9000, "changed": PAN[:, ::-1, :144]}[defect]
    result = sharpen_input(write_raster("defective.tif", guide, nodata=0), uncertainty=True)
    assert read_valid_mask("out.tif").all()
    assert compute_error(result, defective_region) < 1.04 * compute_error(unguided_result, defective_region)
    assert compute_error(result, intact_region) < 1.05 * compute_error(pan_result, intact_region)

    uncertainty = read_raster("out_uncertainty.tif")[defective_region].mean()
    sharpen_input("pan.tif", uncertainty=True)
    assert uncertainty > 1.3 * read_raster("out_uncertainty.tif")[defective_region].mean()


def test_tiles_outside_guide_match_unguided_result():
    result = sharpen_input(write_raster("left.tif", PAN[..., :100]), tile=48)
    unguided_result = read_raster(upscale_file("bands.tif", "unguided.tif", 2, tile=48))
    assert compute_max_difference(result[..., 210:], unguided_result[..., 210:]) == 0
    assert compute_max_difference(result[..., :90], unguided_result[..., :90]) > 0


@pytest.mark.parametrize(
    ("profile", "expected_message"),
    [
        ({"transform": make_utm_transform(20)}, "not finer"),
        ({"transform": make_utm_transform(10, 700_000)}, "does not overlap"),
        ({"transform": None, "crs": None}, "georeferenced"),
    ],
)
def test_unusable_guide_is_rejected(assert_upscale_fails, profile, expected_message):
    guide = write_raster("pan.tif", PAN, **profile)
    assert expected_message in assert_upscale_fails(write_degraded_input(), "--sharpen-with", guide)


def test_default_model_continues_beyond_resolution_of_guide():
    sharpen_input(write_raster("pan.tif", PAN), 4, bounds=(500_000, 4_999_900, 500_100, 5_000_000))
    assert dict(read_json_tag("out.tif", "GEOSR_STEPS"))["B04"] == "sharpen x2 by pan, then default x2"


def test_chunks_regions_and_band_selection_change_no_pixel():
    guide = write_raster("shifted.tif", PAN, transform=make_utm_transform(10, 500_013, 5_000_007))
    source = write_degraded_input()
    expected = sharpen_input(guide, 4, source, tile=48)
    assert compute_max_difference(sharpen_input(guide, 4, source, tile=48, chunk=64, threads=1), expected) == 0
    region = sharpen_input(guide, 4, source, tile=48, bands=["B08"], bounds=(501_000, 4_998_000, 501_400, 4_998_600))
    assert compute_max_difference(region, expected[3:, 280:400, 200:280]) == 0


def test_mask_and_lower_bound_hold_with_outliers_in_guide():
    pixels = degrade_image(REFERENCE, 2)
    pixels[:, 20:30, 40:60] = 0
    guide = PAN.copy()
    guide[:, 100::9, 100::9] = -5e4  # without the lower bound, these would make the result negative
    source = write_raster("bands.tif", pixels, transform=make_utm_transform(20), nodata=0)
    result = sharpen_input(write_raster("pan.tif", guide), source=source)
    is_valid = read_valid_mask("out.tif")
    assert (is_valid == repeat_pixels(pixels > 0, 2)).all()
    assert result[is_valid].min() > 0.5 * pixels[pixels > 0].min()


def test_lower_bound_preserves_band_means():
    pixels = REFERENCE[:, 2::4, 2::4]  # decimated, so that many pixels of the guide are darker than any of these
    source = write_raster("bands.tif", pixels, BANDS_10M, transform=make_utm_transform(40))
    result = sharpen_input(write_raster("guide.tif", REFERENCE), source=source)
    assert result.mean((1, 2)) == pytest.approx(pixels.mean((1, 2)), rel=1.5e-3)


def test_guide_is_recorded_and_triggers_updates(run_geosr):
    arguments = "upscale", write_degraded_input(), "--sharpen-with", write_raster("pan.tif", PAN), "--json"
    (record,) = run_geosr(*arguments).records
    assert Path(record["output"]).name == "bands_sharpened.tif"
    assert run_geosr(*arguments).records[0]["status"] == "skipped"
    assert read_json_tag(record["output"], "GEOSR_OPTIONS")["sharpen_with"] == str(Path("pan.tif").absolute())
    write_raster("pan.tif", REFERENCE[3:])
    assert run_geosr(*arguments).records[0]["status"] == "done"
    assert "never overwritten" in run_geosr(*arguments, "-o", "pan.tif", "--overwrite", exit_code=1).stderr


def test_array_api_matches_command(pan_result):
    data, guide = (rioxarray.open_rasterio(path, chunks=True) for path in ("bands.tif", "pan.tif"))
    assert compute_max_difference(upscale(data, sharpen_with=guide).values, pan_result) == 0
    assert compute_max_difference(upscale(data, sharpen_with="pan.tif").values, pan_result) == 0
    numpy_result = upscale(data.values, sharpen_with=guide.values, band_names=BANDS_10M)
    assert compute_max_difference(numpy_result, pan_result) < 1


def write_landsat_product(has_scan_gaps):
    """Write level-1 band files. The pan band shares pixel centres with the others, so it is inset by half a pixel."""
    path_template = "landsat/LE07_L1TP_016030_20200101_20200202_02_T1_B{}.TIF"
    pixels = degrade_image(REFERENCE, 2).round()
    pan = map_coordinates(PAN[0], np.indices((SIZE - 1, SIZE - 1)) + 0.5, order=5, mode="mirror").round()
    if has_scan_gaps:
        pixels[:, np.arange(SIZE // 2) % 16 < 3] = 0
        pan[np.arange(SIZE - 1) % 32 < 8] = 0
    for number, plane in enumerate(pixels, 1):
        write_raster(path_template.format(number), plane.astype("uint16"), transform=make_utm_transform(30))
    pan_transform = make_utm_transform(15, 500_007.5, 4_999_992.5)
    write_raster(path_template.format(8), pan.astype("uint16"), transform=pan_transform)
    return "landsat"


@pytest.mark.parametrize("has_scan_gaps", [False, True])
def test_landsat_uses_its_pan_band_by_default(has_scan_gaps):
    source = write_landsat_product(has_scan_gaps)
    result = read_raster(upscale_file(source, "guided.tif", 2))
    unguided_result = read_raster(upscale_file(source, "unguided.tif", 2, guide="none"))
    is_valid = unguided_result > 0
    assert ((result > 0) == is_valid).all()
    assert is_valid.all() != has_scan_gaps
    assert "pan band" in read_notes("guided.tif")
    assert compute_error(result, is_valid) < 0.75 * compute_error(unguided_result, is_valid)


def test_sharpening_model_trains_from_recipe(run_geosr):
    write_raster("scenes/a.tif", REFERENCE)
    write_raster("scenes/b.tif", np.roll(REFERENCE, 1, 2) ** 1.1)
    Path("recipe.toml").write_text("sharpens = true\n[schedule]\nsteps = 3\nbatch = 2\npatch = 16\nrate = 1e-4")
    run_geosr("train", "scenes", "--init", "default", "--recipe", "recipe.toml", "-o", "trained.safetensors")
    result = sharpen_input(write_raster("pan.tif", PAN), model="trained.safetensors", backend="torch")
    assert compute_error(result) < compute_error(read_raster(upscale_file("bands.tif", "unguided.tif", 2)))


@pytest.mark.usefixtures("pan_result")
def test_evaluate_and_compare_accept_guide(run_geosr):
    def run_evaluation(*arguments):
        return run_geosr("evaluate", "bands.tif", "--scale", 2, "--json", *arguments).records[0]["tests"][0]["overall"]

    unguided_scores, guided_scores = run_evaluation(), run_evaluation("--sharpen-with", "pan.tif")
    assert guided_scores["model"]["psnr"] > unguided_scores["model"]["psnr"] + 2
    assert guided_scores["bicubic"] == unguided_scores["bicubic"]

    Path("pan.tif").rename("moved.tif")
    run_geosr("compare", "bands.tif", "out.tif", "--sharpen-with", "moved.tif")
    assert "sharpened by moved" in Path("out.html").read_text()
