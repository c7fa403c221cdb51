"""The network against reference vectors of the paper's implementation, and its invariances."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from support import CHECKPOINT_DIRECTORY, load_pixels

from geosr import load_model
from geosr.network.config import Architecture
from geosr.network.swin2mose import Swin2MoSE
from geosr.network.upscaler import Upscaler

SMALL_CHECKPOINT_NAMES = sorted(path.stem for path in CHECKPOINT_DIRECTORY.glob("*.zip"))


def compute_relative_error(actual, expected):
    return np.abs(actual.numpy() - expected).max() / np.abs(expected).max()


def pad_to_window(batch, window_size):
    height, width = batch.shape[2:]
    return F.pad(torch.from_numpy(batch), (0, -width % window_size, 0, -height % window_size), "reflect")


def load_batch(size):
    return torch.from_numpy(load_pixels(size, size).astype("float32"))[None]


@pytest.mark.parametrize("name", [*SMALL_CHECKPOINT_NAMES, "paper_x4"])
def test_output_matches_reference_implementation(name, request):
    is_small = name in SMALL_CHECKPOINT_NAMES
    directory = CHECKPOINT_DIRECTORY if is_small else request.getfixturevalue("shared_directory") / "checkpoints"
    model, vectors = load_model(directory / f"{name}.zip"), np.load(directory / f"{name}.npz")
    upscaler, card = model.module(), model.card
    (scale,) = card.scales
    height, width = vectors["input"].shape[2:]
    unpadded_region = np.s_[..., : height * scale, : width * scale]

    output = upscaler(pad_to_window(vectors["input"], card.window), scale)
    assert compute_relative_error(output[unpadded_region], vectors["output"]) < 1e-4

    # The reference network subtracts the mean of an RGB input itself.
    rgb_mean = torch.tensor(card.statistics.input_mean).view(3, 1, 1) if card.slots == 3 else 0
    network_input = pad_to_window(vectors["network_input"], card.window)
    network_output = upscaler.network(network_input - rgb_mean, scale) + rgb_mean
    assert compute_relative_error(network_output[unpadded_region], vectors["network_output"]) < 1e-4

    if "features" in vectors:
        features = upscaler.network.extract_features(network_input)[..., :height, :width]
        assert compute_relative_error(features, vectors["features"]) < 1e-4


def test_default_architecture_has_parameter_count_of_paper():
    parameter_count = sum(parameter.numel() for parameter in Swin2MoSE(Architecture()).parameters())
    assert parameter_count / 1e6 == pytest.approx(4.54, abs=0.005)


@pytest.mark.parametrize("feed_forward", ["merger", "mixture", "dense_mixture"])
def test_routing_does_not_synchronize_with_host(feed_forward):
    """Meta tensors have no values, so any `.item()`, `nonzero` or branch on one would raise."""
    config = Architecture(width=30, depths=(2,), heads=2, window=8, hidden=30, feed_forward=feed_forward, altitude=True)
    output = Upscaler(config, None).to("meta")(torch.empty(3, 5, 16, 24, device="meta"), 2)
    assert output.shape == (3, 4, 32, 48)


def test_default_model_is_equivariant_to_gain_and_offset():
    upscaler, pixels = load_model().module(), load_batch(32)
    gain = torch.tensor([1e-4, 1, 30, 0.5]).view(4, 1, 1)
    offset = torch.tensor([-0.1, 1000, 0, -900]).view(4, 1, 1)
    unlimited_range = torch.tensor([[[-1e30, 1e30]]])
    transformed_output = upscaler(pixels * gain + offset, 3, value_range=unlimited_range)
    assert ((transformed_output - offset) / gain - upscaler(pixels, 3)).abs().max() < 0.2


def test_altitude_layers_are_initialized_to_identity():
    base_upscaler = load_model().module()
    altitude_upscaler = Upscaler(replace(base_upscaler.network.config, altitude=True), None)
    altitude_upscaler.load_state_dict(base_upscaler.state_dict(), strict=False)
    pixels = load_batch(16)
    pixels_with_altitude = F.pad(pixels, (0, 0, 0, 0, 0, 1), value=55)
    torch.testing.assert_close(altitude_upscaler(pixels_with_altitude, 2), base_upscaler(pixels, 2))
