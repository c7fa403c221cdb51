"""Training batches. Each depends only on the seed and the step, so a resumed run sees the same data."""

import itertools
import sys
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..errors import GeosrError, InputError
from .patches import Example, PatchSampler
from .recipe import Recipe
from .sharpening import GUIDE_BAND_COUNTS, SharpeningSampler


class ScaleGroup(NamedTuple):
    """The examples of a batch that share a scale and a kind of target."""

    scale: int
    pixels: Tensor
    target: Tensor  # NaN where unknown; it has no rows if only a teacher provides the target
    flips: Tensor  # (examples, 3) booleans that select a random flip of rows, flip of columns and transposition


Batch = list[ScaleGroup]


@dataclass(frozen=True)
class BatchSource(Dataset[Batch | GeosrError]):
    recipe: Recipe
    scales: tuple[int, ...]
    sampler: PatchSampler
    twin_sampler: PatchSampler | None = None
    native_sampler: PatchSampler | None = None
    needs_altitude: bool = False

    def __getitem__(self, step: int) -> Batch | GeosrError:
        try:
            return self.sample_batch(step)
        except GeosrError as error:  # DataLoader would replace the message with a worker's traceback
            return error

    def sample_batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self.recipe.schedule.seed, step])
        batch = []
        for sampler, scale, example_count in self._allocate_examples(step, rng):
            examples = [sampler.sample_example(scale, rng) for _ in range(example_count)]
            pixels = np.stack([self._build_input(example) for example in examples])
            target = np.stack([example.target for example in examples])
            flips = rng.random((example_count, 3)) < 0.5
            batch.append(ScaleGroup(scale, *map(torch.from_numpy, (pixels, target, flips))))
        return batch

    def _allocate_examples(self, step: int, rng: np.random.Generator) -> list[tuple[PatchSampler, int, int]]:
        """Return the sampler, the scale and the example count of each group."""
        batch_size, smallest, largest = self.recipe.schedule.batch_size, min(self.scales), max(self.scales)
        if isinstance(self.sampler, SharpeningSampler):  # its channel count depends on the scale and the guide
            sampler = replace(self.sampler, guide_band_count=GUIDE_BAND_COUNTS[step % len(GUIDE_BAND_COUNTS)])
            return [(sampler, int(rng.choice([*self.scales, smallest, largest, largest])), batch_size)]
        real_groups = []
        for real_sampler, fraction, preferred_scale in (
            (self.twin_sampler, self.recipe.twin_fraction, smallest),
            (self.native_sampler, self.recipe.native_fraction, largest),
        ):
            if real_sampler and (example_count := round(batch_size * fraction)):
                real_groups.append((real_sampler, int(rng.choice([preferred_scale, *self.scales])), example_count))
        remaining_count = batch_size - sum(example_count for _, _, example_count in real_groups)
        count_per_scale = max(1, remaining_count // len(self.scales))
        return [*((self.sampler, scale, count_per_scale) for scale in self.scales), *real_groups]

    def _build_input(self, example: Example) -> np.ndarray:
        if not self.needs_altitude:
            return example.pixels
        altitude = self.recipe.altitude if isinstance(self.recipe.altitude, float) else example.altitude
        if altitude is None:
            raise InputError("An altitude-aware model needs every image's altitude, from XMP or the pairs' manifest.")
        return np.concatenate([example.pixels, np.full_like(example.pixels[:1], altitude)])


def _initialize_worker(worker_index: int) -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # each worker has one core, which NumPy's BLAS would oversubscribe


def load_batches(
    source: BatchSource, first_step: int, worker_count: int, pin_memory: bool
) -> Generator[Batch, None, None]:
    """Yield the batches from `first_step` on, sampled by `worker_count` processes or, with 0, by this one."""
    loader = DataLoader(
        source,
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=worker_count,
        pin_memory=pin_memory,
        worker_init_fn=_initialize_worker,
        # Forked workers share the images, which other start methods copy for each worker.
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
        generator=torch.Generator(),  # leaves the global random state unchanged
    )
    for batch in loader:
        if isinstance(batch, GeosrError):
            raise batch
        yield batch
