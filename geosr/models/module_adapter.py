"""The adapter through which the engine calls a user's torch module."""

import io

import torch
from torch import Tensor, nn

from ..errors import ModelError
from ..network.upscaler import enable_autocast
from .card import ModuleCard


class ModuleAdapter(nn.Module):
    """Gives a fresh copy of the module in `snapshot` the signature of `Upscaler`, and validates its result."""

    def __init__(self, snapshot: bytes, card: ModuleCard) -> None:
        super().__init__()
        self.card = card
        self.inner = torch.load(io.BytesIO(snapshot), map_location="cpu", weights_only=False).float().eval()

    def forward(self, pixels: Tensor, scale: int, dtype: torch.dtype = torch.float32, *_: object) -> Tensor:
        name, input_shape = self.card.name, tuple(pixels.shape)
        try:
            with enable_autocast(dtype, pixels.device):
                result = self.inner(pixels)
        except Exception as error:
            if "out of memory" in str(error):  # the backend retries with a smaller batch
                raise
            raise ModelError(
                f"{name} failed on a batch of shape {input_shape} ({error}); "
                "check wrap_model's bands, tile and multiple."
            ) from error
        if not isinstance(result, Tensor) or not result.is_floating_point():
            result_type = result.dtype if isinstance(result, Tensor) else type(result).__name__
            raise ModelError(f"{name} must return one tensor of floats, not {result_type}.")
        expected_shape = *input_shape[:2], input_shape[2] * scale, input_shape[3] * scale
        if result.shape != expected_shape:
            raise ModelError(
                f"{name} turned {input_shape} into {tuple(result.shape)}, but scale={scale} needs {expected_shape}."
            )
        return result.float().contiguous()
