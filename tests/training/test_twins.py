"""Real training pairs within one Sentinel-2 scene: B8A at 20 m, with B08 at 10 m as its truth."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from support import (
    BANDS_10M,
    BANDS_20M,
    average_blocks,
    compute_rmse,
    load_band,
    load_pixels,
    make_utm_transform,
    write_band_files,
    write_raster,
)

from geosr import load_model
from geosr.training.datasets import load_dataset
from geosr.training.patches import ImagePool
from geosr.training.recipe import load_recipe
from geosr.training.twins import TwinSampler, build_degradation_matrix, match_radiometry


def load_twins(directory):
    return load_dataset(Path(directory), load_model().card, load_recipe("compact")).twins


def write_file_per_resolution(directory):
    write_raster(f"{directory}/a_10m.tif", load_pixels(), BANDS_10M)
    pixels_20m = np.stack([load_band(name) for name in BANDS_20M])
    write_raster(f"{directory}/a_20m.tif", pixels_20m, BANDS_20M, transform=make_utm_transform(20))
    return directory


def test_radiometric_matching_removes_gain_and_gradient_but_preserves_detail():
    truth, degradation = load_band("B08", 128, 128).astype("float32"), build_degradation_matrix(128, 64)
    low_resolution = degradation @ truth @ degradation.T
    distorted = 0.6 * truth + 400 + np.linspace(0, 300, 128, dtype="float32")
    matched = match_radiometry(distorted[None], low_resolution[None])[0]
    assert compute_rmse(matched, truth) < 0.3 * compute_rmse(gaussian_filter(truth, 1), truth)


def test_product_and_file_per_resolution_give_same_pair():
    write_band_files("product/scene")
    product_twins, file_twins = load_twins("product"), load_twins(write_file_per_resolution("files"))
    assert len(product_twins) == 1
    assert len(file_twins) == 1
    assert np.array_equal(product_twins[0].high_resolution, file_twins[0].high_resolution)


def test_scene_without_b8a_gives_no_pair():
    write_raster("data/a.tif", load_pixels(), BANDS_10M)
    assert len(load_twins("data")) == 0


def test_only_b8a_has_truth_in_sampled_example():
    sampler = TwinSampler(ImagePool(load_twins(write_file_per_resolution("files"))), 32, 4)
    sorted_b8a = np.sort(load_band("B8A"), None)  # sorting ignores random flips
    for seed in range(8):
        low_resolution, truth, _ = sampler.sample_example(4, np.random.default_rng(seed))
        is_b8a = [np.array_equal(np.sort(band, None), sorted_b8a) for band in low_resolution]
        assert any(is_b8a)
        assert truth.shape == (4, 64, 64)
        assert list(np.isfinite(truth).any((1, 2))) == is_b8a
        assert np.corrcoef(average_blocks(truth[is_b8a], 2).ravel(), low_resolution[is_b8a].ravel())[0, 1] > 0.9
