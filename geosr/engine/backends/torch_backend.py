"""Eager torch on CUDA, MPS or the CPU."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ...errors import DeviceError
from ...grid import BLOCK_SIZE
from ...models.base import InferenceSpec, Model
from ...network.folding import pad_attention_heads
from .base import Backend

log = logging.getLogger(__name__)
GPU_BATCH_SHAPE = (4, 8)
GPU_SUBWINDOW_SIZE = 4 * BLOCK_SIZE  # one block of the second overview
MAX_BATCH_PIXELS = math.prod(GPU_BATCH_SHAPE) * 136**2


def resolve_torch_device(name: str) -> torch.device:
    """Return the device `name`, where "auto" is CUDA, else MPS, else the CPU. Raises DeviceError if it is absent."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (device_count := torch.cuda.device_count()):
        raise DeviceError(
            f"There is no {name}: torch {torch.__version__} finds {device_count} CUDA devices; try --device cpu."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise DeviceError("There is no mps device on this machine; try --device cpu.")
    return device


def limit_threads(thread_count: int | None) -> None:
    if thread_count and thread_count < torch.get_num_threads():
        torch.set_num_threads(thread_count)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """CUDA rounds float32 convolutions to TF32 by default, whose 10-bit mantissa cannot hold a pixel value."""
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous_precisions = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, previous_precisions, strict=True):
            setting.fp32_precision = precision


class TorchBackend(Backend):
    """All threads queue work on the device's default stream, and each waits only when it downloads."""

    def __init__(self, device: str, thread_count: int | None = None) -> None:
        self.device = resolve_torch_device(device)
        limit_threads(thread_count)
        self.is_cuda = self.device.type == "cuda"
        self.name = f"torch {torch.cuda.get_device_name(self.device) if self.is_cuda else self.device.type}"
        self.half_precision = "float16" if self.is_cuda else "float32"
        if self.device.type != "cpu":
            self.batch_shape, self.subwindow_size = GPU_BATCH_SHAPE, GPU_SUBWINDOW_SIZE
        self.max_batch_pixels = MAX_BATCH_PIXELS
        self._modules: dict[str, torch.nn.Module] = {}
        self._launch_lock = threading.Lock()  # keeps the activations of at most one batch in memory

    def create_zeros(self, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def upload_array(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(array, None, ["C", "W"]))
        return (tensor.pin_memory() if self.is_cuda else tensor).to(self.device, non_blocking=self.is_cuda)

    def download_arrays(self, arrays: Sequence[Tensor]) -> list[np.ndarray]:
        if not self.is_cuda:
            return [array.cpu().numpy() for array in arrays]
        copy_stream = torch.cuda.Stream(self.device)  # from torch's pool, so the copies overlap the next batch
        copy_stream.wait_stream(torch.cuda.default_stream(self.device))
        with torch.cuda.stream(copy_stream):
            pinned_arrays = [array.to("cpu", non_blocking=True) for array in arrays]
        copy_stream.record_event(torch.cuda.Event(blocking=True)).synchronize()  # sleeps instead of spinning
        return [array.numpy() for array in pinned_arrays]

    def load_module(self, model: Model) -> torch.nn.Module:
        if model.sha256 not in self._modules:
            pad_attention_heads(module := model.module())
            self._modules[model.sha256] = module.to(self.device)
        return self._modules[model.sha256]

    def run_model(self, spec: InferenceSpec, tiles: Tensor, value_ranges: Tensor, precision: str) -> Tensor:
        """Run `tiles` in batches of one size, so that rounding does not depend on how the scene was chunked."""
        pixels_per_tile, dtype = tiles.shape[2] * tiles.shape[3], getattr(torch, precision)
        outputs, start = [], 0
        while start < len(tiles):
            batch_size = max(min(self.max_batch_pixels // pixels_per_tile, math.prod(self.batch_shape)), 1)
            batch = tiles[start : start + batch_size]
            try:
                padded_batch = torch.cat([batch, batch[:1].expand(batch_size - len(batch), -1, -1, -1)])
                with self._launch_lock, torch.no_grad(), disable_tf32():
                    output = self.load_module(spec.model)(
                        padded_batch, spec.scale, dtype, value_ranges, spec.output_kind
                    )
            except RuntimeError as error:
                self._reduce_batch_size(error, batch_size, pixels_per_tile)
                continue
            outputs.append(output[: len(batch)])
            start += batch_size
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _reduce_batch_size(self, error: RuntimeError, batch_size: int, pixels_per_tile: int) -> None:
        """Halve the batch if `error` means that the device is out of memory, and raise it otherwise."""
        if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):  # MPS has no such class
            raise error
        if batch_size == 1:
            raise DeviceError(f"{self.device} has too little memory for one tile; lower --tile.") from None
        self.max_batch_pixels = min(self.max_batch_pixels, batch_size // 2 * pixels_per_tile)
        log.warning("%s ran out of memory; continuing with batches of %d tiles.", self.device, batch_size // 2)
