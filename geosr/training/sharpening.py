"""Training examples for sharpening: simulated coarse bands, with a guide that is synthetic or from another date."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from msgspec import structs
from numpy.random import Generator
from scipy import ndimage

from ..datasets.sensor import (
    MARGIN,
    Sensor,
    add_weather,
    compute_detector_weights,
    degrade_image,
    sample_random_field,
    simulate_observation,
    trim_margin,
)
from ..fill_nodata import fill_gaps
from ..grid import Grid, compute_block_means, unshuffle_pixels
from ..guide import registration
from .patches import Example, ImagePool, TrainingImage, sample_band_indices

GUIDE_BAND_COUNTS = (1, 4, 1, 3, 1, 4, 1, 3, 1, 2, 4)  # cycled by step, since all examples of a batch need one count
FULL_CORRUPTION_PROBABILITY = 0.07  # of a guide that shows nothing of the patch
PARTIAL_CORRUPTION_PROBABILITY = 0.2
MAX_DATES_PER_GRID = 6
MAX_REGISTRATION_SIZE = 400  # pixels a side on which the shift between two dates is estimated
STRIPE_PERIOD = 32  # pixels, as in Landsat 7's scan-line gaps


def pair_other_dates(images_with_grids: Sequence[tuple[Grid, TrainingImage]]) -> list[TrainingImage]:
    """Return each image with each other image of the same grid as its guide, registered as at inference."""
    images_by_grid = defaultdict(list)
    for grid, image in images_with_grids:
        images_by_grid[grid.shape, grid.transform, image.pixels.shape].append(image)
    pairs = []
    for images in images_by_grid.values():
        if len(images) < 2:
            continue
        dates = [image.pixels[:, :, :] for image in images[:MAX_DATES_PER_GRID]]
        candidates = ((target, _register_guide(target, other_date)) for target, other_date in permutations(dates, 2))
        registered = [(target, guide) for target, guide in candidates if guide is not None]
        for target, guide in registered:
            pairs.append(TrainingImage(target, guide, weight=target[0].size ** 0.5 / len(registered)))
    return pairs


def _register_guide(target: np.ndarray, guide: np.ndarray) -> np.ndarray | None:
    """Return `guide` shifted onto `target`, or None if it is too small or explains too little of `target`."""
    margin, block_size = registration.GUIDE_MARGIN, registration.BLOCK_SIZE
    height, width = (
        (min(size, MAX_REGISTRATION_SIZE) // 2 - 2 * margin) // block_size * block_size for size in target.shape[1:]
    )
    if min(height, width) <= 0:
        return None
    coarse = fill_gaps(degrade_image(target, 2))[:, margin : margin + height, margin : margin + width]
    fine = fill_gaps(guide[:4, : 2 * (height + 2 * margin), : 2 * (width + 2 * margin)])
    is_valid = np.ones((height, width), bool)
    row_shift, column_shift, explained_variance = registration.estimate_shift(coarse, fine, is_valid, (0, 0))
    if explained_variance < registration.MIN_EXPLAINED_VARIANCE:
        return None
    correction = -2 * row_shift, -2 * column_shift
    shifted = np.stack([ndimage.shift(plane, correction, order=5, mode="mirror") for plane in fill_gaps(guide)])
    return np.where(np.isnan(guide), np.nan, shifted)


@dataclass(frozen=True)
class SharpeningSampler:
    """An example's input channels are the coarse bands, the guide's validity mask, and the unshuffled guide."""

    pool: ImagePool
    patch_size: int
    sensor: Sensor
    slot_count: int
    guide_band_count: int = 1

    def sample_example(self, scale: int, rng: Generator) -> Example:
        fine_size = (self.patch_size + 2 * MARGIN) * scale
        (fine, *other_dates), _ = self.pool.sample_crop(fine_size, rng)
        # A single-band guide is usually a pan band, which has the same date as the scene.
        allows_other_date = self.guide_band_count > 1 or rng.random() < 0.2
        is_other_date = allows_other_date and bool(other_dates)
        if not is_other_date:
            fine = add_weather(fine, self.sensor, rng)
        guide = self._sample_guide(other_dates[0] if is_other_date else fine, is_other_date, rng)

        is_valid, corruption_draw = np.ones((fine_size, fine_size), bool), rng.random()
        is_fully_corrupted = corruption_draw < FULL_CORRUPTION_PROBABILITY
        if corruption_draw < FULL_CORRUPTION_PROBABILITY + PARTIAL_CORRUPTION_PROBABILITY:
            guide, is_valid = _corrupt_guide(guide, is_fully_corrupted, rng)

        bands, slots = np.unique(sample_band_indices(len(fine), self.slot_count, rng), return_inverse=True)
        # A usable guide fixes the target's position, so only an example without one has positional uncertainty.
        sensor = self.sensor if is_fully_corrupted else structs.replace(self.sensor, displacement=0.0)
        coarse, target = simulate_observation(fine[bands], scale, sensor, rng)

        is_pan, is_valid = self.guide_band_count == 1 and not is_other_date, trim_margin(is_valid, scale)
        guide = np.where(is_valid, _simulate_guide_sensor(guide, scale, is_pan, rng), np.nan)
        coarse_validity = compute_block_means(is_valid[None].astype(np.float32), scale) == 1
        inputs = np.concatenate([coarse[slots], coarse_validity, unshuffle_pixels(fill_gaps(guide), scale)])
        return Example(inputs, target[slots])

    def _sample_guide(self, pixels: np.ndarray, is_other_date: bool, rng: Generator) -> np.ndarray:
        """Return `guide_band_count` bands derived from `pixels`: a pan band, a subset, or a simulated other season."""
        band_count, draw = len(pixels), rng.random()
        if self.guide_band_count == 1 and draw < 0.9:  # a pan band, as a weighted mean of up to four bands
            start, stop = (int(rng.integers(2)), 3) if draw < 0.4 and band_count > 3 else (0, min(band_count, 4))
            band_weights = rng.dirichlet(np.full(stop - start, 8.0)).astype(np.float32)
            return np.tensordot(band_weights[None], pixels[start:stop], 1)
        if is_other_date or (draw < 0.7 and band_count > self.guide_band_count):  # such as RGB over infrared bands
            return pixels[np.resize(np.arange(min(band_count, self.guide_band_count)), self.guide_band_count)]
        return _simulate_other_season(pixels, self.guide_band_count, rng)


def _simulate_other_season(pixels: np.ndarray, guide_band_count: int, rng: Generator) -> np.ndarray:
    """Return bands with the edges of `pixels` but other values, from a random two-layer network on each pixel."""
    band_count = len(pixels)
    standardized = (pixels - pixels.mean((1, 2), keepdims=True)) / (pixels.std((1, 2), keepdims=True) + 1e-20)
    first_layer = rng.normal(0, 1.2 / band_count**0.5, (6, band_count)).astype(np.float32)
    hidden = np.tensordot(first_layer, standardized, 1) + rng.standard_normal((6, 1, 1), np.float32)
    hidden = np.tanh(hidden + 0.5 * sample_random_field(pixels.shape[1], rng))
    change = np.tensordot(rng.standard_normal((guide_band_count, 6), np.float32), hidden, 1)
    guide = standardized[np.resize(np.arange(band_count), guide_band_count)] + rng.uniform(0.05, 1) ** 2 * change
    return guide + rng.uniform(0, 0.5) * _create_unrelated_texture(standardized[:1])


def _corrupt_guide(guide: np.ndarray, is_full: bool, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `guide` with stripes, a hole, cloud or unrelated texture, and a mask that is False where it is nodata."""
    size, draw = guide.shape[1], rng.random()
    field = sample_random_field(size, rng)
    edge_distance = (field - np.quantile(field, rng.uniform(0.2, 0.8))) * rng.uniform(1, 20)
    opacity = np.ones_like(edge_distance) if is_full else np.clip(edge_distance, 0, 1)
    if draw < 0.25:
        rows, columns = np.ogrid[:size, :size]
        stripe_phase = (rows + rng.uniform(-0.3, 0.3) * columns + rng.uniform(0, STRIPE_PERIOD)) % STRIPE_PERIOD
        is_stripe = stripe_phase < rng.uniform(2, 12)
        return guide, ~is_stripe if draw < 0.07 and not is_full else opacity < 0.5
    cloud = guide.mean((1, 2), keepdims=True) + guide.std((1, 2), keepdims=True) * (rng.uniform(3, 12) + field)
    overlay = cloud if draw < 0.45 else _create_unrelated_texture(guide)
    return guide + opacity * (overlay - guide), np.ones((size, size), bool)


