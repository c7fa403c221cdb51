"""The feed-forward layers: mixtures of experts, with or without the Smart Merger, and a plain MLP.

Each maps (batch, tokens, channels) to the same shape.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Architecture

ACTIVE_EXPERT_COUNT = 2


class SparseMixture(nn.Module):
    """The paper's mixture, which routes each example to two experts by the mean of all of its tokens.

    Experts are stacked and gathered by index, so routing never synchronizes with the host.
    """

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        first_layer, second_layer = nn.Linear(config.width, config.hidden), nn.Linear(config.hidden, config.width)

        def replicate_for_experts(tensor: Tensor) -> nn.Parameter:  # identical experts make early routing harmless
            return nn.Parameter(torch.stack([tensor.detach()] * config.experts))

        self.gate = nn.Parameter(0.02 * torch.randn(config.width, config.experts))
        self.weight1, self.bias1 = replicate_for_experts(first_layer.weight), replicate_for_experts(first_layer.bias)
        self.weight2, self.bias2 = replicate_for_experts(second_layer.weight), replicate_for_experts(second_layer.bias)
        self.centers_output = False  # subtract the channel mean here, so that the following norm need not
        self.activation: nn.Module = nn.GELU()
        self.merger = None
        if config.feed_forward == "merger":
            self.merger = nn.Conv2d(ACTIVE_EXPERT_COUNT, 1, 3)
            self.merger.weight.data = F.pad(torch.ones(1, ACTIVE_EXPERT_COUNT, 1, 1), (1, 1, 1, 1))

    def select_experts(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices of the active experts in ascending order, and their gate values."""
        # Autocast would round a matrix product enough to flip near ties.
        logits = (tokens.float().mean(1)[:, :, None] * self.gate).sum(1)
        top_indices = logits.topk(ACTIVE_EXPERT_COUNT).indices
        indices = torch.stack([top_indices.amin(1), top_indices.amax(1)], 1)
        return indices, logits.gather(1, indices).softmax(1)

    def forward(self, tokens: Tensor, gates: list[Tensor] | None = None) -> Tensor:
        """Append the (batch, experts) gate values to `gates`, for the balance loss."""
        indices, gate_values = self.select_experts(tokens)
        if gates is not None:
            gates.append(gate_values.new_zeros(len(tokens), self.gate.shape[1]).scatter(1, indices, gate_values))
        hidden = tokens @ self.weight1[indices].flatten(1, 2).transpose(1, 2)
        hidden = self.activation(hidden + self.bias1[indices].flatten(1)[:, None].to(hidden.dtype))
        weight = self.weight2[indices].transpose(2, 3) * gate_values[:, :, None, None]
        bias = (self.bias2[indices] * gate_values[:, :, None])[:, :, None]
        if self.merger is None:
            return self._project_hidden(hidden, weight, bias)
        # The merger is linear, so its taps across channels fold into the last layer of the experts.
        previous, current, following = (
            self._project_hidden(hidden, _filter_channels(weight, taps), _filter_channels(bias, taps))
            for taps in self.merger.weight[0].unbind(1)
        )
        merged = F.pad(previous[:, :-1], (0, 0, 1, 0)) + current + F.pad(following[:, 1:], (0, 0, 0, 1))
        return merged if self.centers_output else merged + cast(Tensor, self.merger.bias)

    def _project_hidden(self, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.centers_output:
            weight, bias = weight - weight.mean(3, True), bias - bias.mean(3, True)
        return hidden @ weight.flatten(1, 2) + bias.sum(1)


def _filter_channels(rows: Tensor, taps: Tensor) -> Tensor:
    """Filter the last axis of (batch, expert, row, channel) with three `taps` for each expert."""
    left, center, right = taps[:, :, None, None].unbind(1)
    padded = F.pad(rows, (1, 1))
    return left * padded[..., :-2] + center * rows + right * padded[..., 2:]


class DenseMixture(nn.Module):
    """A mixture in which every expert is active, with a softmax gate for each token.

    The output is a continuous function of that token alone, and the weights are static, so they can be quantized.
    """

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.gate = nn.Parameter(0.02 * torch.randn(config.width, config.experts))
        self.fc1 = nn.Linear(config.width, config.experts * config.hidden)
        self.fc2 = nn.Linear(config.experts * config.hidden, config.width)
        self.activation: nn.Module = nn.ReLU()

    def forward(self, tokens: Tensor, gates: list[Tensor] | None = None) -> Tensor:
        hidden = self.activation(self.fc1(tokens)).unflatten(2, (self.gate.shape[1], -1))
        # With the tokens on the last axis, the softmax vectorizes over them instead of over a few experts.
        gate_values = (tokens @ self.gate).transpose(1, 2).softmax(1).transpose(1, 2).to(hidden.dtype)
        return self.fc2((hidden * gate_values[..., None]).flatten(2))


class Mlp(nn.Module):
    """The ablation without experts."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(config.width, config.hidden), nn.Linear(config.hidden, config.width)

    def forward(self, tokens: Tensor, gates: list[Tensor] | None = None) -> Tensor:
        return self.fc2(F.gelu(self.fc1(tokens)))


def create_feed_forward(config: Architecture) -> SparseMixture | DenseMixture | Mlp:
    if config.feed_forward == "mlp":
        return Mlp(config)
    return DenseMixture(config) if config.feed_forward == "dense_mixture" else SparseMixture(config)
