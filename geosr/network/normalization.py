"""Conversion of pixels to network input, and of network output to pixels, always in float32.

`normalize` returns the network input and a context tensor, which `denormalize` takes together with the unshuffled
output of the head. If `value_range` is None, as in training, the result is not clamped to its bounds.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .bounds import clamp_to_bounds, compute_bounds, compute_local_extremes
from .config import Architecture, Statistics
from .filters import MEAN_SIGMA, blur_gaussian, compute_local_contrast, subtract_local_mean, upsample_bicubic
from .layouts import broadcast_to_output_rows, to_output_rows

# A guided correction has full weight where the local range of a band is at least this multiple of its gain.
FULL_CORRECTION_RANGE = 5.0
REFERENCE_ALTITUDE_METRES = 80.0
MAX_GUIDE_DETAIL = 30.0  # in units of local contrast


def _append_altitude(network_input: Tensor, pixels: Tensor) -> Tensor:
    return torch.cat([network_input, pixels[:, -1:] / REFERENCE_ALTITUDE_METRES], 1)


def _attenuate_in_flat_regions(correction: Tensor, bands: Tensor, gain: Tensor) -> Tensor:
    """Suppress guide noise on water, where a nearby shore raises `gain`."""
    minimum, maximum, _ = compute_local_extremes(bands)
    weight = ((maximum - minimum) / (FULL_CORRECTION_RANGE * gain)).clamp(max=1)
    return subtract_local_mean(correction) * weight[:, :, None]


class LocalNormalization(nn.Module):
    """Invariant to the gain and offset of each band: the network sees detail divided by local contrast.

    The network output is a correction to bicubic interpolation.
    """

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.band_count, self.guide_count, self.has_altitude = config.bands, config.guides, config.altitude
        self.image_channel_count = config.input_channel_count - config.altitude

    def normalize_input(self, pixels: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        bands = pixels[:, : self.band_count]
        contrast = compute_local_contrast(bands)
        detail = (bands - blur_gaussian(bands, MEAN_SIGMA)) / contrast
        if self.guide_count:
            guide_phases = pixels[:, self.band_count : self.image_channel_count].unflatten(1, (self.guide_count, -1))
            guides = guide_phases.mean(2)
            guide_detail = guide_phases - blur_gaussian(guides, MEAN_SIGMA)[:, :, None]
            guide_detail = guide_detail / compute_local_contrast(guides)[:, :, None]
            detail = torch.cat([detail, guide_detail.flatten(1, 2).clamp(-MAX_GUIDE_DETAIL, MAX_GUIDE_DETAIL)], 1)
        network_input = _append_altitude(2 * detail, pixels) if self.has_altitude else 2 * detail
        return network_input, 0.25 * contrast

    def denormalize_output(
        self, pixels: Tensor, gain: Tensor, output: Tensor, scale: int, value_range: Tensor | None
    ) -> Tensor:
        bands = pixels[:, : self.band_count]
        phases = output.unflatten(1, (self.band_count, scale * scale))
        if self.guide_count and value_range is not None:
            correction = to_output_rows(_attenuate_in_flat_regions(phases * gain[:, :, None], bands, gain), scale)
        else:
            correction = to_output_rows(phases, scale) * broadcast_to_output_rows(gain, scale)
        result = upsample_bicubic(bands, scale) + correction
        if value_range is not None:
            # Guides share the zero level of their sensor, and show extremes that the coarse bands average out.
            reference_pixels = pixels[:, : self.image_channel_count] if self.guide_count else None
            bounds = compute_bounds(bands, reference_pixels, value_range)
            result = clamp_to_bounds(result, *(broadcast_to_output_rows(bound, scale) for bound in bounds))
        return result.flatten(2, 3)


class FixedNormalization(nn.Module):
    """The paper's normalization: constant statistics for each band. The network outputs the pixels themselves."""

    statistics: Tensor

    def __init__(self, config: Architecture, statistics: Statistics) -> None:
        super().__init__()
        self.band_count, self.has_altitude = config.bands, config.altitude
        rows = [statistics.input_mean, statistics.input_std, statistics.output_mean, statistics.output_std]
        self.register_buffer("statistics", torch.tensor(rows)[:, None, :, None, None], persistent=False)

    def normalize_input(self, pixels: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        input_mean, input_std, _, output_std = self.statistics
        standardized = (pixels[:, : self.band_count] - input_mean) / input_std
        return _append_altitude(standardized, pixels) if self.has_altitude else standardized, output_std.clone()

    def denormalize_output(
        self, pixels: Tensor, gain: Tensor, output: Tensor, scale: int, value_range: Tensor | None
    ) -> Tensor:
        output_mean = self.statistics[2]
        return F.pixel_shuffle(output, scale) * gain + output_mean
