"""Files that a release wrote must work in every later release. The samples in `stored` are never regenerated."""

import os
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support import EXAMPLE_PATH, REPOSITORY_ROOT, load_pixels, read_raster, write_raster

from geosr import load_model, upscale, upscale_file
from geosr.datasets.pair_directories import find_pairs
from geosr.datasets.sensor import degrade_image
from geosr.files import compute_sha256
from geosr.output.format_registry import read_output_tags
from geosr.output.location import OutputLocation
from geosr.output.provenance import Provenance

STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"
FIELD_PATH = "in/2024/field.tif"


@dataclass(frozen=True)
class Release:
    """The outputs of one release. The README in `directory` lists the commands that wrote them."""

    directory: Path
    original_directory: str  # the working directory that the outputs record
    discovered_scene_count: int

    def read_commands(self):
        """Return the arguments of each `geosr upscale` command by its output directory."""
        lines = (self.directory / "README.md").read_text().splitlines()
        commands = [shlex.split(line)[1:] for line in lines if line.startswith("geosr upscale")]
        return {Path(arguments[-1]).parts[0]: arguments for arguments in commands}


RELEASE_1 = Release(STORED_DIRECTORY / "watched_1", "/data/", discovered_scene_count=6)
RELEASE_2 = Release(STORED_DIRECTORY / "watched_2", "/tmp/data/", discovered_scene_count=3)


