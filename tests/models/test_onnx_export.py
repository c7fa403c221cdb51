"""`geosr export`, checked with a runtime other than the one that the command verifies with."""

import json
from pathlib import Path

import onnx
import pytest
import torch
from support import REPOSITORY_ROOT, compute_max_difference, load_pixels

from geosr import load_model
from geosr.engine.backends.openvino_import import openvino


def test_exported_graph_matches_torch_at_any_size_and_keeps_its_bounds(run_geosr):
    run_geosr("export", "fast", "--scale", 3, "-o", "model.onnx")
    compiled = openvino.Core().compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for shape in ((8, 8), (64, 104)):
        pixels = load_pixels(*shape).astype("float32")[None]
        pixels[..., :4], pixels[..., 4:6] = 1, 9000  # unbounded, this edge would undershoot below zero
        actual = compiled({"pixels": pixels})["upscaled"]
        assert compute_max_difference(actual, load_model("fast").module()(torch.from_numpy(pixels), 3).numpy()) < 0.5
        assert actual.min() > 0
    (card,) = onnx.load("model.onnx").metadata_props
    assert json.loads(card.value)["name"] == "fast"
    assert str(REPOSITORY_ROOT).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["bicubic", "-o", "model.onnx"], 2, "no network"),
        (["guided", "--scale", 4, "-o", "model.onnx"], 2, "--scale must be 2"),
        (["default", "-o", "model.tif"], 2, "must end in .onnx"),
        (["default", "-o", "existing.onnx"], 1, "--overwrite"),
    ],
)
def test_invalid_export_writes_nothing(run_geosr, arguments, exit_code, message):
    Path("existing.onnx").write_text("content")
    assert message in run_geosr("export", *arguments, exit_code=exit_code).stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("existing.onnx", "content")]
