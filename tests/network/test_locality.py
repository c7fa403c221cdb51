"""An output pixel of a local model depends only on nearby input."""

import numpy as np
import pytest
import torch
from support import BANDS_10M, compute_max_difference, compute_rmse, load_pixels

from geosr import load_model, upscale
from geosr.models.model_files import SHIPPED_MODELS
from geosr.network.bounds import compute_bounds
from geosr.network.sharpening import SharpeningNormalization

LOCAL_MODELS = [name for name in SHIPPED_MODELS if load_model(name).card.is_local]
MAIN_MODELS = [name for name in ("default", "fast") if name in LOCAL_MODELS]
EDIT_SIZE, MIN_DISTANCE = 20, 35


def add_cloud(pixels):
    edited = pixels.copy()
    edited[..., :EDIT_SIZE, :EDIT_SIZE] = edited[..., :EDIT_SIZE, :EDIT_SIZE] // 10 + 9000
    return edited


def add_shadow(pixels):
    edited = pixels.copy()
    edited[..., :EDIT_SIZE, :EDIT_SIZE] = 1
    return edited


def compute_distant_change(first, second, scale=1):
    difference, near_size = (
        np.abs(np.asarray(first, float) - np.asarray(second)),
        (EDIT_SIZE + MIN_DISTANCE - 1) * scale,
    )
    assert difference[..., :near_size, :near_size].max() > 0
    difference[..., :near_size, :near_size] = 0
    return difference.max()


def to_tensor(pixels):
    return torch.from_numpy(pixels.astype("float32"))[None]


@pytest.mark.parametrize("edit", [add_cloud, add_shadow])
@pytest.mark.parametrize("shares_reference", [False, True])
def test_bounds_ignore_distant_pixels(edit, shares_reference):
    pixels, value_range = load_pixels(128, 128), torch.tensor([[[0, 65535.0]]])
    original, edited = (
        torch.cat(compute_bounds(tensor, tensor if shares_reference else None, value_range))
        for tensor in (to_tensor(pixels), to_tensor(edit(pixels)))
    )
    assert compute_distant_change(original, edited) == 0


@pytest.mark.parametrize("edit", [add_cloud, add_shadow])
def test_guide_regression_ignores_distant_pixels(edit):
    normalization = SharpeningNormalization(load_model("sharpen").card.architecture)
    guide_phases = load_pixels(256, 256)[:1].reshape(128, 2, 128, 2).transpose(1, 3, 0, 2).reshape(4, 128, 128)
    bands = load_pixels(256, 256).reshape(4, 128, 2, 128, 2).mean((2, 4))
    original, edited = (
        normalization.normalize_input(
            to_tensor(np.concatenate([apply(bands), np.ones((1, 128, 128)), apply(guide_phases)])), 2
        )[0]
        for apply in (np.copy, edit)
    )
    assert compute_distant_change(original, edited) < 0.01  # in units of local contrast


@pytest.mark.parametrize("edit", [add_cloud, add_shadow])
@pytest.mark.parametrize("model", MAIN_MODELS)
def test_output_ignores_distant_pixels(model, edit):
    pixels = load_pixels(128, 128)
    assert compute_distant_change(upscale(pixels, 4, model=model), upscale(edit(pixels), 4, model=model), 4) <= 25


@pytest.mark.parametrize("model", MAIN_MODELS)
def test_cropped_tiles_match_one_large_tile_without_a_visible_seam(model):
    pixels, options = load_pixels(128, 256), {"band_names": BANDS_10M, "backend": "torch"}
    tiled, whole = (upscale(pixels, 4, model=model, tile=tile, **options).astype(float) for tile in (None, 256))
    bicubic = upscale(pixels, 4, model="bicubic")
    assert compute_max_difference(tiled[..., :256], whole[..., :256]) <= 1
    assert compute_rmse(tiled, whole) < 0.12 * compute_rmse(whole, bicubic)
    tiled_step, whole_step = (compute_rmse(image[..., 511], image[..., 512]) for image in (tiled, whole))
    assert tiled_step < 1.05 * whole_step
