"""Swin2-MoSE (Rossi et al., arXiv 2404.18924) with one trunk and one head for each scale.

Attribute names of submodules and parameters are the tensor names of stored model files.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .altitude import AltitudeConditioning
from .attention import WindowAttention
from .config import Architecture
from .layouts import to_channels_last, to_planes, to_tokens
from .mixture import create_feed_forward
from .sharpening import GuideLayers
from .uncertainty import UncertaintyHead


def create_convolution(input_channels: int, output_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2)


class Float32LayerNorm(nn.LayerNorm):
    """Keeps the residual stream in float32 under autocast."""

    def __init__(self, width: int, initial_gain: float = 1.0) -> None:
        super().__init__(width)
        nn.init.constant_(self.weight, initial_gain)

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.float())


class TransformerBlock(nn.Module):
    def __init__(self, config: Architecture, is_shifted: bool) -> None:
        super().__init__()
        self.attention = WindowAttention(config, is_shifted)
        self.feed_forward = create_feed_forward(config)
        self.norm1, self.norm2 = Float32LayerNorm(config.width, 0.2), Float32LayerNorm(config.width, 0.2)

    def forward(self, tokens: Tensor, gates: list[Tensor] | None) -> Tensor:
        sequence = (tokens + self.norm1(self.attention(tokens))).flatten(1, 2)
        return (sequence + self.norm2(self.feed_forward(sequence, gates))).reshape(tokens.shape)


class ResidualGroup(nn.Module):
    def __init__(self, config: Architecture, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(TransformerBlock(config, is_shifted=index % 2 == 1) for index in range(depth))
        self.hidden_convs = nn.ModuleList()
        for _ in range(config.group_convolutions - 1):
            self.hidden_convs.append(convolution := create_convolution(config.width, config.width))
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        self.conv = create_convolution(config.width, config.width)
        self.proj = nn.Linear(config.width, config.width)

    def forward(self, tokens: Tensor, gates: list[Tensor] | None) -> Tensor:
        branch = tokens
        for block in self.blocks:
            branch = block(branch, gates)
        planes = to_planes(branch)
        for convolution in self.hidden_convs:
            planes = F.relu(convolution(planes))
        # Adding sequences keeps OpenVINO from transposing the tokens to planes and back.
        sequence = tokens.flatten(1, 2) + self.proj(to_tokens(self.conv(planes)).flatten(1, 2))
        return sequence.reshape(tokens.shape)


class Swin2MoSE(nn.Module):
    """Takes (batch, channels, height, width), where height and width are multiples of the window size."""

    peaks: Tensor  # (layer, input channel): the activation range of each of `quantizable_layers`

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.config = config
        self.conv_first = create_convolution(config.input_channel_count - config.altitude, config.width)
        self.embed = nn.Linear(config.width, config.width)
        self.embed_norm = Float32LayerNorm(config.width)
        self.groups = nn.ModuleList(ResidualGroup(config, depth) for depth in config.depths)
        self.norm = Float32LayerNorm(config.width)
        self.conv_after_body = create_convolution(config.width, config.width, config.body_kernel)
        self.heads = nn.ModuleDict(
            {f"x{scale}": create_convolution(config.width, config.bands * scale * scale) for scale in config.scales}
        )
        self.altitude = AltitudeConditioning(config.width) if config.altitude else None
        self.guide = GuideLayers(config) if config.sharpens else None
        self.error_head = UncertaintyHead(config) if config.error_width else None
        self.quantizable_layers = self._find_quantizable_layers()
        if config.peaks:
            self.register_buffer(
                "peaks", torch.zeros(len(self.quantizable_layers), max(self.quantizable_layers.values()))
            )

    def _find_quantizable_layers(self) -> dict[str, int]:
        """Return the name and input channel count of each dense layer of the trunk and the heads."""
        input_widths = {self.config.width}
        if self.config.feed_forward == "dense_mixture":
            input_widths.add(self.config.experts * self.config.hidden)
        return {
            name: layer.weight.shape[1]
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
            and name.startswith(("embed", "groups", "conv_after_body", "heads"))
            and layer.weight.shape[1] in input_widths
            and "position" not in name
        }

    def extract_features(self, network_input: Tensor, gates: list[Tensor] | None = None, scale: int = 1) -> Tensor:
        """Run the trunk. Sparse mixtures append their gate values to `gates`; only a guide depends on `scale`."""
        shallow = self.conv_first(to_channels_last(network_input[:, : self.conv_first.in_channels]))
        if self.guide is not None:
            shallow = shallow + self.guide(to_channels_last(network_input[:, self.config.bands :]), scale)
        if self.altitude is not None:
            embedding = self.altitude.embed(network_input[:, -1, 0, :1])
            shallow = self.altitude.shallow(shallow, embedding)
        tokens = self.embed_norm(self.embed(to_tokens(shallow)))
        for group in self.groups:
            tokens = group(tokens, gates)
        features = self.conv_after_body(to_planes(self.norm(tokens))) + shallow
        return features if self.altitude is None else self.altitude.deep(features, embedding)

    def apply_head(self, features: Tensor, scale: int) -> Tensor:
        """Return the pixel-unshuffled output, followed by the detail weights of a sharpening network."""
        output = self.heads[f"x{scale}"](features)
        return output if self.guide is None else torch.cat([output, self.guide.weights[f"x{scale}"](features)], 1)

    def forward(self, network_input: Tensor, scale: int) -> Tensor:
        return F.pixel_shuffle(self.apply_head(self.extract_features(network_input), scale), scale)
