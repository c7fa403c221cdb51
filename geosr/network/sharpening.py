"""Normalization and extra layers for a higher-resolution guide from any sensor.

Local regression first maps the detail of the guide onto each band, so the network is independent of the number and
the units of the guide's bands. It receives the mapped detail, the goodness of fit and the residual of the regression,
and returns a correction and a weight for the detail.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .bounds import clamp_to_bounds, compute_bounds
from .config import Architecture
from .filters import (
    CONTRAST_SIGMA,
    MEAN_SIGMA,
    blur_gaussian,
    build_gaussian_matrix,
    compute_local_contrast,
    subtract_local_mean,
    upsample_bicubic,
)
from .layouts import average_output_rows, broadcast_to_output_rows, to_output_rows
from .normalization import MAX_GUIDE_DETAIL

SENSOR_SIGMA = 0.47  # blur between a guide and a sensor with a typical MTF, in input pixels
DETAIL_SIGMA, FIT_SIGMA = 0.8, 2.0
# For each regression: the sigma of its window, and the ridge penalty towards the slopes of the previous regression.
REGRESSIONS = ((5.0, 0.01), (1.5, 0.1))
DETAIL_MARGIN = 1.5  # multiple of the injected detail by which the bounds widen
FIT_CHANNELS_PER_BAND = 2 * len(REGRESSIONS)  # the goodness of fit and the residual of each regression
MIN_VARIANCE = 1e-12  # of standardized detail


def compute_dot_product(first: list[Tensor], second: list[Tensor]) -> Tensor:
    products = [left * right for left, right in zip(first, second, strict=True)]
    return sum(products[1:], products[0])


def solve_linear_system(matrix: list[list[Tensor]], constants: list[Tensor]) -> list[Tensor]:
    """Solve a small positive definite system at every pixel, with element-wise operators that every backend has."""
    pivot, *pivot_row = matrix[0]
    if not pivot_row:
        return [constants[0] / pivot]
    factors = [row[0] / pivot for row in matrix[1:]]
    reduced_matrix = [
        [entry - factor * pivot_entry for entry, pivot_entry in zip(row[1:], pivot_row, strict=True)]
        for row, factor in zip(matrix[1:], factors, strict=True)
    ]
    reduced_constants = [entry - factor * constants[0] for entry, factor in zip(constants[1:], factors, strict=True)]
    unknowns = solve_linear_system(reduced_matrix, reduced_constants)
    return [(constants[0] - compute_dot_product(pivot_row, unknowns)) / pivot, *unknowns]


def _standardize_detail(detail: Tensor) -> tuple[Tensor, Tensor]:
    """Return `detail` divided by its mean magnitude, and that magnitude.

    This only keeps squares within the range of float32. The regression is invariant to it, so results stay local.
    """
    magnitude = detail.abs().mean((2, 3), True) + 1e-20
    return detail / magnitude, magnitude


def fit_local_slopes(predictors: list[Tensor], target: Tensor) -> list[list[Tensor]]:
    """Return the slope of `target` on each of `predictors` at every pixel, for each entry of REGRESSIONS."""
    indices = range(len(predictors))
    slopes, variances, all_slopes = [0 * target for _ in indices], None, []
    for sigma, penalty in REGRESSIONS:
        moments = {
            (row, column): blur_gaussian(predictors[row] * predictors[column], sigma)
            for row in indices
            for column in range(row + 1)
        }
        # The ridge scales with the variance of each predictor in the widest window, so its units do not matter.
        variances = variances or [moments[index, index] + MIN_VARIANCE for index in indices]
        relative_variance = sum(moments[index, index] / variances[index] for index in indices) / len(predictors)
        ridges = [variance * (penalty * relative_variance + 1e-4) for variance in variances]
        matrix = [[moments[max(row, column), min(row, column)] for column in indices] for row in indices]
        for index in indices:
            matrix[index][index] = matrix[index][index] + ridges[index]
        constants = [blur_gaussian(predictors[i] * target, sigma) + ridges[i] * slopes[i] for i in indices]
        slopes = solve_linear_system(matrix, constants)
        all_slopes.append(slopes)
    return all_slopes


def _restore_local_mean(result: Tensor, baseline: Tensor, lower_bound: Tensor, scale: int) -> Tensor:
    """Remove the brightness that clamping added to shadows, in proportion to each pixel's height above its bound."""
    height = result - lower_bound
    excess = blur_gaussian(average_output_rows(result - baseline, scale), CONTRAST_SIGMA)
    mean_height = blur_gaussian(average_output_rows(height, scale), CONTRAST_SIGMA)
    return result - height * broadcast_to_output_rows((excess / (mean_height + 1e-30)).clamp(0, 1), scale)


