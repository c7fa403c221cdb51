"""Post-training quantization of the dense layers to int8, which x86 CPUs run at least twice as fast as float32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layouts import to_planes, to_tokens
from .mixture import DenseMixture, SparseMixture
from .swin2mose import ResidualGroup, Swin2MoSE

MAX_WEIGHT_LEVEL = 63  # without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow
PEAK_QUANTILE = 0.8  # over batches, of the largest magnitude in each channel
RANGE_MARGIN = 2.0  # multiple of the peak: clipping one bright roof costs more accuracy than coarser steps
GELU_LIMIT = 3.0
GELU_COEFFICIENTS = (0.3918666, -0.05607424, 0.005212597, -0.0001958192)  # least-squares fit


@contextmanager
def record_activation_peaks(network: Swin2MoSE) -> Iterator[None]:
    """Set `network.peaks` from the batches that run inside the context."""
    batch_peaks: list[list[Tensor]] = [[] for _ in network.peaks]

    def record_peaks(layer_index: int, layer: nn.Module, arguments: tuple[Tensor]) -> None:
        tokens = arguments[0] if isinstance(layer, nn.Linear) else to_tokens(arguments[0])
        batch_peaks[layer_index].append(tokens.abs().flatten(0, -2).amax(0).float())

    with ExitStack() as hooks:
        for layer_index, layer in enumerate(map(network.get_submodule, network.quantizable_layers)):
            hooks.enter_context(layer.register_forward_pre_hook(partial(record_peaks, layer_index)))
        yield
    for layer_peaks, recorded in zip(network.peaks, batch_peaks, strict=True):
        if recorded:
            layer_peaks[: len(recorded[0])] = torch.stack(recorded).quantile(PEAK_QUANTILE, 0)


class QuantizedLayer(nn.Module):
    """A linear or convolutional layer with fake quantization, which OpenVINO lowers to an integer kernel.

    Linear layers become convolutions, because OpenVINO's integer matrix product is no faster than its float one.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d, peaks: Tensor, is_unsigned: bool) -> None:
        super().__init__()
        self.is_linear, self.bias = isinstance(layer, nn.Linear), layer.bias
        self.zero_point = 0 if is_unsigned else 128
        # Scaling each input channel to its range, and the weights inversely, lets one step serve all channels.
        ranges = RANGE_MARGIN * peaks.clamp(min=1e-6)
        self.input_gains = nn.Buffer(1 / ranges)
        self.weight = nn.Buffer(
            ranges[:, None, None] * (layer.weight[..., None, None] if self.is_linear else layer.weight)
        )
        self.weight_steps = nn.Buffer(self.weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / MAX_WEIGHT_LEVEL)
        self.weight_zero_points = nn.Buffer(torch.zeros(len(self.weight), dtype=torch.int32))

    def _quantize_input(self, values: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(values, 1 / (255 - self.zero_point), self.zero_point, 0, 255)

    def forward(self, values: Tensor) -> Tensor:
        weight = torch.fake_quantize_per_channel_affine(
            self.weight, self.weight_steps, self.weight_zero_points, 0, -MAX_WEIGHT_LEVEL, MAX_WEIGHT_LEVEL
        )
        padding = weight.shape[2] // 2
        if not self.is_linear and self.zero_point == 0:  # OpenVINO fuses this step into the preceding convolution
            planes = self._quantize_input(values * self.input_gains[:, None, None])
            return F.conv2d(planes, weight, self.bias, padding=padding)
        tokens = values if self.is_linear else to_tokens(values)
        # Reshaping to one row keeps OpenVINO from moving the transposes to where they would copy.
        row = self._quantize_input(tokens.reshape(1, 1, -1, len(self.input_gains)) * self.input_gains)
        if self.is_linear:
            return to_tokens(F.conv2d(to_planes(row), weight, self.bias)).reshape(*values.shape[:-1], len(weight))
        return F.conv2d(to_planes(row.reshape(tokens.shape)), weight, self.bias, padding=padding)


class PolynomialGelu(nn.Module):
    """Approximates GELU within the resolution of int8, in a third of the time."""

    def forward(self, values: Tensor) -> Tensor:
        clamped = values.clamp(-GELU_LIMIT, GELU_LIMIT)
        square = clamped * clamped
        first, second, third, fourth = GELU_COEFFICIENTS
        return values * (0.5 + clamped * (first + square * (second + square * (third + square * fourth))))


def _find_layers_after_relu(network: Swin2MoSE) -> set[nn.Module]:
    layers: set[nn.Module] = set()
    for module in network.modules():
        if isinstance(module, ResidualGroup):
            layers.update([*module.hidden_convs, module.conv][1:])
        elif isinstance(module, DenseMixture):
            layers.add(module.fc2)
    return layers


def quantize_network(network: Swin2MoSE) -> None:
    """Replace every dense layer of `network` that has recorded peaks with a `QuantizedLayer`."""
    unsigned_layers = _find_layers_after_relu(network)
    for peaks, (name, channel_count) in zip(network.peaks, network.quantizable_layers.items(), strict=True):
        # Folding may have removed a layer, and a short training run may never have used a head.
        if isinstance(layer := network.get_submodule(name), nn.Linear | nn.Conv2d) and peaks.any():
            network.set_submodule(name, QuantizedLayer(layer, peaks[:channel_count], layer in unsigned_layers))
    for mixture in [module for module in network.modules() if isinstance(module, SparseMixture)]:
        mixture.activation = PolynomialGelu()
