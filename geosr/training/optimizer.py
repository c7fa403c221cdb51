"""Adam, or Muon for the hidden matrices and Adam for the rest. A step never synchronizes with the host."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from .recipe import Schedule

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that both optimizers share one learning rate


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return (batch, rows, columns) `matrices` with their singular values moved close to 1.

    torch.optim.Muon does this for one matrix at a time and always in bfloat16, which most CPUs emulate slowly.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    result = result.bfloat16() if result.is_cuda else result
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result.float()


def _flatten_to_matrix(weight: Tensor) -> Tensor:
    """Flatten a convolution kernel, or the 3-dimensional weights of stacked experts."""
    return weight.flatten(0, 1) if weight.dim() == 3 else weight.flatten(1)


class Optimizer:
    """Updates the parameters of `module`. The learning rate is a tensor, so a CUDA graph can capture `apply_step`."""

    def __init__(self, module: nn.Module, schedule: Schedule) -> None:
        self.schedule, self.parameters = schedule, list(module.parameters())
        device = self.parameters[0].device
        self.learning_rate = torch.tensor(schedule.learning_rate, device=device)
        self.momenta = {
            weight: torch.zeros_like(weight)
            for name, weight in module.named_parameters()
            if schedule.optimizer == "muon" and "weight" in name and weight.dim() > 1 and min(weight.shape[:2]) > 2
        }
        adam_parameters = [parameter for parameter in self.parameters if parameter not in self.momenta]
        self.adam = torch.optim.Adam(adam_parameters, self.learning_rate, fused=True, capturable=device.type == "cuda")

    def set_progress(self, progress: float) -> None:
        """Set the learning rate for `progress`, which runs from 0 to 1."""
        self.learning_rate.fill_(self.schedule.compute_learning_rate(progress))

    def apply_step(self, loss: Tensor) -> None:
        """Backpropagate `loss` and update the parameters. A gradient that is not finite counts as zero."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, self.schedule.max_gradient_norm or 1e30, foreach=True)
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        self.adam.step()
        self._apply_muon()

    @torch.no_grad()
    def _apply_muon(self) -> None:
        groups = defaultdict(list)
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                groups[weight.shape].append((weight.data, weight.grad, momentum))
        for shape, group in groups.items():
            weights, gradients, momenta = map(list, zip(*group, strict=True))
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            nesterov_directions = torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)
            updates = orthogonalize_matrices(
                torch.stack([_flatten_to_matrix(matrix) for matrix in nesterov_directions])
            )
            updates = updates.reshape(-1, *shape) * (ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5)
            updates = updates.add(torch.stack(weights), alpha=self.schedule.weight_decay) * self.learning_rate
            torch._foreach_sub_(weights, list(updates))

    def state_dict(self) -> dict[str, Any]:
        """Return state that is independent of the device."""
        return {"adam": self.adam.state_dict()["state"], "muon": list(self.momenta.values())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state["adam"]})
        self.adam.param_groups[0]["lr"] = self.learning_rate  # loading replaces it with a copy
        for momentum, saved_momentum in zip(self.momenta.values(), state["muon"], strict=True):
            momentum.copy_(saved_momentum)