class SharpeningNormalization(nn.Module):
    """Takes the bands, one channel that is 1 where the guide is valid, and the pixel-unshuffled guide bands."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.band_count = config.bands

    def normalize_input(self, pixels: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        bands, guide_mask = pixels[:, : self.band_count], pixels[:, self.band_count, None]
        guide = F.pixel_shuffle(pixels[:, self.band_count + 1 :], scale)
        row_weights, column_weights = (
            build_gaussian_matrix(size, SENSOR_SIGMA, pixels.device, scale) for size in bands.shape[2:]
        )
        coarse_guide = row_weights @ (guide @ column_weights.T)
        target, target_unit = _standardize_detail((bands - blur_gaussian(bands, DETAIL_SIGMA)) * guide_mask)
        # The last term keeps the rounding error of a flat guide from being fitted as detail.
        coarse_detail = (coarse_guide - blur_gaussian(coarse_guide, DETAIL_SIGMA)) * guide_mask
        coarse_detail, guide_unit = _standardize_detail(coarse_detail + 1e-5 * coarse_guide.abs())
        fine_detail = F.pixel_unshuffle(guide - upsample_bicubic(coarse_guide, scale).flatten(2, 3), scale)
        fine_detail = fine_detail.unflatten(1, (-1, scale * scale)) * (guide_mask / guide_unit)[:, :, None]

        contrast = compute_local_contrast(bands)
        to_contrast_units = target_unit / contrast
        noise_floor = 1e-6 / to_contrast_units.square() + MIN_VARIANCE
        target_power = blur_gaussian(target * target, FIT_SIGMA) + noise_floor
        predictors, fine_predictors = list(coarse_detail.split(1, 1)), list(fine_detail.split(1, 1))
        fits, residuals, injections = [], [], []
        for slopes in fit_local_slopes(predictors, target):
            residual = target - compute_dot_product(slopes, predictors)
            residual_power = blur_gaussian(residual * residual, FIT_SIGMA) + noise_floor
            fits.append((1 - residual_power / target_power).clamp(min=0) * guide_mask)
            residuals.append(4 * residual * to_contrast_units)
            injection = compute_dot_product([(s * to_contrast_units)[:, :, None] for s in slopes], fine_predictors)
            injections.append(injection.clamp(-MAX_GUIDE_DETAIL, MAX_GUIDE_DETAIL).flatten(1, 2))
        detail = 2 * (bands - blur_gaussian(bands, MEAN_SIGMA)) / contrast
        network_input = torch.cat([detail, guide_mask, *fits, *residuals, *injections], 1)
        return network_input, torch.cat([contrast, fits[0], *injections], 1)

    def denormalize_output(
        self, pixels: Tensor, context: Tensor, output: Tensor, scale: int, value_range: Tensor | None
    ) -> Tensor:
        band_count, phase_count = self.band_count, scale * scale
        contrast, fit = context[:, :band_count, None], context[:, band_count : 2 * band_count, None]
        injections = context[:, 2 * band_count :].unflatten(1, (len(REGRESSIONS), band_count, phase_count))
        correction = output[:, : band_count * phase_count].unflatten(1, (band_count, phase_count))
        weights = output[:, band_count * phase_count :].unflatten(1, (len(REGRESSIONS), band_count, 1))
        weights = 0.5 * (weights + fit[:, None])
        guide_detail = compute_dot_product(list(weights.unbind(1)), list(injections.unbind(1))) * contrast
        correction = guide_detail + correction * (0.25 * contrast * (1 - 0.7 * fit))
        bands = pixels[:, :band_count]
        baseline = upsample_bicubic(bands, scale)
        if value_range is None:
            return (baseline + to_output_rows(correction, scale)).flatten(2, 3)
        bounds = compute_bounds(bands, bands, value_range, DETAIL_MARGIN * guide_detail.abs().amax(2))
        lower_bound, upper_bound = (broadcast_to_output_rows(bound, scale) for bound in bounds)
        result = baseline + to_output_rows(subtract_local_mean(correction), scale)
        result = _restore_local_mean(clamp_to_bounds(result, lower_bound, upper_bound), baseline, lower_bound, scale)
        return clamp_to_bounds(result, lower_bound, upper_bound).flatten(2, 3)


class GuideLayers(nn.Module):
    """The extra layers of a sharpening network. They are initialized to zero, so they can extend a trained trunk."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        injection_count = len(REGRESSIONS) * config.bands
        # The attribute names are the stored tensor names.
        self.clues = nn.Conv2d(1 + FIT_CHANNELS_PER_BAND * config.bands, config.width, 3, padding=1)
        self.details = nn.ModuleDict(
            {f"x{scale}": nn.Conv2d(injection_count * scale * scale, config.width, 1) for scale in config.scales}
        )
        self.weights = nn.ModuleDict(
            {f"x{scale}": nn.Conv2d(config.width, injection_count, 3, padding=1) for scale in config.scales}
        )
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, guide_channels: Tensor, scale: int) -> Tensor:
        """Return the term that is added to the shallow features."""
        fit_count = self.clues.in_channels
        return self.clues(guide_channels[:, :fit_count]) + self.details[f"x{scale}"](guide_channels[:, fit_count:])
