"""Lower and upper bounds on output pixels, computed from nearby input pixels.

Deblurring overshoots beside a strong edge. The true zero of a band is often unknown, as with an undeclared offset of
1000, but it is never above the darkest pixel in any neighborhood, so the lower bound stays well above that pixel.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Fraction of the distance from the 5x5 extreme to the reference extreme. Below 0.5, so that rounding cannot reach it.
MAX_OVERSHOOT_FRACTION = 0.45
# Fraction of its height above the background by which a small bright object may exceed the reference maximum.
PROMINENCE_FRACTION = 0.4
# Reference extremes are taken over 15 x 15 cells of 4 x 4 pixels, so they depend on pixels at most 31 away.
REFERENCE_CELL_SIZE, REFERENCE_CELL_COUNT = 4, 15


def filter_maximum(pixels: Tensor, size: int) -> Tensor:
    return F.max_pool2d(pixels, size, 1, size // 2)


def compute_local_extremes(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the minimum, the maximum and the largest white top-hat value within 5x5 pixels."""
    band_count = pixels.shape[1]
    # Pooling vectorizes over channels, so stacked filters cost about as much as one.
    extremes = filter_maximum(torch.cat([-pixels, pixels], 1), 3)
    stacked = filter_maximum(torch.cat([extremes, -extremes[:, :band_count]], 1), 3)
    negated_minimum, maximum, opening = stacked.chunk(3, 1)
    return -negated_minimum, maximum, filter_maximum(pixels - opening, 5)


def _compute_reference_extremes(minimum: Tensor, maximum: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum of `minimum` and the maximum of `maximum` within the reference radius."""
    height, width = minimum.shape[2:]
    padded = F.pad(torch.cat([-minimum, maximum], 1), (0, REFERENCE_CELL_SIZE - 1) * 2, "replicate")
    cell_extremes = filter_maximum(F.max_pool2d(padded, REFERENCE_CELL_SIZE), REFERENCE_CELL_COUNT)
    extremes = F.interpolate(cell_extremes, scale_factor=float(REFERENCE_CELL_SIZE))[:, :, :height, :width]
    negated_minimum, maximum = extremes.chunk(2, 1)
    return -negated_minimum, maximum


def compute_bounds(
    pixels: Tensor, reference_pixels: Tensor | None, value_range: Tensor, margin: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return the lower and the upper bound of the output pixels of each input pixel.

    Each band is compared with the extremes of all channels of `reference_pixels`, or with its own if that is None.
    `value_range` is (batch, bands, 2): the value of zero radiance and the largest valid value. It applies only where
    the input respects it. `margin` widens the bounds where a guide shows detail that the input averages out.
    """
    minimum, maximum, prominence = compute_local_extremes(pixels)
    if reference_pixels is None:
        darkest, brightest = _compute_reference_extremes(pixels, pixels)
    else:
        darkest, brightest = _compute_reference_extremes(reference_pixels.amin(1, True), reference_pixels.amax(1, True))
    zero_level, max_value = value_range[:, :, :1, None], value_range[:, :, 1:, None]
    darkest = torch.where(minimum >= zero_level, torch.maximum(darkest, zero_level), darkest)
    # Limiting the overshoot to the local range keeps flat regions flat next to a bright shore.
    local_range = maximum - minimum
    undershoot = torch.minimum(MAX_OVERSHOOT_FRACTION * (minimum - darkest), local_range + margin)
    overshoot = MAX_OVERSHOOT_FRACTION * (brightest - maximum) + PROMINENCE_FRACTION * prominence
    overshoot = torch.minimum(overshoot, local_range) + margin
    overshoot = torch.minimum(overshoot, MAX_OVERSHOOT_FRACTION * (max_value - maximum).abs())
    return minimum - undershoot, maximum + overshoot


def clamp_to_bounds(values: Tensor, lower_bound: Tensor, upper_bound: Tensor) -> Tensor:
    """Clamp `values`. Infinite values become NaN, so that an overflow is still detected."""
    return torch.minimum(torch.maximum(values, lower_bound), upper_bound) + (values - values)
