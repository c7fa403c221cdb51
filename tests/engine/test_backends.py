"""Selection of a backend, agreement between backends, and the cache of compiled graphs."""

import logging
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    BANDS_10M,
    EXAMPLE_BAND_DIRECTORY,
    EXAMPLE_PATH,
    compute_max_difference,
    compute_rmse,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_raster,
)

from geosr import load_model, open_scene, upscale_file
from geosr.datasets.sensor import degrade_image
from geosr.engine import runtime
from geosr.engine.backends import openvino_export
from geosr.engine.backends.graph_cache import load_or_build_graphs
from geosr.engine.backends.openvino_backend import OpenVinoBackend
from geosr.engine.backends.openvino_import import openvino
from geosr.evaluation.scoring import evaluate_model
from geosr.models.base import Model
from geosr.models.published import CARDS
from geosr.models.registry import ModelSet
from geosr.models.weights import save_model
from geosr.options import Hardware, Options
from geosr.plan.builder import make_plan

requires_int8 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="int8 is used on x86 only")


@pytest.fixture(autouse=True)
def select_backend_automatically(monkeypatch):
    monkeypatch.delenv("GEOSR_BACKEND", raising=False)


def compute_psnr(hardware):
    tables = evaluate_model([str(EXAMPLE_BAND_DIRECTORY)], Options(2), hardware)
    return [table["overall"]["model"]["psnr"] for table in tables]


@pytest.mark.parametrize(
    "hardware",
    [
        Hardware("cpu", "auto", "openvino"),
        Hardware("cpu", "bfloat16", "openvino"),
        Hardware("cpu", "bfloat16", "torch"),
        Hardware("cpu", "float16", "torch"),
    ],
    ids=lambda hardware: f"{hardware.backend}-{hardware.precision}",
)
def test_reduced_precision_costs_at_most_two_hundredths_of_a_decibel(hardware):
    assert compute_psnr(hardware) == pytest.approx(compute_psnr(Hardware("cpu", "float32", "torch")), abs=0.02)


def test_openvino_sharpens_as_accurately_as_torch():
    truth = load_pixels(192, 192).astype("float32")
    source = write_raster("in.tif", degrade_image(truth, 2), transform=make_utm_transform(20))
    guide = write_raster("pan.tif", truth[:3].mean(0))
    openvino_error, torch_error = (
        compute_rmse(read_raster(upscale_file(source, f"{backend}.tif", sharpen_with=guide, backend=backend)), truth)
        for backend in ("openvino", "torch")
    )
    assert abs(20 * np.log10(openvino_error / torch_error)) < 0.05


@pytest.mark.parametrize("scale", [1, 3])
def test_openvino_in_float32_matches_torch(scale):
    options = {"precision": "float32", "device": "cpu", "bounds": (441000, 4176000, 441500, 4176500)}
    openvino_pixels, torch_pixels = (
        read_raster(upscale_file(EXAMPLE_BAND_DIRECTORY, f"{backend}.tif", scale, backend=backend, **options))
        for backend in ("openvino", "torch")
    )
    assert compute_max_difference(openvino_pixels, torch_pixels) <= 1


@requires_int8
def test_default_run_uses_openvino_in_int8(run_geosr, monkeypatch):
    compiled_models, get_compiled_model = set(), OpenVinoBackend.get_compiled_model

    def record_compiled_model(*arguments):
        compiled_models.add(compiled_model := get_compiled_model(*arguments))
        return compiled_model

    monkeypatch.setattr(OpenVinoBackend, "get_compiled_model", record_compiled_model)
    monkeypatch.setattr("geosr.engine.backends.torch_backend.TorchBackend.run_model", None)
    run_geosr("upscale", EXAMPLE_PATH, "-o", "out.tif")
    (compiled_model,) = compiled_models
    nodes = [node.get_rt_info() for node in compiled_model.graphs[1].get_runtime_model().get_ops()]
    precisions = [node["runtimePrecision"].astype(str) for node in nodes if node["layerType"] == "Convolution"]
    block_count = sum(load_model().card.architecture.depths)
    assert len(precisions) > 5 * block_count
    assert sum(precision not in ("u8", "i8") for precision in precisions) == 1 + block_count  # the first layer and LePE


@pytest.fixture
def break_openvino(monkeypatch):
    """Make the conversion fail as an incompatible release would, with empty caches."""

    def fail_conversion(*arguments, **keywords):
        logging.root.setLevel(logging.ERROR)
        raise NotImplementedError("no rule for aten.example")

    monkeypatch.setattr(openvino, "convert_model", fail_conversion)
    monkeypatch.setenv("GEOSR_CACHE", "cache")
    monkeypatch.setattr(runtime, "_get_backend", runtime.cache(runtime._get_backend.__wrapped__))
    runtime._warn_once.cache_clear()


@pytest.mark.usefixtures("break_openvino")
def test_model_that_openvino_cannot_compile_runs_on_torch_with_one_warning(run_geosr):
    root_level = logging.root.level
    sources = [write_raster(f"{name}.tif", load_pixels(16, 16)) for name in "ab"]
    (warning,) = (line for line in run_geosr("upscale", *sources).stderr.splitlines() if "OpenVINO" in line)
    assert "no rule for aten.example" in warning
    assert "torch" in warning
    assert logging.root.level == root_level
    expected = read_raster(upscale_file(sources[0], "torch.tif", backend="torch"))
    np.testing.assert_array_equal(read_raster("a_x4.tif"), expected)


