"""`geosr evaluate`: metrics, cases, plots, and the validation of pairs."""

from pathlib import Path

import numpy as np
import pytest
from support import (
    BANDS_20M,
    EXAMPLE_BAND_DIRECTORY,
    EXAMPLE_PATH,
    compute_reference_ssim,
    compute_rmse,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_raster,
)

from geosr import load_model, upscale_file
from geosr.datasets.pair_directories import find_pairs, open_pair
from geosr.datasets.sensor import Sensor, degrade_image, simulate_observation
from geosr.evaluation.analysis import FREQUENCY_BIN_COUNT, compute_radial_power
from geosr.evaluation.metrics import compute_band_scores, compute_luma_scores, compute_overall_scores

pytestmark = pytest.mark.eager_backend

RGB = ("red", "green", "blue")


def test_metrics_match_definitions_and_ignore_nodata():
    truth = load_pixels(40, 40, 2).astype(float)
    result = truth * 1.1
    result[:, :12], truth[:, :, :5] = np.nan, np.nan
    valid_result, valid_truth = result[:, 12:, 5:], truth[:, 12:, 5:]
    band_scores = [compute_band_scores(*planes, 0, 1e4) for planes in zip(result, truth, strict=True)]
    assert band_scores[0] == pytest.approx(compute_band_scores(valid_result[0], valid_truth[0], 0, 1e4))

    rmse = np.sqrt(((valid_result - valid_truth) ** 2).mean((1, 2)))
    overall = compute_overall_scores(result, truth, band_scores, 4, pooled=False)
    assert overall["psnr"] == pytest.approx(np.mean(20 * np.log10(1e4 / rmse)))
    assert overall["ergas"] == pytest.approx(25 * np.sqrt(np.mean((rmse / valid_truth.mean((1, 2))) ** 2)))
    assert overall["ncc"] == pytest.approx(1, abs=1e-5)
    assert overall["sam"] == pytest.approx(0, abs=1e-5)
    assert overall["bias"] == pytest.approx(0.1 * valid_truth.mean(), abs=1e-5)

    diagonal, axis = np.ones((2, 1, 1)), np.array([1.0, 0]).reshape(2, 1, 1)
    assert compute_overall_scores(diagonal, axis, band_scores, 4, pooled=False)["sam"] == pytest.approx(45)


def test_luma_psnr_uses_bt601_range():
    grey = np.full((3, 16, 16), 100.0)
    expected = 20 * np.log10(255 / (10 * 219 / 255))
    assert compute_luma_scores(grey + 10, grey, RGB)["y_psnr"] == pytest.approx(expected)


@pytest.mark.parametrize("noise_sigma", [0, 30, 600])
def test_ssim_matches_reference_formula(noise_sigma):
    truth = load_pixels(30, 37, 1)[0].astype(float)
    result = 0.9 * truth + np.random.default_rng(0).normal(0, noise_sigma, truth.shape)
    expected = compute_reference_ssim((result + 500) / 3500, (truth + 500) / 3500)
    assert compute_band_scores(result, truth, -500, 3000)["ssim"] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_default_model_outperforms_bicubic_on_held_out_scene(run_geosr, scale):
    (record,) = run_geosr("evaluate", EXAMPLE_BAND_DIRECTORY, "--scale", scale, "--json").records
    main_table, guided_table = record["tests"]
    for scores in main_table["bands"].values():
        assert scores["model"]["psnr"] > scores["bicubic"]["psnr"] + 1
    assert tuple(guided_table["bands"]) == BANDS_20M
    assert guided_table["overall"]["model"]["psnr"] > guided_table["overall"]["bicubic"]["psnr"] + 7


def test_pair_scores_match_upscale_output(run_geosr):
    truth = load_pixels(96, 96)
    write_raster("pairs/hr/a.tif", truth)
    result = read_raster(upscale_file(write_raster("pairs/lr/a.tif", truth[:, 1::3, 1::3]), "out.tif", 3))
    (table,) = run_geosr("evaluate", "pairs", "--json").records[0]["tests"]
    assert table["bands"]["band 1"]["model"]["rmse"] == pytest.approx(compute_rmse(result[0], truth[0]), rel=1e-3)
    assert "PSNR dB" in run_geosr("evaluate", "pairs").stdout
    assert "SEN2VEN" in run_geosr("evaluate", "pairs", "--protocol", "paper", exit_code=1).stderr


def test_scene_that_is_too_small_fails(run_geosr):
    assert "too small" in run_geosr("evaluate", write_raster("tiny.tif", load_pixels(9, 9)), exit_code=1).stderr


