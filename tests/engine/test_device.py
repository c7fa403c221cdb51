"""The code path of a GPU: on torch's CPU device, on the `meta` device, and on a GPU if there is one."""

import math
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
import rasterio
import torch
from support import (
    BANDS_10M,
    REPOSITORY_ROOT,
    TEN_BANDS,
    load_band,
    load_pixels,
    write_band_files,
    write_raster,
)
from torch.utils._python_dispatch import TorchDispatchMode

from geosr import DeviceError, load_model, open_scene, upscale_file
from geosr.engine.backends.base import Backend
from geosr.engine.backends.torch_backend import GPU_BATCH_SHAPE, GPU_SUBWINDOW_SIZE, TorchBackend
from geosr.engine.render import render_subwindows, render_window, stack_bands
from geosr.engine.runtime import Runtime, start_runtime
from geosr.grid import Window
from geosr.models.base import Model
from geosr.models.published import CARDS
from geosr.options import Hardware, Options
from geosr.output.base import Output
from geosr.output.blocks import BlockEncoder
from geosr.output.cog import CogFormat
from geosr.plan.builder import make_plan


def write_scene_with_gaps():
    pixels = load_pixels(70, 90)
    pixels[:, :, 60:], pixels[1, 10:14, 5:9], pixels[2, 30, 30] = 0, 0, 65535
    return write_raster("in.tif", pixels, BANDS_10M, nodata=0)


def write_cloudy_scene():
    directory = write_band_files("bands", 80, nodata=0)
    classes = np.where(load_band("B05", 80, 80) > np.median(load_band("B05", 80, 80)), 9, 4).astype("uint8")
    write_raster(directory / "SCL.tif", classes, transform=open_scene(directory).find_band("swir16").grid.transform)
    return directory


CASES = {
    "gaps and saturation": (write_scene_with_gaps, Options(3, tile=32)),
    "any resolution": (write_scene_with_gaps, Options(resolution=3, tile=32, reflectance=True, units="dn")),
    "guided, under cloud": (write_cloudy_scene, Options(2, tile=32, mask_clouds=True, bands=[*TEN_BANDS, "SCL"])),
    "signed": (lambda: write_raster("in.tif", load_pixels(37, 5, 2).astype("int16") - 900, nodata=0), Options(2)),
    "wide": (lambda: write_raster("in.tif", load_pixels(40, 40, 1).astype("int32"), nodata=2**31 - 1), Options(2)),
    "indices": (write_cloudy_scene, Options(2, tile=32, index=["ndre", "msavi", "savi"], units="dn", mask_clouds=True)),
    "rgb": (write_scene_with_gaps, Options(2, tile=32, rgb=True, units="dn")),
    "clipped": (
        write_scene_with_gaps,
        Options(2, tile=32, bounds=(9.001, 45.149, 9.005, 45.152), geographic=True, clip=True),
    ),
}


def plan_case(case):
    write_source, options = CASES[case]
    scene = open_scene(write_source(), **options.reader_arguments)
    return make_plan(scene, options, with_errors=not (options.index or options.rgb))


def create_gpu_like_runtime(device, batch_shape=(2, 4), precision="float32", **pool_options):
    backend = TorchBackend(device)
    backend.batch_shape, backend.subwindow_size = batch_shape, GPU_SUBWINDOW_SIZE
    return Runtime(backend, precision, ThreadPoolExecutor(2, **pool_options), 2)


def assert_matches_cpu(case, runtime, reference_backend, tolerance=1):
    plan = plan_case(case)
    window = Window.from_shape(plan.grid.shape)
    actual = render_window(plan, window, runtime)
    expected = render_window(plan, window, start_runtime(Hardware("cpu", "float32", reference_backend)))
    assert {plane.dtype.name for plane in actual.bands.values()} == {plan.dtype}
    actual_bands, expected_bands = (
        stack_bands(result.bands, plan.bands).astype(float) for result in (actual, expected)
    )
    np.testing.assert_allclose(actual_bands, expected_bands, atol=tolerance * (1e-4 if plan.dtype == "float32" else 1))
    np.testing.assert_array_equal(actual.valid, expected.valid)
    if plan.with_errors:
        actual_errors, expected_errors = (
            stack_bands(result.errors, list(actual.errors)) for result in (actual, expected)
        )
        np.testing.assert_allclose(actual_errors, expected_errors, 0.02 * tolerance)


@pytest.mark.parametrize("case", CASES)
def test_torch_in_batches_matches_numpy_and_openvino(case):
    assert_matches_cpu(case, create_gpu_like_runtime("cpu"), "openvino")


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1), ("auto", 8)])
def test_gpu_matches_cpu(case, precision, tolerance):
    assert_matches_cpu(case, start_runtime(Hardware(precision=precision)), "torch", tolerance)


