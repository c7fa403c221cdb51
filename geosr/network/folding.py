"""In-place rewrites of a network for faster inference. They change only the rounding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import WindowAttention
from .mixture import SparseMixture
from .swin2mose import Float32LayerNorm, ResidualGroup, Swin2MoSE, TransformerBlock

HEAD_WIDTH_MULTIPLE = 8  # required by fused attention kernels


class CenteredLayerNorm(nn.Module):
    """A layer norm for tokens whose channels already sum to zero."""

    def __init__(self, norm: Float32LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * (1 / (tokens.pow(2).mean(-1, True) + self.eps).sqrt()) * self.weight + self.bias


def _center_output(layer: nn.Linear) -> None:
    for parameter in layer.parameters():
        parameter.sub_(parameter.mean(0))


@torch.no_grad()
def fold_layers(network: Swin2MoSE) -> None:
    """Fold the mean of each norm into the preceding layer, and the projection of each group into its convolution."""
    for group in [module for module in network.modules() if isinstance(module, ResidualGroup)]:
        group.conv.bias = nn.Parameter(group.proj(group.conv.bias))
        group.conv.weight = nn.Parameter(torch.tensordot(group.proj.weight, group.conv.weight, 1))
        group.add_module("proj", nn.Identity())
    _center_output(network.embed)
    network.add_module("embed_norm", CenteredLayerNorm(network.embed_norm))
    for block in [module for module in network.modules() if isinstance(module, TransformerBlock)]:
        _center_output(block.attention.proj)
        if isinstance(block.feed_forward, SparseMixture):
            block.feed_forward.centers_output = True
        else:
            _center_output(block.feed_forward.fc2)
        for name, norm in (("norm1", block.norm1), ("norm2", block.norm2)):
            block.add_module(name, CenteredLayerNorm(norm))


@torch.no_grad()
def pad_attention_heads(network: nn.Module) -> None:
    """Pad each attention head with zero channels to a multiple of HEAD_WIDTH_MULTIPLE."""
    for attention in (module for module in network.modules() if isinstance(module, WindowAttention)):
        head_count, padding = attention.head_count, -attention.head_width % HEAD_WIDTH_MULTIPLE
        for layer in filter(None, (attention.query, attention.key, attention.value, attention.lepe)):
            for parameter in layer.parameters():
                parameter.data = _pad_heads(parameter, head_count, padding)
        attention.proj.weight.data = _pad_heads(attention.proj.weight.T, head_count, padding).T.contiguous()
        attention.head_width += padding
        if attention.lepe:
            attention.lepe.groups = head_count * attention.head_width


def _pad_heads(weight: Tensor, head_count: int, padding: int) -> Tensor:
    """Append `padding` zeros to each head on the first axis of `weight`."""
    return F.pad(weight.unflatten(0, (head_count, -1)), (0, 0) * (weight.dim() - 1) + (0, padding)).flatten(0, 1)
