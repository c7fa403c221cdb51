"""A simulator of a random coarser sensor, and of the processing that follows acquisition.

The order of the draws from `rng` determines which examples a seed gives, so changing it changes trained weights.
"""

import math
from fractions import Fraction
from io import BytesIO
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from PIL import Image
from scipy.special import ndtr

from ..fill_nodata import fill_gaps

MARGIN = 3  # coarse pixels of context that the blur needs at each edge of a patch
KERNEL_RADIUS = 2  # coarse pixels by which a measured kernel extends beyond its own pixel on each side
KERNEL_SIZE = 2 * KERNEL_RADIUS + 1
MISREGISTRATION_STD = 0.08  # coarse pixels


class Sensor(Struct, frozen=True, forbid_unknown_fields=True):
    """The distribution of simulated sensors. The field names are the keys of a recipe's `[sensor]` table.

    A single float is the probability that a patch gets that effect, except for `displacement`.
    """

    mtf: tuple[float, float] = (0.3, 0.06)  # mean and standard deviation of the MTF at Nyquist
    any_mtf: tuple[float, float] = (0.12, 0.62)  # uniform range of the MTF of an `unusual` sensor
    unusual: float = 0.2
    block_mean: float = 0.22  # box averaging in place of Gaussian optics
    noise: tuple[float, float] = (0.004, 0.06)  # log-uniform range, relative to the patch's standard deviation
    noisy: float = 0.04  # noise about as strong as the texture, as on open water
    rippled: float = 0.0  # waves that are in the input but not in the target
    reprojected: float = 0.2  # resampling from another grid
    misregistered: float = 0.2  # a different shift for each band
    displacement: float = 0.15  # positional uncertainty of a misregistered patch's target, in coarse pixels
    quantised: float = 0.15
    jpeg: float = 0.04
    cloudy: float = 0.04
    flooded: float = 0.05
    saturated: float = 0.03
    nodata: float = 0.05  # a swath edge
    kernel: tuple[tuple[float, ...], ...] = ()  # a blur kernel measured from pairs, which replaces the random optics

    def __post_init__(self) -> None:
        is_square = all(len(row) == len(self.kernel) for row in self.kernel)
        if not is_square or len(self.kernel) % KERNEL_SIZE:
            raise ValueError(f"kernel must be a square of {KERNEL_SIZE} x {KERNEL_SIZE} coarse pixels")
        if min(*self.noise, *self.any_mtf) <= 0:
            raise ValueError("noise and any_mtf must be above zero")

    @property
    def kernel_scale(self) -> int | None:
        """The scale at which `kernel` was measured, or None if there is no kernel."""
        return len(self.kernel) // KERNEL_SIZE or None


class Optics(NamedTuple):
    """A point spread function, in fine pixels."""

    sigmas: np.ndarray  # of the Gaussian blur, with shape (axes, bands)
    detector_width: float  # of the box that is averaged; 0 for point sampling


def convert_mtf_to_sigma(mtf: np.ndarray) -> np.ndarray:
    """Return the sigma, in pixels, of the Gaussian whose MTF at Nyquist is `mtf`."""
    return np.sqrt(-2 * np.log(mtf)) / np.pi


def compute_relative_sigma(mtf: np.ndarray, scale: float) -> np.ndarray:
    """Return the sigma, in fine pixels, that turns a sensor into one with the same MTF that is `scale` times coarser.

    The fine image already has its own sensor's blur, so only the difference is applied.
    """
    return convert_mtf_to_sigma(mtf) * math.sqrt(scale**2 - 1)


