"""Fitting of the uncertainty head and the int8 ranges of a trained model. The upscaled pixels do not change."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from msgspec import structs
from torch import Tensor

from ..models.card import INTERVAL_FACTOR
from ..network.quantization import record_activation_peaks
from ..network.upscaler import Upscaler, enable_autocast
from .batches import Batch, BatchSource, load_batches
from .cuda_graphs import move_batch
from .losses import compute_patch_texture
from .objective import predict_unbounded
from .recipe import Schedule
from .trainer import Trainer

COVERAGE = 0.9
HEAD_SCHEDULE = Schedule(optimizer="adam", learning_rate=4e-3, warmup_fraction=0.02, cooldown_fraction=0.98)
MAX_MEASURED_BATCHES = 60
MAX_RATIOS_PER_GROUP = 20_000


def _compute_error_ratios(upscaler: Upscaler, dtype: torch.dtype, batch: Batch) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield the scale of each group, its absolute errors divided by the expected ones, and where they are known."""
    error_head = upscaler.network.error_head
    assert error_head is not None
    for scale, pixels, target, _ in batch:
        if target.shape[2] != scale * pixels.shape[2]:
            continue
        with torch.no_grad():
            prediction, features = predict_unbounded(upscaler, pixels, scale, dtype)
        with enable_autocast(dtype, pixels.device):
            output = error_head(features, scale)
        bands = pixels[:, : target.shape[1]]
        expected_errors = error_head.compute_errors(bands, prediction, output.float(), scale)
        expected_errors = expected_errors + 1e-4 * compute_patch_texture(bands)
        yield scale, (prediction - target).nan_to_num().abs() / expected_errors, target.isfinite()


def _compute_quantile_loss(upscaler: Upscaler, dtype: torch.dtype, batch: Batch) -> Tensor:
    """Return the pinball loss, minimal if INTERVAL_FACTOR times the expected error is the COVERAGE quantile."""
    losses = []
    for _, ratios, is_known in _compute_error_ratios(upscaler, dtype, batch):
        log_ratios = (ratios / INTERVAL_FACTOR + 1e-12).log()
        pinball = torch.maximum(COVERAGE * log_ratios, (COVERAGE - 1) * log_ratios)
        losses.append((pinball * is_known).mean())
    return torch.stack(losses).mean()


def calibrate_model(
    upscaler: Upscaler, source: BatchSource, dtype: torch.dtype, worker_count: int, step_count: int
) -> dict[int, float]:
    """Fit the uncertainty head and record the int8 ranges.

    Returns, for each scale, the factor on the expected errors with which they cover COVERAGE of the pixels.
    """
    network = upscaler.network
    assert network.error_head is not None
    # A different seed gives batches that the trunk was not trained on.
    schedule = structs.replace(source.recipe.schedule, seed=source.recipe.schedule.seed + 1)
    source = replace(source, recipe=structs.replace(source.recipe, schedule=schedule), native_sampler=None)
    trainer = Trainer(network.error_head, partial(_compute_quantile_loss, upscaler, dtype), HEAD_SCHEDULE)
    trainer.run_schedule(source, worker_count, step_count)
    ratios_by_scale = defaultdict(list)
    with (
        torch.no_grad(),
        record_activation_peaks(network) if network.config.peaks else nullcontext(),
        closing(load_batches(source, step_count, worker_count, pin_memory=False)) as batches,
    ):
        for batch in islice(batches, min(MAX_MEASURED_BATCHES, 6 * step_count + 1)):
            for scale, ratios, is_known in _compute_error_ratios(upscaler, dtype, move_batch(batch, trainer.device)):
                ratios = ratios[is_known]
                ratios_by_scale[scale].append(ratios[:: len(ratios) // MAX_RATIOS_PER_GROUP + 1].cpu())
    quantiles = {scale: float(torch.cat(parts).quantile(COVERAGE)) for scale, parts in ratios_by_scale.items()}
    return {scale: round(quantile / INTERVAL_FACTOR, 4) for scale, quantile in quantiles.items()}
