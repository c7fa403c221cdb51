"""`geosr train`, from the command line to the model file."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from support import (
    BANDS_10M,
    CHECKPOINT_DIRECTORY,
    EXAMPLE_BAND_DIRECTORY,
    REPOSITORY_ROOT,
    average_blocks,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_band_files,
    write_raster,
)

from geosr import load_model, upscale_file
from geosr.datasets.sensor import degrade_image
from geosr.training import trainer

MODEL_PATH = "model.safetensors"
RECIPE_PATH = "récipe.toml"
PAPER_LOSSES = "ncc = 1\nssim = 1\nbalance = 0.2"
RECIPE_TEMPLATE = """
framing = "{normalization}"
[network]
width = 16
depths = [2]
heads = 2
window = 8
hidden = 16
experts = 3
scales = {scales}
[losses]
{losses}
[schedule]
steps = 4
batch = 4
patch = 16
rate = 1e-2
"""


@pytest.fixture(autouse=True)
def use_torch_backend(monkeypatch):
    """Each model runs once, and compiling it would take longer than that."""
    monkeypatch.setenv("GEOSR_BACKEND", "torch")


def write_recipe(normalization="local", scales=(2,), losses="rms = 1"):
    """Write a recipe for a tiny network, with a byte order mark and CRLF, and return the arguments that select it."""
    text = RECIPE_TEMPLATE.format(normalization=normalization, scales=list(scales), losses=losses)
    Path(RECIPE_PATH).write_text(text, "utf-8-sig", newline="\r\n")
    return "--recipe", RECIPE_PATH


def write_pair(directory="pairs", prefix="", scale=2, band_count=4, dtype="uint16", file_name="a.tif"):
    """Write one image to the subdirectory `{prefix}hr` and its degraded copy to `{prefix}lr`. Return `directory`."""
    truth = load_pixels(96, 96, band_count).astype("float32") / (1e4 if dtype == "float32" else 1)
    write_raster(f"{directory}/{prefix}hr/{file_name}", truth.astype(dtype))
    write_raster(f"{directory}/{prefix}lr/{file_name}", degrade_image(truth, scale, 0.2).astype(dtype))
    return directory


def write_sen2venus(directory):
    """Write two patches in the layout of SEN2VENµS, and return their high-resolution pixels."""
    os.makedirs(f"{directory}/SITE")
    truth = torch.from_numpy(np.stack([load_pixels(64, 64), load_pixels(64, 128)[:, :, 64:]]).astype("int16"))
    for suffix, stride in (("05m_b2b3b4b8", 1), ("10m_b2b3b4b8", 2), ("05m_b4b5b6b8a", 1), ("20m_b4b5b6b8a", 4)):
        torch.save(truth[..., ::stride, ::stride].clone(), f"{directory}/SITE/SITE_2020_{suffix}.pt")
    return truth


def write_oli2msi(directory):
    for prefix in ("train_", "test_"):
        write_pair(directory, prefix, scale=3, band_count=3, dtype="float32", file_name="a.TIF")


def write_dsr(directory):
    """Write a training scene and a test scene, each at 10 m and 80 m, in the layout of the DSR dataset."""
    truth = (load_pixels(100, 100, 3) // 8).clip(0, 255).astype("uint8")
    low_resolution = average_blocks(truth.repeat(9, 1).repeat(9, 2), 50).astype("uint8")
    for scene_number, altitude in ((1, 10), (1, 80), (2, 10), (2, 80)):
        write_raster(f"{directory}/{scene_number}/{altitude}/0/tele.png", truth, driver="PNG")
        write_raster(f"{directory}/{scene_number}/{altitude}/0/color_correction.png", low_resolution, driver="PNG")
    splits = {"train": [1], "valid": [], "test": ["2"]}
    Path(directory, "train_valid_test_split.json").write_text(json.dumps(splits))


def load_weights(source):
    return load_model(source).module().state_dict()


def load_embedding_weight(source):
    return load_weights(source)["network.embed.weight"]


@pytest.fixture
def run_evaluate(run_geosr):
    """A function that runs `geosr evaluate` and returns its only score table."""

    def get_score_table(*arguments):
        (table,) = run_geosr("evaluate", *arguments, "--json").records[0]["tests"]
        return table

    return get_score_table


def test_model_trained_on_rasters_outperforms_bicubic(run_geosr, run_evaluate):
    write_raster("data/a.tif", load_pixels(300, 150))
    write_raster("data/sub/b.tif", load_pixels(100, 100, 1))
    write_raster("validation.tif", load_pixels(300, 300)[:, :, 180:])
    arguments = "--steps", 120, "--validate", "validation.tif", "-o", MODEL_PATH
    assert "(bicubic)" in run_geosr("train", "data", *write_recipe(), *arguments).stdout
    assert min(load_model(MODEL_PATH).card.scores.values()) > 0.7
    scores = run_evaluate("validation.tif", "-m", MODEL_PATH)["overall"]
    assert scores["model"]["psnr"] > scores["bicubic"]["psnr"] + 0.7
    assert set(os.listdir()) == {"data", "validation.tif", MODEL_PATH, RECIPE_PATH}


def test_resumed_run_matches_uninterrupted_run(run_geosr, monkeypatch):
    write_raster("data/a.tif", load_pixels(100, 100))
    arguments = "train", "data", *write_recipe(scales=(2, 3), losses="l1 = 1\nmse = 1\nbalance = 1")
    run_geosr(*arguments, "-o", "expected.safetensors")
    run_geosr(*arguments, "-o", "reseeded.safetensors", "--seed", 1)
    original_run_step = trainer.Trainer.run_step

    def interrupt_after_two_steps(self, batch):
        if self.step == 2:
            raise KeyboardInterrupt
        return original_run_step(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer.Trainer, "run_step", interrupt_after_two_steps)
        run_geosr(*arguments, "-o", MODEL_PATH, exit_code=130)
    assert "Resuming from step 2" in run_geosr(*arguments, "-o", MODEL_PATH).stderr
    torch.testing.assert_close(load_weights(MODEL_PATH), load_weights("expected.safetensors"), rtol=0, atol=0)
    assert not torch.equal(load_embedding_weight("reseeded.safetensors"), load_embedding_weight("expected.safetensors"))


def test_minutes_limits_step_count(run_geosr):
    run_geosr("train", write_pair(), *write_recipe(), "--steps", 10**9, "--minutes", 0.005, "-o", MODEL_PATH)
    step_count = int(load_model(MODEL_PATH).card.training.split()[0])
    assert 0 < step_count < 1000


@pytest.mark.parametrize(
    "initial_model",
    ["default", "guided", CHECKPOINT_DIRECTORY / "small_x2_release10.zip"],
    ids=["default", "guided", "published"],
)
def test_each_kind_of_model_can_be_fine_tuned(run_geosr, initial_model):
    write_band_files("data/scene", 200)
    run_geosr("train", "data", "--init", initial_model, *write_recipe(), "--steps", 2, "-o", MODEL_PATH)
    initial_card, card = load_model(initial_model).card, load_model(MODEL_PATH).card
    assert replace(card.architecture, error_width=0) == replace(initial_card.architecture, error_width=0)
    assert card.bands == initial_card.bands
    assert card.statistics == initial_card.statistics
    assert (card.licence, card.data, card.scores) == ("", "", {})
    assert card.summary == f"Fine-tuned from {initial_card.name}"
    max_weight_change = (load_embedding_weight(MODEL_PATH) - load_embedding_weight(initial_model)).abs().max()
    assert 0 < max_weight_change < 0.05
    output_path = upscale_file(write_band_files("small", 32), scale=2, model=MODEL_PATH)
    assert read_raster(output_path).shape[1:] == (64, 64)


@pytest.mark.parametrize(
    ("write_dataset", "recipe_scale", "expected_scale", "expected_bands"),
    [
        (write_sen2venus, 2, 2, BANDS_10M),
        (write_sen2venus, 4, 4, ("B05", "B06", "B07", "B8A")),
        (write_oli2msi, 2, 3, ("red", "green", "blue")),
    ],
)
def test_datasets_of_paper_are_read_in_their_published_layout(
    run_geosr, run_evaluate, write_dataset, recipe_scale, expected_scale, expected_bands
):
    write_dataset("data")
    run_geosr("train", "data", *write_recipe("fixed", [recipe_scale], PAPER_LOSSES), "-o", MODEL_PATH)
    card = load_model(MODEL_PATH).card
    assert card.bands == expected_bands
    assert card.scales == (expected_scale,)
    assert card.units.startswith("reflectance")
    assert tuple(run_evaluate("data", "-m", MODEL_PATH, "--protocol", "paper")["bands"]) == expected_bands


def test_paper_protocol_normalizes_psnr_by_range_of_each_band(run_evaluate):
    truth = write_sen2venus("data")
    band_ranges = torch.tensor([14748 + 1025, 14960 + 3112, 16472 + 5122, 16109 + 3851]).view(4, 1, 1)
    prediction = F.interpolate(truth[..., ::2, ::2].float(), scale_factor=2, mode="bicubic")
    mean_square_errors = ((prediction - truth) / band_ranges).square().mean((1, 2, 3))
    expected_psnr = float(-10 * mean_square_errors.log10().mean())
    table = run_evaluate("data", "-m", "bicubic", "-s", 2, "--protocol", "paper")
    assert table["overall"]["bicubic"]["psnr"] == pytest.approx(expected_psnr, abs=1e-3)


def test_altitude_aware_model_is_trained_on_dsr_and_uses_altitude(run_geosr, run_evaluate, assert_upscale_fails):
    write_dsr("dsr")
    result = run_geosr("train", "dsr", "--init", "default", *write_recipe(), "--altitude-aware", "-o", MODEL_PATH)
    assert "80 m" in result.stdout
    table = run_evaluate("dsr", "-m", MODEL_PATH)
    assert table["test"] == "Pairs, x5.56"
    assert list(table["altitudes"]) == ["10", "80"]
    assert "y_psnr" in table["overall"]["model"]

    pixels, options = load_pixels(32, 32).astype("float32"), {"model": MODEL_PATH, "precision": "float32"}
    source = write_raster("photo.tif", pixels)
    assert "--altitude" in assert_upscale_fails(source, "-m", MODEL_PATH)
    output_at_10m = read_raster(upscale_file(source, "10.tif", altitude=10, **options))
    output_at_140m = read_raster(upscale_file(source, "140.tif", altitude=140, **options))
    assert not np.array_equal(output_at_10m, output_at_140m)

    xmp_tag = (700, "B", None, b'<x drone-dji:RelativeAltitude="+140.00"/>', True)
    tifffile.imwrite("dji.tif", pixels, photometric="minisblack", planarconfig="separate", extratags=[xmp_tag])
    assert np.array_equal(read_raster(upscale_file("dji.tif", **options)), output_at_140m)


@pytest.mark.parametrize(
    ("directory", "message"),
    [("small", "pixels a side"), ("empty", "holds no"), ("absent", "does not exist"), ("pairs", "no partner")],
)
def test_unusable_training_data_is_rejected(run_geosr, directory, message):
    write_raster("small/a.tif", load_pixels(20, 20))
    os.mkdir("empty")
    write_pair("pairs")
    os.remove("pairs/hr/a.tif")
    assert message in run_geosr("train", directory, *write_recipe(), "-o", MODEL_PATH, exit_code=1).stderr


def test_invalid_arguments_are_rejected(run_geosr):
    write_raster("data/a.tif", load_pixels(20, 20))
    arguments = "train", "data", "-o", MODEL_PATH
    assert "apart" in run_geosr(*arguments, "--validate", "data/a.tif", exit_code=2).stderr
    Path("typo.toml").write_text("[schedule]\nstep = 3")
    assert "`step`" in run_geosr(*arguments, "--recipe", "typo.toml", exit_code=2).stderr
    Path(MODEL_PATH).touch()
    assert "--overwrite" in run_geosr(*arguments, exit_code=1).stderr


def test_data_on_disk_gives_same_weights_as_data_in_memory(run_geosr, monkeypatch):
    arguments = "train", EXAMPLE_BAND_DIRECTORY, "--init", "guided", *write_recipe(), "--steps", 2
    run_geosr(*arguments, "-o", "memory.safetensors")
    monkeypatch.setattr("geosr.training.datasets.IN_MEMORY_BYTES", 0)
    run_geosr(*arguments, "-o", "disk.safetensors")
    torch.testing.assert_close(load_weights("disk.safetensors"), load_weights("memory.safetensors"))


def test_validation_scores_initial_model_even_if_output_overwrites_it(run_geosr, run_evaluate):
    write_raster("validation.tif", load_pixels(300, 300)[:, 200:, 200:])
    shutil.copy(REPOSITORY_ROOT / "weights/default.safetensors", MODEL_PATH)
    expected = run_evaluate("validation.tif", "-s", 3, "--backend", "torch")["overall"]
    arguments = "--init", MODEL_PATH, "-o", MODEL_PATH, "--overwrite", "--validate", "validation.tif"
    stdout = run_geosr("train", write_pair(scale=3), *write_recipe(), *arguments).stdout
    assert "model (start, bicubic)" in stdout
    overall_row = re.search(r"all +([\d.]+) \(([\d.]+), ([\d.]+)\)", stdout)
    tuned_psnr, initial_psnr, bicubic_psnr = map(float, overall_row.groups())
    assert tuned_psnr != initial_psnr
    assert initial_psnr == pytest.approx(expected["model"]["psnr"], abs=0.006)
    assert bicubic_psnr == pytest.approx(expected["bicubic"]["psnr"], abs=0.006)


@pytest.mark.parametrize(
    ("training_path", "validation_path"),
    [("data", "reordered.tif"), ("data", "cropped.tif"), ("pairs", "copied"), ("pairs/hr", "pairs")],
)
def test_validation_data_that_overlaps_training_data_is_rejected(run_geosr, training_path, validation_path):
    pixels = load_pixels(200, 200)
    write_raster("data/nested/a.tif", pixels)
    write_raster("reordered.tif", pixels[::-1], crs=None, transform=None)
    write_raster("cropped.tif", pixels[:, 30:130, 120:], transform=make_utm_transform(10, 501_200, 4_999_700))
    shutil.copytree(write_pair(), "copied")
    result = run_geosr("train", training_path, "--validate", validation_path, "-o", MODEL_PATH, exit_code=2)
    assert "is trained on" in result.stderr
