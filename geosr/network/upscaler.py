"""A network with its normalization: pixels in and pixels out, in the units of the scene."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Architecture, OutputKind, Statistics
from .features import append_radiometric_features
from .filters import upsample_bicubic
from .normalization import FixedNormalization, LocalNormalization
from .sharpening import SharpeningNormalization
from .swin2mose import Swin2MoSE
from .tensor_cache import cache_tensor
from .uncertainty import compute_texture, upsample_nearest


def enable_autocast(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that autocasts to `dtype`. It caches no weights, so a CUDA graph can capture it."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=False)


@cache_tensor
def _build_default_value_range(device: torch.device) -> Tensor:
    return torch.tensor([[[0, 1e30]]]).to(device, non_blocking=True)


class Upscaler(nn.Module):
    """Runs three stages. Only `infer` may use half precision, which cannot represent a 16-bit pixel."""

    def __init__(
        self, config: Architecture, statistics: Statistics | None, error_factors: dict[int, float] | None = None
    ) -> None:
        super().__init__()
        self.network, self.error_factors = Swin2MoSE(config), error_factors or {}
        local_class = SharpeningNormalization if config.sharpens else LocalNormalization
        self.normalization = local_class(config) if statistics is None else FixedNormalization(config, statistics)

    def forward(
        self,
        pixels: Tensor,
        scale: int,
        dtype: torch.dtype = torch.float32,
        value_range: Tensor | None = None,
        output_kind: OutputKind = "pixels",
    ) -> Tensor:
        """Upscale float32 `pixels` of shape (batch, channels, height, width), running the network in `dtype`.

        `value_range` is (1, bands, 2): the value of zero radiance and the largest valid value of each band.
        """
        network_input, context = self.normalization.normalize_input(pixels, scale)
        with enable_autocast(dtype, pixels.device):
            output = self.run_network(network_input, scale, output_kind)
        value_range = _build_default_value_range(pixels.device) if value_range is None else value_range
        return self.postprocess_output(pixels, value_range, context, output.float(), scale, output_kind)

    def run_network(self, network_input: Tensor, scale: int, output_kind: OutputKind) -> Tensor:
        """Return the raw output of the heads that `output_kind` requires."""
        features = self.network.extract_features(network_input, None, scale)
        if output_kind == "features":
            return features
        output, error_head = self.network.apply_head(features, scale), self.network.error_head
        return torch.cat([output, error_head(features, scale)], 1) if output_kind == "errors" and error_head else output

    def postprocess_output(
        self, pixels: Tensor, value_range: Tensor, context: Tensor, output: Tensor, scale: int, output_kind: OutputKind
    ) -> Tensor:
        """Convert the `output` of `infer` to the units of `pixels`."""
        bands = pixels[:, : self.normalization.band_count]
        if output_kind == "features":
            is_local = isinstance(self.normalization, LocalNormalization)
            return append_radiometric_features(output, bands) if is_local else output
        error_head = self.network.error_head if output_kind == "errors" else None
        split_index = output.shape[1] - (error_head.count_output_channels(scale) if error_head else 0)
        upscaled = self.normalization.denormalize_output(pixels, context, output[:, :split_index], scale, value_range)
        if output_kind == "pixels":
            return upscaled
        if error_head:
            errors = error_head.compute_errors(bands, upscaled, output[:, split_index:], scale)
        else:  # model files of format 1 have no uncertainty head
            errors = upsample_nearest(compute_texture(bands), scale)
        return torch.cat([upscaled, errors * self.error_factors.get(scale, 1.0)], 1)


class FeatureExtractor(nn.Module):
    """Maps (batch, bands, height, width) of any size to (batch, channels, height, width)."""

    def __init__(self, upscaler: Upscaler) -> None:
        super().__init__()
        self.upscaler = upscaler
        self.channels = upscaler.network.config.count_features(isinstance(upscaler.normalization, LocalNormalization))

    def forward(self, pixels: Tensor) -> Tensor:
        (height, width), window_size = pixels.shape[2:], self.upscaler.network.config.window
        padding = 0, -width % window_size, 0, -height % window_size
        padded = F.pad(pixels.float(), padding, "reflect" if min(height, width) >= window_size else "replicate")
        return self.upscaler(padded, 1, output_kind="features")[:, :, :height, :width]


class BicubicUpscaler(nn.Module):
    def forward(self, pixels: Tensor, scale: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return upsample_bicubic(pixels, scale).flatten(2, 3)
