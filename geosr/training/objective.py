"""The training loss of a batch. It has static shapes and never synchronizes, so a CUDA graph can capture it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..network.tensor_cache import cache_tensor
from ..network.upscaler import Upscaler, enable_autocast
from .batches import Batch, ScaleGroup
from .flips import apply_flips, flip_input
from .losses import compute_balance_loss, compute_image_loss, compute_symmetry_loss
from .recipe import Losses
from .twins import build_degradation_matrix


@cache_tensor
def _build_degradation_tensor(size: int, target_size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(build_degradation_matrix(size, target_size)).to(device)


def degrade_to_target(prediction: Tensor, target: Tensor) -> Tensor:
    """Return `prediction` at the resolution of `target`, which is lower for twins."""
    if prediction.shape == target.shape:
        return prediction
    weights = _build_degradation_tensor(prediction.shape[2], target.shape[2], prediction.device)
    return weights @ prediction @ weights.T


def predict_unbounded(upscaler: Upscaler, pixels: Tensor, scale: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the upscaled `pixels`, not clamped to their bounds, and the features of the trunk."""
    network_input, context = upscaler.normalization.normalize_input(pixels, scale)
    with enable_autocast(dtype, pixels.device):
        features = upscaler.network.extract_features(network_input, None, scale)
        output = upscaler.network.apply_head(features, scale)
    return upscaler.normalization.denormalize_output(pixels, context, output.float(), scale, None), features


@dataclass(frozen=True)
class Objective:
    upscaler: Upscaler
    weights: Losses
    dtype: torch.dtype
    ssim_range: Tensor | None = None  # the minimum and the maximum of each band
    teacher: Upscaler | None = None

    def __call__(self, batch: Batch) -> Tensor:
        """Return the mean loss. Predictions are not clamped, so the network learns to respect the bounds itself."""
        network, normalization, device = self.upscaler.network, self.upscaler.normalization, batch[0].pixels.device
        inputs = [self._append_flipped_copies(group) for group in batch]
        normalized = [
            normalization.normalize_input(pixels, group.scale) for pixels, group in zip(inputs, batch, strict=True)
        ]
        gates: list[Tensor] = []
        with enable_autocast(self.dtype, device):  # all scales share one pass through the trunk
            features = network.extract_features(torch.cat([pair[0] for pair in normalized]), gates, batch[0].scale)
        total_loss = self.weights.balance * compute_balance_loss(gates) if gates else torch.zeros((), device=device)
        group_features = features.split([len(pixels) for pixels in inputs])
        for group, pixels, (_, context), head_input in zip(batch, inputs, normalized, group_features, strict=True):
            with enable_autocast(self.dtype, device):
                output = network.apply_head(head_input, group.scale)
            prediction = normalization.denormalize_output(pixels, context, output.float(), group.scale, None)
            total_loss = total_loss + self._compute_group_loss(group, prediction) * (len(pixels) / len(features))
        return total_loss

    def _append_flipped_copies(self, group: ScaleGroup) -> Tensor:
        if not self.weights.symmetry:
            return group.pixels
        return torch.cat(
            [group.pixels, flip_input(group.pixels, group.flips, self.upscaler.network.config, group.scale)]
        )

    def _compute_group_loss(self, group: ScaleGroup, prediction: Tensor) -> Tensor:
        bands, loss = group.pixels[:, : prediction.shape[1]], prediction.new_zeros(())
        if self.weights.symmetry:
            original, flipped = prediction.chunk(2)
            flipped = apply_flips(flipped, group.flips, inverse=True)
            loss = self.weights.symmetry * compute_symmetry_loss(original, flipped, bands)
            prediction = (original + flipped) / 2
        if group.target.numel():
            degraded = degrade_to_target(prediction, group.target)
            loss = loss + compute_image_loss(degraded, group.target, bands, self.weights, self.ssim_range)
        if self.teacher is not None:
            teacher_target = self._predict_with_teacher(self.teacher, group)
            loss = loss + compute_image_loss(prediction, teacher_target, bands, Losses(rms=self.weights.distillation))
        return loss

    @torch.no_grad()
    def _predict_with_teacher(self, teacher: Upscaler, group: ScaleGroup) -> Tensor:
        """Run `teacher` in a random orientation, so that the student converges to its average over all eight."""
        pixels = flip_input(group.pixels, group.flips, teacher.network.config, group.scale)
        prediction, _ = predict_unbounded(teacher, pixels, group.scale, self.dtype)
        return apply_flips(prediction, group.flips, inverse=True)
