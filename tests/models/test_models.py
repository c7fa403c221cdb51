"""Loading, validation, download and listing of model files and of the paper's checkpoints."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from safetensors.numpy import load_file, save_file
from support import (
    BANDS_10M,
    CHECKPOINT_DIRECTORY,
    REPOSITORY_ROOT,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_band_files,
    write_raster,
)

from geosr import load_model, upscale_file
from geosr.models.card import FORMAT

X2_CHECKPOINT = CHECKPOINT_DIRECTORY / "small_x2_release10.zip"
WEIGHTS_DIRECTORY = REPOSITORY_ROOT / "weights"
OFFSET_PROFILE = {"scales": [1e-4] * 4, "offsets": [-0.1] * 4}

parametrize_checkpoint = pytest.mark.parametrize(
    "checkpoint_path", sorted(CHECKPOINT_DIRECTORY.glob("*.zip")), ids=lambda path: path.stem
)


class DirectoryCreatingPickle:
    """Creates the directory `executed` if it is unpickled without restrictions."""

    def __reduce__(self):
        return os.mkdir, ("executed",)


def upscale_with_checkpoint(source, **options):
    return read_raster(upscale_file(source, model=X2_CHECKPOINT, **options))


@pytest.mark.parametrize("backend", ["auto", "torch"])
@parametrize_checkpoint
def test_single_tile_matches_reference_implementation(checkpoint_path, backend):
    vectors, band_names = np.load(checkpoint_path.with_suffix(".npz")), load_model(checkpoint_path).card.bands
    source = write_raster("in.tif", vectors["input"][0][::-1], band_names[::-1])  # the reverse of the model's order
    actual = read_raster(upscale_file(source, model=checkpoint_path, backend=backend))[::-1]
    expected = vectors["output"][0]
    assert compute_max_difference(actual, expected) < 1e-4 * np.abs(expected).max()


@parametrize_checkpoint
def test_zip_directory_and_pt_file_load_same_model(checkpoint_path):
    shutil.unpack_archive(checkpoint_path, "unpacked")
    path_with_config = next(Path("unpacked").rglob("*.pt"))
    path_without_config = shutil.copy(path_with_config, "copy.pt")
    expected = load_model(checkpoint_path)
    for actual in map(load_model, ("unpacked", path_with_config, path_without_config)):
        assert actual.card.bands == expected.card.bands
        assert actual.card.architecture == expected.card.architecture
        assert actual.card.statistics.output_std == pytest.approx(expected.card.statistics.output_std)
        torch.testing.assert_close(actual.module().state_dict(), expected.module().state_dict())


def test_statistics_in_config_override_published_ones():
    shutil.unpack_archive(X2_CHECKPOINT, "unpacked")
    config_path = next(Path("unpacked").rglob("cfg.yml"))
    config_path.write_text(config_path.read_text().replace("443.78643798828125", "500"))
    assert load_model("unpacked").card.statistics.input_mean[0] == 500


def test_loading_checkpoint_executes_no_code(assert_upscale_fails):
    source = write_raster("in.tif", load_pixels(), BANDS_10M)
    torch.save({"model_state_dict": DirectoryCreatingPickle()}, "bad.pt")
    assert "pickled code" in assert_upscale_fails(source, "--model", "bad.pt")
    with zipfile.ZipFile(X2_CHECKPOINT) as original_archive, zipfile.ZipFile("tagged.zip", "w") as tagged_archive:
        tagged_archive.writestr("../../model-70.pt", original_archive.read(original_archive.namelist()[0]))
        tagged_archive.writestr("cfg.yml", "note: !!python/object/apply:os.mkdir [executed]")
    assert load_model("tagged.zip").card.bands == BANDS_10M
    assert sorted(os.listdir()) == ["bad.pt", "in.tif", "tagged.zip"]


@pytest.mark.parametrize("file_name", ["bad.safetensors", "bad.zip", "bad.pt", "bad.txt"])
@pytest.mark.parametrize(
    "content", [b"", b"not a model at all", X2_CHECKPOINT.read_bytes()[:5000]], ids=["empty", "text", "truncated"]
)
def test_corrupt_model_file_is_rejected(assert_upscale_fails, file_name, content):
    Path(file_name).write_bytes(content)
    assert file_name in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--model", file_name)


@pytest.mark.parametrize(("format_version", "message"), [(1, "do not fit"), (FORMAT + 1, "newer geosr")])
def test_mismatched_weights_and_newer_format_are_rejected(assert_upscale_fails, format_version, message):
    card = {"format": format_version, "name": "mismatched", "architecture": {"scales": [4]}}
    save_file(load_file(WEIGHTS_DIRECTORY / "default.safetensors"), "model.safetensors", {"geosr": json.dumps(card)})
    assert message in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--model", "model.safetensors")


@pytest.mark.parametrize(
    ("file_name", "band_count", "band_names", "arguments", "message"),
    [
        ("rgb.tif", 3, BANDS_10M[:3], [], "no B08"),
        ("unnamed.tif", 4, None, [], "--band-names"),
        ("LC08_L2SP_x.tif", 4, ["B2", "B3", "B4", "B5"], [], "Landsat"),
        ("in.tif", 4, BANDS_10M, ["--scale", 4], "enlarges by 2"),
    ],
)
def test_checkpoint_rejects_other_bands_and_scales(
    assert_upscale_fails, file_name, band_count, band_names, arguments, message
):
    source = write_raster(file_name, load_pixels(count=band_count), band_names)
    assert message in assert_upscale_fails(source, "--model", X2_CHECKPOINT, *arguments)


def test_input_is_converted_to_units_of_checkpoint(assert_upscale_fails):
    pixels = load_pixels()
    expected = upscale_with_checkpoint(write_raster("plain.tif", pixels, BANDS_10M))

    source = write_raster("declared_offset.tif", pixels + 1000, BANDS_10M, **OFFSET_PROFILE)
    assert compute_max_difference(upscale_with_checkpoint(source).clip(1000), expected + 1000) <= 1

    source = write_raster("reflectance.tif", (pixels / 1e4).astype("float32"), BANDS_10M)
    assert compute_max_difference(upscale_with_checkpoint(source).clip(0) * 1e4, expected) <= 1

    source = write_raster("undeclared_offset.tif", pixels + 1000, BANDS_10M)
    assert "--units" in assert_upscale_fails(source, "--model", X2_CHECKPOINT)
    assert compute_max_difference(upscale_with_checkpoint(source, units="dn+1000").clip(1000), expected + 1000) <= 1


def test_offset_that_contradicts_pixels_is_rejected(assert_upscale_fails):
    source = write_raster("in.tif", load_pixels(), BANDS_10M, **OFFSET_PROFILE)
    assert "contradict" in assert_upscale_fails(source, "--model", X2_CHECKPOINT)


def test_x4_checkpoint_selects_its_bands_from_product():
    output_path = upscale_file(write_band_files("bands"), model=CHECKPOINT_DIRECTORY / "small_x4_swin2sr.zip")
    with rasterio.open(output_path) as dataset:
        assert dataset.descriptions == ("B05", "B06", "B07", "B8A")
        assert dataset.transform == make_utm_transform(5)


def test_release_is_downloaded_once(run_geosr, assert_upscale_fails, http_server, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("GEOSR_RELEASES", http_server.url)
    monkeypatch.setenv("GEOSR_CACHE", str(tmp_path_factory.mktemp("cache")))
    source, release_path = write_raster("in.tif", load_pixels(), BANDS_10M), "v1.0/sen2venus_exp4_2x_v5.zip"
    assert "cannot be downloaded" in assert_upscale_fails(source, "--model", "sen2venus-x2")

    (http_server.root / "v1.0").mkdir()
    (http_server.root / release_path).write_text("<html>Sign in</html>")
    assert "not a usable" in assert_upscale_fails(source, "--model", "sen2venus-x2")

    http_server.publish_file(X2_CHECKPOINT, release_path)
    http_server.requests.clear()
    for output_path in ("first.tif", "second.tif"):
        run_geosr("upscale", source, "--model", "sen2venus-x2", "-o", output_path)
    assert len(http_server.requests) == 1
    assert compute_max_difference(read_raster("second.tif"), upscale_with_checkpoint(source)) == 0
    states = {card["name"]: card["state"] for card in run_geosr("models", "--json").records}
    assert states["sen2venus-x2"] == "downloaded"


def test_models_command_lists_named_models(run_geosr):
    _, *rows = run_geosr("models").stdout.splitlines()
    names = [row.split()[0] for row in rows]
    assert names == ["default", "guided", "sharpen", "fast", "bicubic", "sen2venus-x2", "sen2venus-x4"]


@pytest.mark.parametrize("path", sorted(WEIGHTS_DIRECTORY.glob("*.safetensors")), ids=lambda path: path.stem)
def test_shipped_model_has_complete_card_and_recipe(run_geosr, path):
    (card,) = run_geosr("models", path.stem, "--json").records
    assert card["data"]
    assert card["licence"]
    assert card["scores"]
    assert path.with_suffix(".toml").exists()
    assert path.stat().st_size < 10e6