def _create_unrelated_texture(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` rotated and rolled, which keeps their statistics and removes their correlation."""
    return np.roll(pixels[:, ::-1].swapaxes(1, 2), pixels.shape[1] // 3, 1)


def _simulate_guide_sensor(guide: np.ndarray, scale: int, is_pan: bool, rng: Generator) -> np.ndarray:
    """Return `guide` with blur and noise, and without the margin. Pan bands are blurred more often than others."""
    typical_sigma = rng.uniform(0.4, 0.58) if is_pan else 0.0
    sigma = typical_sigma if rng.random() < 0.88 else rng.uniform(0.2, 0.9)
    if sigma:
        size = guide.shape[1]
        centres = np.arange(MARGIN * scale, size - MARGIN * scale)[None] + 0.5
        row_weights, column_weights = (
            compute_detector_weights(centres + 0.05 * rng.standard_normal(), size, np.array([sigma]), 0)[0]
            for _ in range(2)
        )
        guide = row_weights @ guide @ column_weights.T
    else:
        guide = trim_margin(guide, scale)
    noise_std = np.exp(rng.uniform(np.log(0.005), np.log(0.06))) * guide.std((1, 2), keepdims=True)
    return (guide + noise_std * rng.standard_normal(guide.shape, np.float32)).astype(np.float32)