def test_plots_recover_known_kernel_that_train_accepts(run_geosr):
    rows, columns = np.indices((15, 15)) - 7
    kernel = np.exp(-((rows + 0.4 * columns) ** 2) / 8 - columns**2 / 4)
    kernel /= kernel.sum()
    sensor = Sensor(kernel=tuple(map(tuple, kernel)), noise=(0.005, 0.005), quantised=0)
    coarse, fine = simulate_observation(
        read_raster(EXAMPLE_PATH).astype("float32"), 3, sensor, np.random.default_rng(0)
    )
    write_raster("pairs/lr/a.tif", coarse)
    write_raster("pairs/hr/a.tif", fine)
    run_geosr("evaluate", "pairs", "--plots", "plots")
    kernel_path = Path("plots/kernel.npy")
    assert np.abs(np.load(kernel_path) - kernel).max() < 0.05 * kernel.max()
    assert read_raster("plots/spectra.png").std() > 5
    assert read_raster("plots/kernel.png").std() > 5

    # Scenes at reduced resolution give new spectra but no kernel.
    original_kernel, original_spectra = kernel_path.read_bytes(), read_raster("plots/spectra.png")
    assert "--overwrite" in run_geosr("evaluate", "pairs/hr", "-m", "bicubic", "--plots", "plots", exit_code=1).stderr
    assert "directory" in run_geosr("evaluate", "pairs", "--plots", kernel_path, "--overwrite", exit_code=1).stderr
    run_geosr("evaluate", "pairs/hr", "-m", "bicubic", "--plots", "plots", "--overwrite")
    assert kernel_path.read_bytes() == original_kernel
    assert not np.array_equal(read_raster("plots/spectra.png"), original_spectra)

    run_geosr("train", "pairs/hr", "--init", "default", "--kernel", kernel_path, "--steps", 1, "-o", "m.safetensors")
    assert load_model("m.safetensors").card.scales == (3,)


def test_radial_power_peaks_at_frequency_of_sine_wave():
    frequency = 0.255
    wave = np.broadcast_to(np.sin(2 * np.pi * frequency * np.arange(200)), (1, 160, 200))
    assert np.nanargmax(compute_radial_power(wave)) == int(frequency * 2 * FREQUENCY_BIN_COUNT)


@pytest.fixture
def truth():
    """Fine pixels whose coarse version is in pairs/lr/a.tif."""
    pixels = load_pixels(96, 96, 3).astype("float32")
    write_raster("pairs/lr/a.tif", degrade_image(pixels, 2), RGB, transform=make_utm_transform(20))
    return pixels


@pytest.mark.parametrize(
    ("modify_pixels", "band_names", "transform", "expected_message"),
    [
        (np.copy, RGB, make_utm_transform(x=501_000), "50 pixels apart"),
        (np.copy, ("nir", "red", "green"), make_utm_transform(), "red where the other has nir"),
        (lambda pixels: pixels[:, ::-1], RGB, make_utm_transform(), "different things"),
        (lambda pixels: np.full_like(pixels, 5), RGB, make_utm_transform(), "different things"),
        (lambda pixels: pixels / 1e4, RGB, make_utm_transform(), "units"),
    ],
    ids=["position", "bands", "flipped", "constant", "units"],
)
def test_mismatched_pair_fails_in_evaluate_and_train(
    run_geosr, truth, modify_pixels, band_names, transform, expected_message
):
    write_raster("pairs/hr/a.tif", modify_pixels(truth), band_names, transform=transform)
    assert expected_message in run_geosr("evaluate", "pairs", "-m", "bicubic", exit_code=1).stderr
    assert expected_message in run_geosr("train", "pairs", "--steps", 1, "-o", "m.safetensors", exit_code=1).stderr


def test_pairs_with_other_gain_band_order_or_no_texture_are_accepted(run_geosr, truth):
    write_raster("pairs/hr/a.tif", 2.5 * truth[::-1] + 100, RGB[::-1])
    for subdirectory, size in (("lr", 48), ("hr", 96)):
        open_water = np.random.default_rng(size).normal(300, 5, (3, size, size)).astype("float32")
        write_raster(f"pairs/{subdirectory}/b.tif", open_water)
    assert run_geosr("evaluate", "pairs", "-m", "bicubic", "--json").records[0]["tests"][0]["images"] == 2


def test_real_pairs_pass_validation(shared_directory):
    directories = (shared_directory / "imagery/validation/pairs").iterdir()
    pairs = [pair for directory in directories for pair in find_pairs(directory, "test")]
    assert {open_pair(pair).scale for pair in pairs} == {2, 3, 4}