def read_all_levels(path):
    with rasterio.open(path) as dataset:
        level_options = [{}, *({"overview_level": level} for level in range(len(dataset.overviews(1))))]
    levels = []
    for options in level_options:
        with rasterio.open(path, **options) as dataset:
            levels.append(dataset.read(masked=True).astype(float).filled(np.nan))
    return levels


@pytest.mark.parametrize("chunk", [128, 256, 2048])
def test_larger_subwindows_give_the_same_overviews(monkeypatch, chunk):
    pixels = load_pixels(390, 529, 1)
    pixels[:, 100:300, 250:] = 0
    source = write_raster("in.tif", pixels, nodata=0)
    expected_levels = read_all_levels(upscale_file(source, "small.tif", 4, model="bicubic", chunk=chunk))
    monkeypatch.setattr(Backend, "subwindow_size", GPU_SUBWINDOW_SIZE)
    actual_levels = read_all_levels(upscale_file(source, "large.tif", 4, model="bicubic", chunk=chunk))
    assert len(actual_levels) == 4
    for actual, expected in zip(actual_levels, expected_levels, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("auto", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("storage", ["uint16", "uint8 with mask", "float32", "float32 with mask", "int32"])
def test_encoding_on_a_device_matches_the_host(monkeypatch, device, storage):
    pixels, has_mask = load_pixels(171, 391, 2), "mask" in storage
    is_valid = np.tri(171, 391, 250, dtype=bool)
    pixels = ((pixels // 20 if has_mask else pixels) * is_valid).astype(storage.split()[0])
    source = write_raster("in.tif", pixels, **{"mask": is_valid} if has_mask else {"nodata": 0})
    options = {"scale": 3, "precision": "float32"}
    expected_levels = read_all_levels(upscale_file(source, "host.tif", device="cpu", backend="torch", **options))
    monkeypatch.setattr("geosr.execution.graph.start_runtime", lambda *_: create_gpu_like_runtime(device))
    actual_levels = read_all_levels(upscale_file(source, "device.tif", **options))
    assert len(actual_levels) == 3
    for actual, expected in zip(actual_levels, expected_levels, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1)
    # The overviews are the means of the valid pixels.
    blocks = actual_levels[0][:, :512, :1172].reshape(2, 256, 2, 586, 2)
    means = np.ma.masked_invalid(blocks).mean((2, 4)).filled(np.nan)
    np.testing.assert_allclose(actual_levels[1][:, :256, :586], means, atol=0.501)


@dataclass
class DeviceLog:
    uploads: list = field(default_factory=list)
    downloads: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    batch_shapes: list = field(default_factory=list)


class LoggingMode(TorchDispatchMode):
    """A `meta` tensor has no values, so anything that would wait for the device raises, except a download."""

    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function is torch.ops.aten._to_copy.default and (target := (keywords or {}).get("device")):
            (tensor,) = arguments
            if tensor.is_meta and target.type == "cpu":
                self.log.downloads.append(tensor)
                return torch.ones(tensor.shape, dtype=tensor.dtype)
            if not tensor.is_meta and target.type == "meta":
                self.log.uploads.append(tensor)
        if not function.is_view:
            self.log.launches.append(function)
        return function(*arguments, **keywords or {})


def render_on_meta_device(plan, batch_shape=(2, 4), consume=lambda rendered: rendered.copy_to_host()):
    log = DeviceLog()
    runtime = create_gpu_like_runtime("meta", batch_shape, initializer=lambda: LoggingMode(log).__enter__())
    for module in {runtime.backend.load_module(tiling.spec.model) for tiling in plan.tilings}:
        module.register_forward_pre_hook(lambda _, arguments: log.batch_shapes.append(arguments[0].shape))
    with LoggingMode(log):
        deque(render_subwindows(plan, Window.from_shape(plan.grid.shape), runtime, consume), 0)
    return log


def count_tile_runs(plan):
    return len(render_on_meta_device(plan, (1, 1)).batch_shapes)


def test_chunk_is_uploaded_and_downloaded_once_in_its_own_type():
    plan = make_plan(open_scene(write_raster("in.tif", load_pixels(300, 560))), Options(4))
    log = render_on_meta_device(plan)
    large_uploads = [(tensor.shape, tensor.dtype) for tensor in log.uploads if tensor.numel() > 100]
    assert large_uploads == [((4, 300, 560), torch.uint16)]
    assert len(log.uploads) < 12  # the rest are constants
    planes = [tensor for tensor in log.downloads if tensor.dim()]
    assert {tensor.dtype for tensor in planes} == {torch.uint16}
    assert sum(tensor.numel() for tensor in planes) == 4 * math.prod(plan.grid.shape)
    assert len(log.batch_shapes) == 4  # for 3 x 5 tiles
    assert len(set(log.batch_shapes)) == 1


def test_launch_count_of_a_chunk_is_independent_of_its_tiles_and_blocks():
    plan = make_plan(open_scene(write_raster("in.tif", load_pixels(1024, 1024), nodata=0)), Options(4))
    encoder = BlockEncoder(Output("data", None, CogFormat(), None, plan, plan.bands))
    block_counts = []
    log = render_on_meta_device(
        plan, GPU_BATCH_SHAPE, lambda rendered: block_counts.append(len(list(encoder.encode_window(rendered))))
    )
    assert sum(block_counts) == 4 * (64 + 16 + 4 + 1)
    assert len(log.launches) - 900 * len(log.batch_shapes) < 200 * len(block_counts)
    # Only predicted blocks come down, and the floats for the one level that the host merges.
    float_count = sum(tensor.numel() for tensor in log.downloads if tensor.dim() and tensor.is_floating_point())
    assert float_count == 4 * 512**2


@pytest.mark.parametrize("case", CASES)
def test_nothing_waits_for_the_device(case):
    assert render_on_meta_device(plan_case(case)).batch_shapes


def test_empty_tiles_are_skipped():
    pixels = load_pixels(100, 100)
    pixels[:, :, 40:] = 0
    plan = make_plan(open_scene(write_raster("in.tif", pixels, nodata=0)), Options(2, tile=32))
    assert count_tile_runs(plan) == 8  # of 16


def test_tiles_under_cloud_are_skipped():
    directory, classes = write_band_files("bands", 100, bands=BANDS_10M), np.full((100, 100), 9, "uint8")
    classes[:, :40] = 4
    write_raster(directory / "SCL.tif", classes)
    assert count_tile_runs(make_plan(open_scene(directory), Options(2, tile=32, mask_clouds=True))) == 8  # of 16


def test_each_tile_runs_once_however_many_steps_use_it():
    plan = make_plan(open_scene(write_band_files("bands", 300)), Options(4), with_errors=True)
    assert count_tile_runs(plan) == 4 + 3 * 9  # the guided model, then three groups of bands


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")], ids=type)
def test_running_out_of_memory_halves_the_batch(error):
    backend, spec, batch_sizes = create_gpu_like_runtime("cpu").backend, load_model().create_inference_spec(2), []

    def add_one(tiles, *_, max_batch_size=3):
        batch_sizes.append(len(tiles))
        if len(tiles) > max_batch_size:
            raise error
        return tiles + 1

    tiles, backend.load_module = torch.rand(5, 4, 8, 8), lambda model: add_one
    assert (backend.run_model(spec, tiles, None, "float32") == tiles + 1).all()
    assert batch_sizes == [8, 4, 2, 2, 2]
    backend.load_module = lambda model: lambda *arguments: add_one(*arguments, max_batch_size=0)
    with pytest.raises(DeviceError, match="--tile"):
        backend.run_model(spec, tiles, None, "float32")


def test_only_residual_models_default_to_half_precision():
    runtime = create_gpu_like_runtime("cpu", precision="auto")
    runtime.backend.half_precision = "float16"
    assert runtime.select_precision(load_model()) == "float16"
    assert runtime.select_precision(Model("paper", CARDS["sen2venus-x2"], "")) == "float32"


def test_tf32_is_disabled_during_inference_only():
    runtime, precisions = create_gpu_like_runtime("cpu"), []
    settings = torch.backends.cudnn.conv, torch.backends.cuda.matmul

    def record_precisions(tiles, *_):
        precisions.extend(setting.fp32_precision for setting in settings)
        return tiles

    runtime.backend.load_module = lambda model: record_precisions
    runtime.run_model(load_model().create_inference_spec(2), torch.rand(1, 4, 8, 8), None)
    assert precisions == ["ieee", "ieee"]
    assert settings[0].fp32_precision == "tf32"


def test_gpu_benchmark_needs_no_gdal_or_dask():
    block_imports = "import sys, runpy; sys.modules.update(dict.fromkeys('rasterio dask xarray scipy pyproj'.split()))"
    script = f"{block_imports}; runpy.run_path({str(REPOSITORY_ROOT / 'benchmarks' / 'gpu.py')!r}, run_name='__main__')"
    command = [sys.executable, "-c", script, "--device", "cpu", "--side", "64"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "ten bands" in process.stdout