class RestoredRelease:
    """A copy of a release's files in the working directory.

    The outputs keep their bytes, so the paths that they record are translated when their tags are read.
    """

    def __init__(self, release, run_geosr, monkeypatch):
        self.commands, self.run_geosr = release.read_commands(), run_geosr
        shutil.copytree(release.directory, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
        shutil.copy(STORED_DIRECTORY / "model_2.safetensors", ".")
        for path in Path().rglob("*"):
            timestamp = time.time() + (50 if path.parts[0] in self.commands else -50)
            os.utime(path, (timestamp, timestamp))

        def read_translated_tags(path):
            tags = read_output_tags(path)
            return {name: text.replace(release.original_directory, os.getcwd() + os.sep) for name, text in tags.items()}

        monkeypatch.setattr("geosr.output.location.read_output_tags", read_translated_tags)

    def rerun_command(self, name, *arguments, exit_code=0):
        return self.run_geosr(*self.commands[name], "--json", *arguments, exit_code=exit_code)

    def read_outputs(self):
        return {path: path.read_bytes() for name in self.commands for path in Path(name).rglob("*") if path.is_file()}

    def backdate_outputs(self):
        """Make every source newer than its output."""
        for path in self.read_outputs():
            os.utime(path, (1e9, 1e9))


@pytest.fixture
def restore_release(run_geosr, monkeypatch):
    return lambda release: RestoredRelease(release, run_geosr, monkeypatch)


def simulate_new_weights(monkeypatch):
    def compute_other_hash_for_shipped_weights(path):
        sha256 = compute_sha256(path)
        return sha256[::-1] if path.parent.name == "weights" else sha256

    previous_hash = load_model().sha256
    monkeypatch.setattr("geosr.models.model_files.compute_sha256", compute_other_hash_for_shipped_weights)
    assert load_model().sha256 != previous_hash


def simulate_upgrade(monkeypatch):
    monkeypatch.setattr("geosr.incremental.existing_output.__version__", "99.0")
    simulate_new_weights(monkeypatch)


def rewrite_source(path):
    """Change one pixel, and keep the metadata."""
    with rasterio.open(path, "r+") as dataset:
        pixels = dataset.read()
        pixels[0, 5, 5] += 100
        dataset.write(pixels)


def upscale_without_padding(source, model_name):
    """Use a tile of the size of `source`, as the earlier releases did. Padding it would change pixels near the edge."""
    tile_size = max(read_raster(source).shape[1:])
    return upscale_file(source, "out.tif", 2, model=STORED_DIRECTORY / model_name, precision="float32", tile=tile_size)


def test_format_1_model_pairs_output_and_recipe_still_work(run_geosr):
    pair_directory, stored_output = STORED_DIRECTORY / "pairs_1", STORED_DIRECTORY / "output_1.tif"
    (pair,) = find_pairs(pair_directory, "train")
    assert pair.altitude == 40
    output = upscale_without_padding(pair.coarse, "model_1.safetensors")
    pixels, stored_pixels = read_raster(output).astype(int), read_raster(stored_output)
    assert np.mean(np.abs(pixels - stored_pixels) <= 3) > 0.98  # the others had ringing, which is now bounded
    assert pixels.min() >= stored_pixels.min()
    assert pixels.max() <= stored_pixels.max()
    assert read_output_tags(stored_output)["GEOSR_FORMAT"] == "1"
    run_geosr("compare", pair.coarse, stored_output, "-o", "page.html")
    recipe = STORED_DIRECTORY / "recipe_1.toml"
    run_geosr("train", pair_directory, "--recipe", recipe, "--steps", 1, "-o", "model.safetensors")


def test_format_2_model_output_and_recipe_still_work(run_geosr):
    source, stored_output = RELEASE_2.directory / FIELD_PATH, RELEASE_2.directory / "custom" / "field_x2.tif"
    output = upscale_without_padding(source, "model_2.safetensors")
    assert np.mean(np.abs(read_raster(output).astype(int) - read_raster(stored_output)) <= 1) > 0.98
    run_geosr("compare", source, stored_output, "-o", "page.html")
    os.makedirs("images/virginia")
    shutil.copy(EXAMPLE_PATH, "images/virginia")
    run_geosr("train", "images", "--recipe", STORED_DIRECTORY / "recipe_2.toml", "--steps", 1, "-o", "m.safetensors")


@pytest.mark.parametrize("name", ["model_1.safetensors", "model_2.safetensors"])
def test_stored_model_keeps_its_uncertainty_calibration(name):
    truth = load_pixels(96, 96).astype("float32")
    result, errors = upscale(degrade_image(truth, 2), 2, model=STORED_DIRECTORY / name, uncertainty=True)
    assert 0.7 < np.mean(np.abs(result - truth) < 1.645 * errors) < 0.99


def test_format_2_tags_round_trip_and_checksums_verify():
    paths = [path for path in RELEASE_2.directory.rglob("*") if path.suffix in (".tif", ".png", ".zarr")]
    tags_by_path = {path: tags for path in paths if (tags := read_output_tags(path))}
    assert len(tags_by_path) == 10
    for path, tags in tags_by_path.items():
        provenance = Provenance.from_tags(tags)
        assert provenance.to_tags() == {name: value for name, value in tags.items() if name != "GEOSR_PLACE"}
        assert OutputLocation(path).is_unmodified(provenance)


@pytest.mark.parametrize("are_sources_newer", [False, True])
@pytest.mark.parametrize("release", [RELEASE_1, RELEASE_2], ids=["0.1.0", "0.2.0"])
def test_outputs_are_skipped_after_an_upgrade(restore_release, monkeypatch, release, are_sources_newer):
    restored = restore_release(release)
    simulate_upgrade(monkeypatch)
    contents = restored.read_outputs()
    if are_sources_newer:
        restored.backdate_outputs()
    for name in restored.commands:
        result = restored.rerun_command(name)
        output_count = release.discovered_scene_count if name == "done" else 1
        assert [record["status"] for record in result.records] == ["skipped"] * output_count
        assert "earlier release" in result.stderr
        assert "--overwrite" in result.stderr
    assert restored.read_outputs() == contents


@pytest.mark.parametrize("has_new_weights", [False, True])
def test_0_2_0_outputs_are_skipped_without_a_version_change(restore_release, monkeypatch, has_new_weights):
    restored = restore_release(RELEASE_2)
    if has_new_weights:
        simulate_new_weights(monkeypatch)
    contents = restored.read_outputs()
    statuses = {record["status"] for name in restored.commands for record in restored.rerun_command(name).records}
    assert statuses == {"skipped"}
    assert restored.read_outputs() == contents


@pytest.mark.parametrize("name", ["companions", "region", "fields", "zarr", "image"])
def test_0_2_0_output_is_regenerated_after_its_source_changes(restore_release, monkeypatch, name):
    restored = restore_release(RELEASE_2)
    monkeypatch.setattr("geosr.incremental.existing_output.__version__", "99.0")
    rewrite_source(restored.commands[name][1])
    assert restored.rerun_command(name).records[0]["status"] == "done"
    assert restored.rerun_command(name).records[0]["status"] == "skipped"


def test_0_1_0_output_needs_overwrite_after_its_source_changes(restore_release):
    restored = restore_release(RELEASE_1)
    rewrite_source(FIELD_PATH)
    restored.backdate_outputs()
    assert restored.rerun_command("grid").records[0]["status"] == "skipped"
    assert restored.rerun_command("grid", "--overwrite").records[0]["status"] == "done"
    os.remove("companions/field_x2.tif")
    assert "has no checksum" in restored.rerun_command("companions", exit_code=1).stderr


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("companions", "--model", STORED_DIRECTORY / "model_1.safetensors"),
        ("grid", "--model", "default"),
        ("grid", "--bands", "1"),
        ("grid", "--aoi", RELEASE_1.directory / "area.json"),
    ],
)
def test_0_1_0_output_with_other_options_is_refused(restore_release, name, option, value):
    restored = restore_release(RELEASE_1)
    restored.backdate_outputs()
    assert "--overwrite" in restored.rerun_command(name, option, value, exit_code=1).stderr


def test_new_shipped_weights_are_skipped_but_a_changed_user_model_is_refused(run_geosr, monkeypatch):
    model_path = Path(shutil.copy(STORED_DIRECTORY / "model_1.safetensors", "user.safetensors"))
    source = write_raster("in.tif", load_pixels(16, 16, 3))
    arguments = "upscale", source, "--scale", 2, "--backend", "torch", "--json", "--stac"
    user_command, shipped_command = (*arguments, "-m", model_path, "-o", "user.tif"), (*arguments, "--uncertainty")
    run_geosr(*user_command)
    run_geosr(*shipped_command)
    simulate_upgrade(monkeypatch)
    source.touch()
    Path("in_x2.json").unlink()
    assert run_geosr(*user_command).records[0]["status"] == "skipped"
    assert run_geosr(*shipped_command).records[0]["status"] == "skipped"
    assert read_output_tags(Path("in_x2.tif"))["GEOSR_FINGERPRINT"] in Path("in_x2.json").read_text()
    Path("in_x2_uncertainty.tif").unlink()
    assert "regenerate both files" in run_geosr(*shipped_command, exit_code=1).stderr
    model_path.write_bytes(model_path.read_bytes()[:-4] + bytes(4))
    assert "--overwrite" in run_geosr(*user_command, exit_code=1).stderr
