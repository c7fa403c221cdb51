"""`geosr features` and `Model.features()`."""

import numpy as np
import rasterio
import torch
from support import (
    BANDS_10M,
    CHECKPOINT_DIRECTORY,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_band_files,
    write_raster,
)

from geosr import load_model


def convert_to_batch(pixels):
    return torch.from_numpy(pixels.astype("float32"))[None]


def test_feature_extractor_is_frozen():
    assert not any(parameter.requires_grad for parameter in load_model().features().parameters())


def test_command_writes_output_of_extractor_on_input_grid(run_geosr):
    pixels, extractor = load_pixels(40, 27), load_model().features()
    run_geosr("features", write_raster("in.tif", pixels, BANDS_10M), "--precision", "float32")
    with rasterio.open("in_features.tif") as dataset:
        assert dataset.count == extractor.channels
        assert dataset.dtypes[0] == "float32"
        assert dataset.transform == make_utm_transform()
        assert compute_max_difference(dataset.read(), extractor(convert_to_batch(pixels))[0].numpy()) < 0.01


def test_checkpoint_features_match_reference_implementation(run_geosr):
    checkpoint_path = CHECKPOINT_DIRECTORY / "small_x2_release10.zip"
    vectors = np.load(checkpoint_path.with_suffix(".npz"))
    run_geosr("features", write_raster("in.tif", vectors["input"][0], BANDS_10M), "-m", checkpoint_path)
    assert compute_max_difference(read_raster("in_features.tif"), vectors["features"][0]) < 1e-3


def test_each_band_group_gets_its_own_features(run_geosr):
    run_geosr("features", write_band_files("bands", 32))
    assert read_raster("bands_features.tif").shape == (3 * load_model().features().channels, 32, 32)


def test_bicubic_model_is_rejected(run_geosr):
    source = write_raster("in.tif", load_pixels(40, 27), BANDS_10M)
    assert "network" in run_geosr("features", source, "-m", "bicubic", exit_code=1).stderr


def test_only_radiometric_features_depend_on_gain():
    model, pixels = load_model(), convert_to_batch(load_pixels(24, 24))
    extractor, width = model.features(), model.card.architecture.width
    boundaries = [width, width + 4, width + 8]
    learned, bands, invariant, proportional = np.split(extractor(pixels)[0].numpy(), boundaries)
    new_learned, _, new_invariant, new_proportional = np.split(extractor(2 * pixels)[0].numpy(), boundaries)
    assert compute_max_difference(new_learned, learned) < 1e-3
    assert np.array_equal(bands, pixels[0])
    assert compute_max_difference(new_invariant, invariant) < 1e-6
    assert np.allclose(new_proportional, 2 * proportional, rtol=1e-4)


def test_features_are_finite_where_bands_sum_to_zero():
    extractor, pixels = load_model().features(), convert_to_batch(load_pixels(24, 24))
    assert extractor(torch.zeros_like(pixels)).isfinite().all()
    assert extractor(pixels - pixels.mean(1, keepdim=True)).isfinite().all()
