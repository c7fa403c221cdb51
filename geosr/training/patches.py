"""Samplers of random training examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from ..datasets.sensor import MARGIN, Sensor, add_weather, sample_nodata_mask, simulate_observation, trim_margin
from ..errors import InputError
from ..fill_nodata import fill_gaps
from ..grid import compute_block_means, unshuffle_pixels

MAX_CROP_ATTEMPTS = 200


class Example(NamedTuple):
    pixels: np.ndarray
    target: np.ndarray  # NaN where unknown
    altitude: float | None = None


@dataclass(frozen=True)
class TrainingImage:
    """Bands in order of wavelength, with NaN for nodata."""

    pixels: Any  # (bands, rows, columns): an array, or an object that is sliced like one
    high_resolution: Any = None  # the target of a real pair, or the guides of a guided model
    weight: float = 1.0
    altitude: float | None = None


class PatchSampler(Protocol):
    def sample_example(self, scale: int, rng: Generator) -> Example: ...


class ImagePool:
    """Images that are cropped with a probability proportional to their weight."""

    def __init__(self, images: Sequence[TrainingImage]) -> None:
        self.images = images
        self.sizes = np.array([min(image.pixels.shape[1:]) for image in images])
        self.weights = np.array([image.weight for image in images], float)

    def sample_crop(self, size: int, rng: Generator) -> tuple[list[np.ndarray], float | None]:
        """Return a randomly oriented square without nodata from each layer of one image, and its altitude.

        Raises InputError if no such square is found.
        """
        weights = self.weights * (self.sizes >= size)
        if not weights.any():
            raise InputError(f"No training image is {size} pixels a side; lower `patch` in the recipe.")
        for _ in range(MAX_CROP_ATTEMPTS):
            image = self.images[rng.choice(len(weights), p=weights / weights.sum())]
            row, column = (int(rng.integers(length - size + 1)) for length in image.pixels.shape[1:])
            rotation_count, row_step = int(rng.integers(4)), rng.choice([-1, 1])
            crops = []
            for layer in [image.pixels] if image.high_resolution is None else [image.pixels, image.high_resolution]:
                ratio = layer.shape[1] // image.pixels.shape[1]
                crop = layer[:, ratio * row : ratio * (row + size), ratio * column : ratio * (column + size)]
                crops.append(np.ascontiguousarray(np.rot90(crop, rotation_count, (1, 2))[:, ::row_step], np.float32))
            if all(np.isfinite(crop).all() for crop in crops):
                return crops, image.altitude
        raise InputError(f"The training images have too few areas of {size} pixels a side without nodata.")


def sample_band_indices(band_count: int, slot_count: int | None, rng: Generator) -> np.ndarray:
    """Return the band for each input slot: usually adjacent bands in order, as at inference, otherwise any.

    Bands repeat to fill the slots. If `slot_count` is None, all bands keep their order.
    """
    if slot_count is None:
        return np.arange(band_count)
    if rng.random() < 0.65:
        selected_count = min(band_count, slot_count - (slot_count > 3 and rng.random() < 0.15))
        return np.resize(rng.integers(band_count - selected_count + 1) + np.arange(selected_count), slot_count)
    selected_count = slot_count if rng.random() < 0.6 else int(rng.integers(1, slot_count + 1))
    return np.resize(rng.permutation(band_count)[:selected_count], slot_count)


def add_nodata_edge(pixels: np.ndarray, target: np.ndarray, sensor: Sensor, rng: Generator) -> Example:
    """Return an example that occasionally has a swath edge, filled as at inference."""
    is_nodata = sample_nodata_mask(pixels.shape[1], sensor, rng)
    if not is_nodata.any():
        return Example(pixels, target)
    scale = target.shape[1] // pixels.shape[1]
    is_target_nodata = is_nodata.repeat(scale, 0).repeat(scale, 1)
    return Example(fill_gaps(np.where(is_nodata, np.nan, pixels)), np.where(is_target_nodata, np.nan, target))


@dataclass(frozen=True)
class SimulatedSampler:
    """Uses an image as the target, and a simulated sensor to produce the input."""

    pool: ImagePool
    patch_size: int
    sensor: Sensor
    slot_count: int | None

    def sample_example(self, scale: int, rng: Generator) -> Example:
        (crop,), altitude = self.pool.sample_crop((self.patch_size + 2 * MARGIN) * scale, rng)
        # A repeated band must repeat its noise too.
        bands, slots = np.unique(sample_band_indices(len(crop), self.slot_count, rng), return_inverse=True)
        pixels, target = simulate_observation(add_weather(crop[bands], self.sensor, rng), scale, self.sensor, rng)
        return add_nodata_edge(pixels[slots], target[slots], self.sensor, rng)._replace(altitude=altitude)


@dataclass(frozen=True)
class PairSampler:
    """Uses registered images from two real sensors."""

    pool: ImagePool
    patch_size: int
    slot_count: int | None

    def sample_example(self, scale: int, rng: Generator) -> Example:
        (pixels, target), altitude = self.pool.sample_crop(self.patch_size, rng)
        bands = sample_band_indices(len(pixels), self.slot_count, rng)
        return Example(pixels[bands], target[bands], altitude)


@dataclass(frozen=True)
class NativeSampler:
    """Uses an image at its native resolution as the input. The target is empty, because a teacher provides it."""

    pool: ImagePool
    patch_size: int
    slot_count: int | None
    has_guides: bool

    def sample_example(self, scale: int, rng: Generator) -> Example:
        (pixels, *guides), altitude = self.pool.sample_crop(self.patch_size, rng)
        pixels = pixels[sample_band_indices(len(pixels), self.slot_count, rng)]
        target = np.empty((len(pixels), 0, 0), np.float32)
        if self.has_guides:
            pixels = np.concatenate([pixels, unshuffle_pixels(guides[0], scale)])
        return Example(pixels, target, altitude)


@dataclass(frozen=True)
class GuidedSampler:
    """Degrades bands and their higher-resolution guides by one step, so that the bands are their own target."""

    pool: ImagePool
    patch_size: int
    sensor: Sensor
    guide_sensor: Sensor
    slot_count: int
    guide_count: int

    def sample_example(self, scale: int, rng: Generator) -> Example:
        (target, *real_guides), _ = self.pool.sample_crop((self.patch_size + 2 * MARGIN) * scale, rng)
        if real_guides:
            stack = np.concatenate([target.repeat(scale, 1).repeat(scale, 2), real_guides[0]])
            stack = add_weather(stack, self.sensor, rng)
            target = compute_block_means(stack[: self.slot_count], scale)
            guides, _ = simulate_observation(stack[self.slot_count :], scale, self.guide_sensor, rng)
            extra_margin = MARGIN * (scale - 1)  # the margin that was already removed is in guide pixels
            guides = guides[:, extra_margin:-extra_margin, extra_margin:-extra_margin]
        else:
            target, guides = self._synthesize_bands(add_weather(target, self.sensor, rng), rng)
            guides = trim_margin(guides, scale)
        bands = np.arange(self.slot_count)
        if rng.random() < 0.1:  # as at inference, a missing band is replaced by the nearest available one
            available = np.sort(rng.permutation(self.slot_count)[: rng.integers(1, self.slot_count)])
            bands = available[np.abs(bands[:, None] - available).argmin(1)]
        pixels, target = simulate_observation(target, scale, self.sensor, rng)
        pixels = np.concatenate([pixels[bands], unshuffle_pixels(guides, scale)])
        return add_nodata_edge(pixels, target[bands], self.sensor, rng)

    def _synthesize_bands(self, pixels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return random mixtures of single-resolution bands as targets, and the first bands as guides."""
        standardized = (pixels - pixels.mean((1, 2), keepdims=True)) / (pixels.std((1, 2), keepdims=True) + 1e-20)
        mixing_weights = rng.dirichlet(np.full(len(pixels), 0.5), self.slot_count)
        mixing_weights += 0.15 * rng.standard_normal(mixing_weights.shape)
        target = np.tensordot(mixing_weights, standardized, 1)
        target += 0.3 * rng.standard_normal((self.slot_count, 1, 1)) * np.tanh(target[::-1] + rng.standard_normal())
        target += rng.uniform(0.01, 0.06) * rng.standard_normal(target.shape)
        guides = standardized[: self.guide_count]
        return target.astype(np.float32), guides + rng.uniform(0, 0.04) * rng.standard_normal(guides.shape, np.float32)
