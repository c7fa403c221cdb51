"""Export of a model, with its normalization and bounds, as a float32 ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from ..errors import ModelError, UsageError, require_extra
from ..files import write_atomically
from ..network.upscaler import Upscaler
from .base import InferenceSpec, Model
from .weights import CARD_KEY

OPSET_VERSION = 18
MAX_RELATIVE_DIFFERENCE = 1e-3  # of the range of the output


class _FixedScaleUpscaler(nn.Module):
    def __init__(self, upscaler: Upscaler, scale: int) -> None:
        super().__init__()
        self.upscaler, self.scale = upscaler, scale

    def forward(self, pixels: Tensor) -> Tensor:
        return self.upscaler(pixels, self.scale)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's messages about optional packages and about torch's own internals."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"torch\.|onnxscript\.|copyreg")
            yield
    finally:
        logger.setLevel(previous_level)


def export_onnx(model: Model, path: Path, scale: int | None, guide_band_count: int) -> float:
    """Write a graph from `pixels` of shape (1, channels, rows, columns) to `upscaled`, and verify it.

    Returns the largest difference from torch, as a fraction of the range of the output. Raises UsageError for
    arguments that `model` does not support, and ModelError if the graph differs, in which case nothing is written.
    """
    require_extra("onnxscript", "onnx")
    import onnx.reference

    card = model.card
    scale = scale or max(card.scales)
    if card.architecture is None:
        raise UsageError(f"{card.name} has no network to export.")
    if scale not in card.scales:
        raise UsageError(f"--scale must be {' or '.join(map(str, card.scales))} for {card.name}, not {scale}.")
    upscaler = model.module()
    assert isinstance(upscaler, Upscaler)
    module = _FixedScaleUpscaler(upscaler, scale).eval()
    spec = InferenceSpec(model, scale, "pixels", guide_band_count if card.sharpens else 0)
    # Verifying at another size than the example shows that the graph takes any multiple of the window.
    example, pixels = _generate_test_input(spec, 3, 4), _generate_test_input(spec, 5, 2)
    sizes = {2: card.window * torch.export.Dim("window_rows"), 3: card.window * torch.export.Dim("window_columns")}
    with torch.no_grad(), _silence_exporter():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=["upscaled"],
            dynamic_shapes=[sizes],
            opset_version=OPSET_VERSION,
            verbose=False,
        )
        expected = module(pixels).numpy()
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    graph.metadata_props.add(key=CARD_KEY, value=msgspec.json.encode(card).decode())
    (actual,) = onnx.reference.ReferenceEvaluator(graph).run(None, {"pixels": pixels.numpy()})
    difference = float(np.abs(actual - expected).max() / np.ptp(expected))
    if not difference <= MAX_RELATIVE_DIFFERENCE:
        raise ModelError(f"The ONNX graph of {card.name} differs from torch by {difference:.1e} of the output's range.")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())
    return difference


def _generate_test_input(spec: InferenceSpec, window_rows: int, window_columns: int) -> Tensor:
    card, generator = spec.model.card, torch.Generator().manual_seed(0)
    shape = 1, spec.input_channel_count, window_rows * card.window, window_columns * card.window
    max_value = 1 if card.units == "reflectance" else 3000
    pixels = max_value * torch.rand(shape, generator=generator)
    if card.sharpens:
        pixels[:, card.slots] = 1  # the validity mask of the guide
    return pixels