def degrade_image(pixels: np.ndarray, scale: int | Fraction, mtf: float = 0.3) -> np.ndarray:
    """Return `pixels` blurred to `mtf` and downsampled by `scale`, without noise. NaNs spread to coarse pixels."""
    sigma = convert_mtf_to_sigma(np.array([mtf])) * float(scale)
    row_weights, column_weights = (
        compute_detector_weights((np.arange(size // scale)[None] + 0.5) * float(scale), size, sigma, 0)[0]
        for size in pixels.shape[1:]
    )
    coarse = row_weights @ fill_gaps(pixels) @ column_weights.T
    row_support, column_support = (
        (weights > 0.5 * weights.max(1, keepdims=True)).astype(np.float32) for weights in (row_weights, column_weights)
    )
    is_nodata = row_support @ np.isnan(pixels).astype(np.float32) @ column_support.T > 0
    return np.where(is_nodata, np.nan, coarse).astype(np.float32)


def compute_detector_weights(centres: np.ndarray, size: int, sigmas: np.ndarray, detector_width: float) -> np.ndarray:
    """Return weights of shape (bands, samples, `size`) that sample one axis with a Gaussian-blurred box.

    `centres` has shape (bands, samples) and `sigmas` shape (bands,). All lengths are in fine pixels.
    """
    distances = np.arange(size, dtype=np.float32) + 0.5 - centres[:, :, None].astype(np.float32)
    sigmas = sigmas[:, None, None].astype(np.float32)
    if detector_width:
        sigmas, half_width = np.maximum(sigmas, 0.02), detector_width / 2
        weights = np.clip(ndtr((distances + half_width) / sigmas) - ndtr((distances - half_width) / sigmas), 0, None)
    else:
        weights = np.exp(-0.5 * np.minimum((distances / sigmas) ** 2, 60))
    weights[weights < 1e-6] = 0  # denormal numbers are slow
    return weights / weights.sum(2, keepdims=True)


def compute_interpolation_weights(positions: np.ndarray, sample_count: int, method: str) -> np.ndarray:
    """Return weights of shape (positions, `sample_count`) for the `method` "nearest", "bilinear" or "cubic"."""
    distances = np.abs(positions[:, None] - np.arange(sample_count))
    if method == "nearest":
        weights = 1.0 * (distances == distances.min(1, keepdims=True))
    elif method == "bilinear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = np.where(distances < 2, np.sinc(distances) * np.sinc(distances / 2), 0)  # close to GDAL's cubic
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def simulate_observation(fine: np.ndarray, scale: int, sensor: Sensor, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the square patch `fine` as a random sensor observes it, and the target for that observation.

    Both exclude `MARGIN` coarse pixels at each edge.
    """
    band_count, fine_size, _ = fine.shape
    coarse_size, target = fine_size // scale - 2 * MARGIN, trim_margin(fine, scale)
    if sensor.kernel:
        return _add_noise(_apply_kernel(fine, scale, np.array(sensor.kernel, np.float32)), sensor, rng), target

    optics = _sample_optics(band_count, scale, sensor, rng)
    is_reprojected = rng.random() < sensor.reprojected
    resampling_method = str(rng.choice(["nearest", "bilinear", "cubic"])) if is_reprojected else None
    shift_std = MISREGISTRATION_STD * (rng.random() < sensor.misregistered)
    detector_weights, reprojection_weights = [], []
    for axis in range(2):
        output_centres = MARGIN + 0.5 + np.arange(coarse_size)
        detector_centres, pitch = output_centres, 1.0
        if resampling_method:
            # Projected grids have nearly the same pitch; a geographic grid also stretches an axis.
            pitch = rng.uniform(0.96, 1.04) if rng.random() < 0.6 else rng.uniform(0.9, 1.6)
            detector_centres = np.arange(1 + rng.random() * pitch, coarse_size + 2 * MARGIN - 1, pitch)
            positions = (output_centres - detector_centres[0]) / pitch
            reprojection_weights.append(
                compute_interpolation_weights(positions, len(detector_centres), resampling_method)
            )
        band_centres = (detector_centres + shift_std * rng.standard_normal((band_count, 1))) * scale
        sigmas, detector_width = optics.sigmas[axis] * pitch, optics.detector_width * pitch
        detector_weights.append(compute_detector_weights(band_centres, fine_size, sigmas, detector_width))

    coarse = _add_noise(detector_weights[0] @ fine @ detector_weights[1].transpose(0, 2, 1), sensor, rng)
    if resampling_method:
        coarse = reprojection_weights[0] @ coarse @ reprojection_weights[1].T
    if sensor.displacement and shift_std and not optics.detector_width:
        target = _average_over_shifts(fine, scale, coarse_size, sensor.displacement)
    if rng.random() < sensor.jpeg:
        coarse = _apply_jpeg_compression(coarse, rng)
    return coarse, target


def trim_margin(fine: np.ndarray, scale: int) -> np.ndarray:
    """Return `fine` without `MARGIN` coarse pixels at each edge of its last two axes."""
    margin = MARGIN * scale
    return fine[..., margin:-margin, margin:-margin]


def _average_over_shifts(fine: np.ndarray, scale: int, coarse_size: int, shift_std: float) -> np.ndarray:
    """Return the mean target over Gaussian shifts, which has the optimum of random shifts without their noise."""
    centres = MARGIN * scale + 0.5 + np.arange(coarse_size * scale)
    weights = compute_detector_weights(centres[None], fine.shape[1], np.array([shift_std * scale]), 0)[0]
    return weights @ fine @ weights.T


def _apply_kernel(fine: np.ndarray, scale: int, kernel: np.ndarray) -> np.ndarray:
    excess = (MARGIN - KERNEL_RADIUS) * scale
    windows = sliding_window_view(fine[:, excess:-excess, excess:-excess], kernel.shape, (1, 2))
    return np.tensordot(windows[:, ::scale, ::scale], kernel, 2)


def _sample_optics(band_count: int, scale: int, sensor: Sensor, rng: Generator) -> Optics:
    draw = rng.random()
    if draw < sensor.block_mean:
        sigma = rng.choice([0, 0, rng.uniform(0, 0.25)]) * scale
        return Optics(np.full((2, band_count), sigma), detector_width=scale)
    mtf = rng.uniform(*sensor.any_mtf) if draw < sensor.block_mean + sensor.unusual else rng.normal(*sensor.mtf)
    # In half of the patches, the MTF also varies by axis and by band.
    log_variation = rng.choice([0.0, 0.1]) * (rng.standard_normal((2, 1)) + rng.standard_normal(band_count))
    return Optics(compute_relative_sigma(np.clip(mtf * np.exp(log_variation), 0.08, 0.7), scale), detector_width=0)


def _add_noise(coarse: np.ndarray, sensor: Sensor, rng: Generator) -> np.ndarray:
    """Return `coarse` with white noise, and sometimes with ripples or quantization."""
    band_std = coarse.std((1, 2), keepdims=True) * np.exp(0.3 * rng.standard_normal((len(coarse), 1, 1)))
    noise_range = (0.06, 1.0) if rng.random() < sensor.noisy else sensor.noise
    noise_level = np.exp(rng.uniform(*np.log(noise_range)))
    if rng.random() < sensor.rippled:
        coarse = coarse + rng.uniform(0.01, 0.1) * band_std * _sample_ripples(coarse, rng)
    coarse = coarse + noise_level * band_std * rng.standard_normal(coarse.shape)
    if rng.random() < sensor.quantised:
        quantization_step = np.exp(rng.uniform(np.log(0.03), np.log(0.4))) * band_std + 1e-20
        coarse = np.round(coarse / quantization_step) * quantization_step
    return coarse.astype(np.float32)


def _sample_ripples(coarse: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the sum of six short waves where the last band is darkest. Their phase differs between bands."""
    rows, columns = np.ogrid[: coarse.shape[1], : coarse.shape[2]]
    angles = rng.uniform(0, np.pi) + 0.3 * rng.standard_normal((6, 1, 1))
    wavenumbers = rng.uniform(1, 3, (6, 1, 1))
    phases = wavenumbers * (rows * np.sin(angles) + columns * np.cos(angles)) + rng.uniform(0, 2 * np.pi, (6, 1, 1))
    band_phases = rng.uniform(0, 1) * rng.standard_normal((len(coarse), 1, 1, 1))
    waves = np.sin(phases + band_phases).sum(1) / 3**0.5
    is_dark = coarse[-1] < coarse[-1].min() + 0.15 * np.ptp(coarse[-1])
    return waves * is_dark


def _apply_jpeg_compression(coarse: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `coarse` with its first three bands encoded as an 8-bit JPEG and decoded again."""
    if len(coarse) < 3:
        return coarse
    minimum = coarse[:3].min((1, 2), keepdims=True)
    quantization_step = np.ptp(coarse[:3] - minimum) / rng.uniform(100, 255) + 1e-20
    quantized = np.round((coarse[:3] - minimum) / quantization_step).astype(np.uint8)
    buffer = BytesIO()
    image = Image.fromarray(np.ascontiguousarray(quantized.transpose(1, 2, 0)))
    image.save(buffer, "JPEG", quality=int(rng.integers(70, 98)))
    decoded = np.asarray(Image.open(buffer)).transpose(2, 0, 1)
    return np.concatenate([decoded * quantization_step + minimum, coarse[3:]]).astype(np.float32)


def add_weather(fine: np.ndarray, sensor: Sensor, rng: Generator) -> np.ndarray:
    """Return `fine`, sometimes with dark flat water, bright cloud or saturation. The target includes them too."""
    if rng.random() < sensor.flooded:
        field = sample_random_field(fine.shape[1], rng)
        opacity = np.clip((field - np.quantile(field, rng.uniform(0.3, 0.8))) * rng.uniform(3, 30), 0, 1)
        darkness = rng.uniform(0, 6) * rng.random((len(fine), 1, 1)) + 0.02 * field
        water = fine.min((1, 2), keepdims=True) - darkness * fine.std((1, 2), keepdims=True)
        fine = fine + opacity * (water - fine)
    if rng.random() < sensor.cloudy:
        field = sample_random_field(fine.shape[1], rng)
        opacity = np.clip((field - np.quantile(field, rng.uniform(0.5, 0.9))) * rng.uniform(0.5, 3), 0, 1)
        brightness = fine.mean((1, 2), keepdims=True) + rng.uniform(5, 30) * fine.std((1, 2)).mean()
        fine = fine + opacity * (brightness * (1 + 0.05 * field) - fine)
    if rng.random() < sensor.saturated:
        fine = np.minimum(fine, np.quantile(fine, rng.uniform(0.7, 0.98), axis=(1, 2), keepdims=True))
    return fine.astype(np.float32)


def sample_random_field(size: int, rng: Generator) -> np.ndarray:
    """Return a smooth random plane of shape (`size`, `size`), the sum of four octaves of noise."""
    field = np.zeros((size, size), np.float32)
    for cell_count in (3, 6, 12, 24):
        weights = compute_interpolation_weights(np.linspace(0, cell_count - 1, size), cell_count, "cubic")
        field += weights @ rng.standard_normal((cell_count, cell_count), np.float32) @ weights.T * (3 / cell_count)
    return field


def sample_nodata_mask(size: int, sensor: Sensor, rng: Generator) -> np.ndarray:
    """Return a mask that is True beyond a straight swath edge with probability `sensor.nodata`, else all False."""
    if rng.random() >= sensor.nodata:
        return np.zeros((size, size), bool)
    angle = rng.uniform(0, 2 * np.pi)
    rows, columns = np.ogrid[:size, :size]
    return (rows - size / 2) * np.sin(angle) + (columns - size / 2) * np.cos(angle) > rng.uniform(0, size / 3)
