"""Export of a model to compiled OpenVINO graphs, through torch.export."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

from ...grid import Shape
from ...models.base import InferenceSpec
from ...network.folding import fold_layers, pad_attention_heads
from ...network.layouts import to_planes, to_tokens
from ...network.quantization import quantize_network
from ...network.upscaler import Upscaler
from .openvino_import import disable_telemetry, openvino

FLOAT_TOLERANCE = 1e-3  # relative to the largest output
INT8_TOLERANCE = 0.1  # activations near a rounding threshold may fall on either side
FLOAT32_CONFIG = {"INFERENCE_PRECISION_HINT": "f32"}


class _Stage(nn.Module):
    """Wraps `function`, which uses the parameters of `owner`, as the module that torch.export requires."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *tensors: Tensor) -> Any:
        return self.function(*tensors)


@contextmanager
def _restore_root_log_level() -> Iterator[None]:
    """OpenVINO's converter changes the level, and does not restore it if it fails."""
    level = logging.root.level
    try:
        yield
    finally:
        logging.root.setLevel(level)


def compile_graphs(
    spec: InferenceSpec, tile_shape: Shape, use_int8: bool, configs: list[dict[str, str]]
) -> list[bytes]:
    """Return the serialized normalization, network and postprocessing graphs, compiled with their `configs`.

    Shapes are static, which exports ten times faster. Raises RuntimeError if a graph disagrees with torch.
    """
    upscaler, core = spec.model.module(), openvino.Core()
    assert isinstance(upscaler, Upscaler)
    fold_layers(upscaler.network)
    (quantize_network if use_int8 else pad_attention_heads)(upscaler.network)

    def normalize(pixels: Tensor) -> tuple[Tensor, Tensor]:
        return upscaler.normalization.normalize_input(pixels, spec.scale)

    def infer(network_input: Tensor) -> Tensor:
        """Return channels last, as the convolutions produce them: OpenVINO is slow to transpose a graph's output."""
        return to_tokens(upscaler.run_network(network_input, spec.scale, spec.output_kind))

    def postprocess(pixels: Tensor, value_ranges: Tensor, context: Tensor, output: Tensor) -> Tensor:
        context = context + 0 * pixels[:, :1, :1, :1]  # OpenVINO drops a first input that nothing reads
        return upscaler.postprocess_output(
            pixels, value_ranges, context, to_planes(output), spec.scale, spec.output_kind
        )

    blobs: list[bytes] = []

    def compile_stage(function: Callable[..., Any], *inputs: Tensor) -> list[Tensor]:
        """Append the compiled `function` to `blobs`, and return its outputs for `inputs`."""
        inputs, config = tuple(tensor.contiguous() for tensor in inputs), configs[len(blobs)]
        program = torch.export.export(_Stage(upscaler, function).eval(), inputs)
        graph = openvino.convert_model(program, input=[list(tensor.shape) for tensor in inputs])
        compiled = core.compile_model(graph, "CPU", config | {"INFERENCE_NUM_THREADS": 1})
        compiled.export_model(blob := BytesIO())
        blobs.append(blob.getvalue())
        outputs = list(result) if isinstance(result := function(*inputs), tuple) else [result]
        in_float32 = compiled if config == FLOAT32_CONFIG else core.compile_model(graph, "CPU", FLOAT32_CONFIG)
        _verify_graph(
            in_float32, inputs, outputs, INT8_TOLERANCE if use_int8 and function is infer else FLOAT_TOLERANCE
        )
        return outputs

    generator = torch.Generator().manual_seed(0)
    pixels = 1000 * torch.rand(1, spec.input_channel_count, *tile_shape, generator=generator)
    value_ranges = torch.tensor([[[0.0, 1000.0]] * spec.model.card.slots])
    with torch.no_grad(), disable_telemetry(), _restore_root_log_level():
        network_input, context = compile_stage(normalize, pixels)
        (network_output,) = compile_stage(infer, network_input)
        compile_stage(postprocess, pixels, value_ranges, context, network_output)
    return blobs


def _verify_graph(compiled: Any, inputs: tuple[Tensor, ...], expected_outputs: list[Tensor], tolerance: float) -> None:
    """Raise RuntimeError if OpenVINO's graph rewrites changed the result."""
    outputs = compiled([tensor.numpy() for tensor in inputs]).to_tuple()
    for output, expected in zip(outputs, expected_outputs, strict=True):
        if not (torch.from_numpy(output) - expected).abs().max() <= tolerance * expected.abs().max():
            raise RuntimeError("its results differ from torch's")
