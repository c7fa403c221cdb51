"""`geosr pair`: registration, radiometric matching, and the directory of pairs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from rasterio.warp import Resampling, reproject
from scipy.ndimage import affine_transform, fourier_shift, shift
from support import BANDS_10M, EXAMPLE_PATH, compute_rmse, make_utm_transform, read_raster, write_raster

from geosr.datasets.sensor import degrade_image
from geosr.pairing.alignment import estimate_shift
from geosr.pairing.geometry import fit_homography, project_points

TRUTH = read_raster(EXAMPLE_PATH).astype("float32")
NO_GEOREFERENCING = {"crs": None, "transform": None}


def read_patch_records():
    return json.loads(Path("pairs/manifest.json").read_text())["patches"]


def assert_aligned(filename, scale, truth=TRUTH):
    """Assert that a fine patch is closer to `truth` than `truth` is to itself shifted by 0.2 coarse pixels."""
    top, left = (int(number) * scale for number in filename.removesuffix(".tif").rpartition("_r")[2].split("c"))
    patch = read_raster(f"pairs/hr/{filename}")
    window = np.s_[:, top : top + patch.shape[1], left : left + patch.shape[2]]
    shifted_truth = shift(truth, (0, 0.2 * scale, 0), mode="nearest")
    assert compute_rmse(patch, truth[window]) < compute_rmse(shifted_truth[window], truth[window])


@pytest.mark.parametrize("expected", [(0, 0), (0.37, -0.5), (-6.81, 11.04)])
def test_estimate_shift_recovers_subpixel_translation(expected):
    reference = TRUTH[0, :45, :63].astype(float)
    moving = np.fft.ifft2(fourier_shift(np.fft.fft2(reference), np.negative(expected))).real
    assert estimate_shift(reference, moving) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("offset", [0, 100_000])
def test_fit_homography_recovers_perspective_transform(offset):
    expected = np.array([[2.9, -0.4, 70], [0.5, 3.1, -20], [2e-6, -1e-6, 1]])
    points = offset + np.array([(0.0, 0), (64, 0), (0, 64), (64, 64), (20, 45)])
    homography = fit_homography(points[:4], project_points(expected, points[:4]))
    np.testing.assert_allclose(project_points(homography, points), project_points(expected, points), rtol=0, atol=1e-6)


@pytest.mark.parametrize("colour_method", ["transfer", "histogram"])
def test_georeferencing_error_and_radiometric_difference_are_removed(run_geosr, colour_method):
    write_raster("coarse.tif", degrade_image(TRUTH, 3), BANDS_10M, transform=make_utm_transform(30))
    shifted_transform = make_utm_transform(10, 500_021, 5_000_012)
    write_raster("fine.tif", TRUTH[::-1] * 0.4 + 77, ["nir", "red", "green", "blue"], transform=shifted_transform)
    run_geosr("pair", "coarse.tif", "fine.tif", "--scale", 3, "--patch", 32, "--colour", colour_method, "-o", "pairs")
    records = read_patch_records()
    assert sorted(os.listdir("pairs")) == ["alignment.png", "hr", "lr", "manifest.json"]
    assert sorted(os.listdir("pairs/lr")) == sorted(os.listdir("pairs/hr")) == sorted(records)
    assert len(records) >= 6
    for filename, record in records.items():
        assert record["shift"] == pytest.approx((-0.4, 0.7), abs=0.1)
        assert record["correlation"] > 0.95
        assert_aligned(filename, 3)
    (table,) = run_geosr("evaluate", "pairs", "--json").records[0]["tests"]
    assert table["overall"]["model"]["psnr"] > table["overall"]["bicubic"]["psnr"]


def test_other_crs_is_reprojected_and_patches_with_nodata_or_change_are_dropped(run_geosr):
    changed = TRUTH.copy()
    changed[:, 96:192, 96:192] = changed[:, 96:192, 96:192][:, ::-1]
    changed[:, 30:40, 130:140] = np.nan
    geographic_transform, fine = make_utm_transform(4e-5, 8.999, 45.155), np.full((4, 760, 1050), np.nan, "float32")
    reproject(
        changed,
        fine,
        src_transform=make_utm_transform(),
        src_crs="EPSG:32632",
        dst_transform=geographic_transform,
        dst_crs="EPSG:4326",
        resampling=Resampling.lanczos,
        src_nodata=np.nan,
    )
    write_raster("coarse.tif", degrade_image(TRUTH, 3), transform=make_utm_transform(30))
    write_raster("fine.tif", fine, transform=geographic_transform, crs="EPSG:4326")
    result = run_geosr("pair", "coarse.tif", "fine.tif", "--scale", 3, "--patch", 32, "-o", "pairs")
    assert "1 for low correlation" in result.stderr
    assert "0 for nodata" not in result.stderr
    assert "coarse_fine_r32c32.tif" not in read_patch_records()
    assert "coarse_fine_r0c32.tif" not in read_patch_records()
    assert_aligned("coarse_fine_r64c64.tif", 3)


@pytest.mark.parametrize("degrees", [0, 37, 180])
def test_photos_are_registered_at_any_rotation(run_geosr, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin], [sin, cos]]) / 1.3
    offset = 150.3 - matrix @ (280, 280)
    fine = np.stack([affine_transform(plane, matrix, offset, (560, 560), mode="nearest") for plane in TRUTH[:3]])
    write_raster("wide.tif", degrade_image(TRUTH[:3], 2), **NO_GEOREFERENCING)
    write_raster("tele.tif", fine, **NO_GEOREFERENCING)
    run_geosr("pair", "wide.tif", "tele.tif", "--scale", 2, "--patch", 48, "--altitude", 50, "-o", "pairs")
    records = read_patch_records()
    assert len(records) >= 6
    for filename, record in records.items():
        assert record["altitude"] == 50
        assert_aligned(filename, 2, TRUTH[:3])


def test_pairs_are_appended_and_replaced_only_with_overwrite(run_geosr):
    coarse = degrade_image(TRUTH, 2)
    write_raster("a.tif", coarse[:, :70, :40], transform=make_utm_transform(20))
    write_raster("b.tif", coarse[:, :40, :40], transform=make_utm_transform(20))
    arguments = write_raster("fine.tif", TRUTH), "--scale", 2, "--patch", 32, "-o", "pairs"
    run_geosr("pair", "a.tif", *arguments)
    run_geosr("pair", "b.tif", *arguments)
    assert "--overwrite" in run_geosr("pair", "a.tif", *arguments, exit_code=1).stderr
    run_geosr("pair", "a.tif", *arguments, "--overwrite")
    assert len(read_patch_records()) == len(os.listdir("pairs/hr")) == 3


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("coarse.tif distant.tif --scale 2", 1, "do not overlap"),
        ("left.tif right.tif --scale 2", 1, "do not overlap"),
        ("coarse.tif coarse.tif --scale 2", 1, "times as fine"),
        ("coarse.tif distant.tif --scale 50/9", 2, "multiple of 9"),
    ],
)
def test_unpairable_images_fail_and_write_nothing(run_geosr, arguments, exit_code, expected_message):
    write_raster("coarse.tif", degrade_image(TRUTH, 2), transform=make_utm_transform(20))
    write_raster("distant.tif", TRUTH, transform=make_utm_transform(10, 600_000))
    write_raster("left.tif", TRUTH[:, :, :140], **NO_GEOREFERENCING)
    write_raster("right.tif", TRUTH[:, :, 160:], **NO_GEOREFERENCING)
    assert expected_message in run_geosr("pair", *arguments.split(), "-o", "pairs", exit_code=exit_code).stderr
    assert len(os.listdir()) == 4
