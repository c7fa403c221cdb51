"""Layer folding and int8 quantization preserve the output of a network."""

import pytest
import torch
import torch.nn.functional as F
from support import load_pixels

from geosr import load_model
from geosr.network.config import Architecture
from geosr.network.folding import fold_layers, pad_attention_heads
from geosr.network.quantization import PolynomialGelu, QuantizedLayer, quantize_network, record_activation_peaks
from geosr.network.swin2mose import Swin2MoSE

DENSE_VARIANT = {"feed_forward": "dense_mixture", "group_convolutions": 3, "body_kernel": 1}


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def create_small_network(**overrides):
    return Swin2MoSE(Architecture(width=30, depths=(2,), heads=2, window=8, hidden=30, **overrides))


def compute_relative_error(actual, expected):
    return (actual - expected).norm() / expected.norm()


def find_quantized_layers(network):
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, QuantizedLayer)}


def assert_all_layers_are_quantized(network):
    """Folding removes the projection of each group. A sum of two products must fit in int16."""
    layers = find_quantized_layers(network)
    assert len(layers) == len(network.peaks) - len(network.groups)
    for name, layer in layers.items():
        max_weight_level = (layer.weight.flatten(1) / layer.weight_steps[:, None]).abs().max()
        assert 2 * 255 * max_weight_level < 2**15, name


@pytest.mark.parametrize(
    "variant",
    [{"feed_forward": "merger"}, {"feed_forward": "mixture"}, {"feed_forward": "mlp"}, DENSE_VARIANT],
    ids=lambda variant: variant["feed_forward"],
)
def test_folding_and_head_padding_preserve_output(variant):
    network, network_input = create_small_network(**variant), torch.randn(2, 4, 16, 24)
    expected = network(network_input, 2)
    fold_layers(network)
    pad_attention_heads(network)
    assert network.groups[0].blocks[0].attention.head_width == 16
    torch.testing.assert_close(network(network_input, 2), expected, atol=1e-5, rtol=0)


def test_polynomial_gelu_approximates_gelu():
    values = torch.linspace(-100, 100, 20_001)
    torch.testing.assert_close(PolynomialGelu()(values), F.gelu(values), atol=0.007, rtol=0)


def test_int8_preserves_output_of_default_model():
    upscaler = load_model().module()
    pixels = torch.from_numpy(load_pixels(48, 48).astype("float32"))[None]
    network_input, _ = upscaler.normalization.normalize_input(pixels, 4)
    expected = upscaler.network(network_input, 4)
    fold_layers(upscaler.network)
    quantize_network(upscaler.network)
    assert 0.005 < compute_relative_error(upscaler.network(network_input, 4), expected) < 0.07
    assert_all_layers_are_quantized(upscaler.network)


def test_int8_preserves_output_of_dense_variant():
    network = create_small_network(**DENSE_VARIANT, peaks=True)
    with record_activation_peaks(network):
        network(torch.randn(4, 4, 16, 24), 2)
    network_input = torch.randn(2, 4, 16, 24)
    expected = network(network_input, 2)
    fold_layers(network)
    quantize_network(network)
    assert 0.005 < compute_relative_error(network(network_input, 2), expected) < 0.07
    assert_all_layers_are_quantized(network)
    # An unsigned input would clip negative values, so exactly the layers that follow a ReLU may have one.
    unsigned_names = {name for name, layer in find_quantized_layers(network).items() if layer.zero_point == 0}
    assert unsigned_names == {
        "groups.0.blocks.0.feed_forward.fc2",
        "groups.0.blocks.1.feed_forward.fc2",
        "groups.0.hidden_convs.1",
        "groups.0.conv",
    }


def test_layer_without_recorded_peaks_is_not_quantized():
    network = create_small_network(scales=(2, 3), peaks=True)
    with record_activation_peaks(network):
        network(torch.randn(1, 4, 8, 8), 2)
    quantize_network(network)
    assert isinstance(network.heads["x2"], QuantizedLayer)
    assert not isinstance(network.heads["x3"], QuantizedLayer)