@pytest.mark.usefixtures("break_openvino")
def test_explicit_openvino_backend_does_not_fall_back(run_geosr):
    result = run_geosr("upscale", write_raster("in.tif", load_pixels(16, 16)), "--backend", "openvino", exit_code=1)
    assert "OpenVINO cannot compile default" in result.stderr


def test_graph_that_disagrees_with_torch_is_rejected(monkeypatch):
    convert_model = openvino.convert_model

    def convert_incorrectly(*arguments, **keywords):
        preprocessor = openvino.preprocess.PrePostProcessor(convert_model(*arguments, **keywords))
        preprocessor.input(0).preprocess().scale(1.01)
        return preprocessor.build()

    monkeypatch.setattr(openvino, "convert_model", convert_incorrectly)
    configs = [openvino_export.FLOAT32_CONFIG] * 3
    with pytest.raises(RuntimeError, match="differ from torch"):
        openvino_export.compile_graphs(load_model().create_inference_spec(2), (8, 8), False, configs)


def test_first_request_is_made_before_threads_can_race_for_it():
    backend = runtime.start_runtime(Hardware("cpu")).backend
    compiled_model = backend.get_compiled_model(load_model().create_inference_spec(2), (8, 24), "float32")
    assert not compiled_model.idle_requests.empty()


def test_graphs_unused_for_a_month_are_removed(monkeypatch):
    monkeypatch.setenv("GEOSR_CACHE", "cache")
    built_keys = []

    def load_graphs(*keys):
        for key in keys:
            load_or_build_graphs(key, lambda key=key: built_keys.append(key) or [])

    load_graphs("daily", "once")
    Path("cache/openvino/unrelated.xml").touch()
    for path in Path("cache/openvino").iterdir():
        os.utime(path, (0, time.time() - 31 * 86400))
    load_graphs("daily", "new", "daily", "once")
    assert built_keys == ["daily", "once", "new", "once"]
    assert Path("cache/openvino/unrelated.xml").exists()


def test_backend_selection_depends_on_the_whole_scene_only():
    deep_models = ModelSet(Model("deep", CARDS["sen2venus-x2"], "deep"))

    def select_backend(size, models, **options):
        scene = open_scene(write_raster("in.tif", load_pixels(size, size), BANDS_10M), units=(1e-4, 0))
        return runtime._select_backend_name(Hardware("cpu"), make_plan(scene, Options(2, **options), models))

    assert select_backend(128, deep_models) == "torch"
    assert select_backend(300, deep_models, bounds=(500_000, 4_999_900, 500_100, 5_000_000)) == "openvino"
    assert select_backend(16, None) == "openvino"


def test_bicubic_needs_no_backend():
    plan = make_plan(open_scene(write_raster("in.tif", load_pixels())), Options(2, model="bicubic"))
    assert runtime.start_runtime(Hardware("cpu"), plan).backend.name == "numpy"


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_result_that_is_not_finite_is_an_error(assert_upscale_fails, backend):
    model = load_model()
    module = model.module()
    module.network.heads["x2"].bias[5] = 1e33
    save_model(Path("overflowing.safetensors"), module, model.card)
    source = write_raster("in.tif", load_pixels() * np.float32(1e6), nodata=0)
    message = assert_upscale_fails(source, "--scale", 2, "--model", "overflowing.safetensors", "--backend", backend)
    assert "not finite" in message


def test_torch_is_used_where_openvino_is_absent(monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    assert runtime.start_runtime(Hardware("cpu")).backend.name == "torch cpu"


def test_absent_gpu_is_named(assert_upscale_fails):
    assert "no cuda:63" in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--device", "cuda:63")


def list_imported_modules(*arguments, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "geosr", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_torch_is_imported_only_to_compile_and_telemetry_never(tmp_path):
    assert not list_imported_modules("upscale", "--help") & {"torch", "numpy"}
    arguments = "upscale", EXAMPLE_PATH, "--device", "cpu", "-o"
    cold_modules = list_imported_modules(*arguments, "a.tif", GEOSR_CACHE="cache", HOME=str(tmp_path / "home"), CI="")
    assert "torch" in cold_modules
    assert not any(name.startswith("openvino_telemetry.") for name in cold_modules)
    assert not Path("home").exists()
    assert "torch" not in list_imported_modules(*arguments, "b.tif", GEOSR_CACHE="cache")
    assert not list_imported_modules(*arguments, "b.tif", GEOSR_CACHE="cache") & {"torch", "openvino", "dask"}
    assert compute_max_difference(read_raster("a.tif"), read_raster("b.tif")) == 0


@pytest.mark.parametrize("damage", ["flipped bit", "truncated"])
def test_damaged_graphs_are_rebuilt(monkeypatch, damage):
    monkeypatch.setenv("GEOSR_CACHE", "cache")
    load_or_build_graphs("key", lambda: [os.urandom(1000)])
    (path,) = Path("cache/openvino").iterdir()
    content = bytearray(path.read_bytes())
    content[500] ^= damage == "flipped bit"
    path.write_bytes(content[:-9] if damage == "truncated" else content)
    assert load_or_build_graphs("key", lambda: [b"rebuilt"]) == [b"rebuilt"]
    assert load_or_build_graphs("key", list) == [b"rebuilt"]
