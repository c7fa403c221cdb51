"""`wrap_model`, which makes a model of a user's torch module."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import BANDS_10M, assert_cog, compute_max_difference, load_pixels, read_raster, repeat_pixels, write_raster
from torch import nn

import geosr
from geosr.output.format_registry import read_output_tags


def create_module(band_count=4, scale=2, seed=0):
    """Return a module whose output differs between training mode and evaluation mode."""
    torch.manual_seed(seed)
    channel_count = band_count * scale**2
    convolution = nn.Conv2d(band_count, channel_count, 3, padding=1)
    return nn.Sequential(convolution, nn.Dropout(), nn.BatchNorm2d(channel_count), nn.PixelShuffle(scale))


def export_module(module):
    dynamic_shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)]
    return torch.export.export(module.eval(), (torch.zeros(2, 4, 16, 24),), dynamic_shapes=dynamic_shapes)


class NearestUpsampler(nn.Module):
    """Upsamples by 2 and applies `postprocess` to the result."""

    def __init__(self, postprocess):
        super().__init__()
        self.postprocess = postprocess

    def forward(self, pixels):
        return self.postprocess(nn.functional.interpolate(pixels, scale_factor=2))


def test_tiled_output_matches_module_without_modifying_it():
    module, pixels = create_module(3, 5).double(), load_pixels(70, 45, 3).astype("float32")
    model = geosr.wrap_model(module, scale=5, bands=3, tile=32)
    output_path = geosr.upscale_file(write_raster("in.tif", pixels), model=pickle.loads(pickle.dumps(model)))
    convolution, _, batch_norm, _ = module
    assert module.training
    assert convolution.weight.dtype == torch.float64
    assert batch_norm.num_batches_tracked == 0

    expected = module.eval()(torch.from_numpy(pixels[None]).double())[0].detach().numpy()
    assert compute_max_difference(read_raster(output_path), expected) < 0.01
    assert_cog(output_path)
    assert json.loads(read_output_tags(output_path)["GEOSR_OPTIONS"])["model"] == "the torch module Sequential"


def test_module_receives_its_band_order_and_units_and_nodata_is_preserved():
    pixels = load_pixels()
    pixels[:, :9] = 0
    source = write_raster("in.tif", pixels, BANDS_10M, nodata=0, scales=[1e-4] * 4)
    module = NearestUpsampler(lambda output: output + torch.tensor([0.1, 0])[:, None, None])
    model = geosr.wrap_model(module, 2, ["nir", "red"], units="reflectance")
    red_and_nir = pixels[2:]
    expected = np.where(red_and_nir > 0, red_and_nir + np.array([0, 1000])[:, None, None], 0)
    actual = read_raster(geosr.upscale_file(source, model=model))
    assert compute_max_difference(actual, repeat_pixels(expected, 2)) == 0


def test_single_band_module_receives_each_band_padded_to_multiple():
    fixed_shape_module = NearestUpsampler(lambda output: output.reshape(-1, 1, 64, 64))
    model, pixels = geosr.wrap_model(fixed_shape_module, 2, 1, tile=32, multiple=32), load_pixels(21, 50)
    actual = read_raster(geosr.upscale_file(write_raster("in.tif", pixels), model=model))
    assert compute_max_difference(actual, repeat_pixels(pixels, 2)) == 0


def test_exported_program_matches_eager_module():
    source = write_raster("in.tif", load_pixels().astype("float32"))
    eager_model = geosr.wrap_model(create_module(), 2)
    exported_model = geosr.wrap_model(export_module(create_module()), 2)
    expected = read_raster(geosr.upscale_file(source, "eager.tif", model=eager_model))
    actual = read_raster(geosr.upscale_file(source, "exported.tif", model=exported_model))
    assert compute_max_difference(actual, expected) < 0.01


def test_rerun_identifies_model_by_weights_at_time_of_wrapping():
    source, module = write_raster("in.tif", load_pixels()), create_module()
    original_model = geosr.wrap_model(module, 2)
    modification_time = geosr.upscale_file(source, model=original_model).stat().st_mtime_ns
    module[0].bias.data += 1
    for equal_model in (original_model, geosr.wrap_model(create_module(), 2)):
        assert geosr.upscale_file(source, model=equal_model).stat().st_mtime_ns == modification_time
    with pytest.raises(geosr.OutputError, match="another source, model"):
        geosr.upscale_file(source, model=geosr.wrap_model(module, 2))


def test_hash_depends_on_attributes_code_weights_and_settings():
    modules = [nn.Upsample(scale_factor=2, mode=mode) for mode in ("nearest", "bicubic")]
    modules += map(NearestUpsampler, (lambda output: output + 1, lambda output: output + 2, torch.relu, torch.tanh))
    modules += [export_module(create_module(seed=seed)) for seed in (0, 1)]
    hashes = [geosr.wrap_model(module, 2).sha256 for module in modules]
    assert len(set(hashes)) == len(modules)
    assert geosr.wrap_model(modules[0], 2, units="reflectance").sha256 not in hashes
    assert geosr.wrap_model(export_module(create_module(seed=1)), 2).sha256 == hashes[-1]


def test_hash_is_equal_across_processes():
    script = "import geosr, torch; print(geosr.wrap_model(torch.nn.Upsample(scale_factor=2), 2).sha256)"
    subprocess_hash = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    assert subprocess_hash == geosr.wrap_model(nn.Upsample(scale_factor=2, mode="nearest"), 2).sha256


@pytest.mark.parametrize(
    ("module", "settings", "message"),
    [
        (create_module(), {"scale": 4}, r"into \(1, 4, 128, 128\), but scale=4 needs \(1, 4, 256, 256\)"),
        (create_module(3), {}, "failed on a batch of shape"),
        (create_module(3), {"bands": 3}, "exactly 3 bands, not 4"),
        (NearestUpsampler(lambda output: (output, output)), {}, "not tuple"),
        (NearestUpsampler(lambda output: output.long()), {}, "not torch.int64"),
        (NearestUpsampler(lambda output: output / 0), {}, "not finite"),
        (len, {}, "torch.nn.Module"),
        (create_module(), {"scale": 2.5}, "whole number"),
        (create_module(), {"bands": "red"}, "list of different names"),
        (create_module(), {"units": "metres"}, "units must be"),
    ],
)
def test_invalid_module_or_settings_are_rejected(module, settings, message, tmp_path):
    source = write_raster("in.tif", load_pixels())
    with pytest.raises(geosr.GeosrError, match=message):
        geosr.upscale_file(source, model=geosr.wrap_model(module, **{"scale": 2} | settings))
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


def test_unwrapped_module_is_rejected():
    with pytest.raises(geosr.ModelError, match="wrap_model"):
        geosr.upscale_file(write_raster("in.tif", load_pixels()), model=create_module())


def test_openvino_backend_is_rejected():
    source = write_raster("in.tif", load_pixels())
    with pytest.raises(geosr.DeviceError, match="runs on torch"):
        geosr.upscale_file(source, model=geosr.wrap_model(create_module(), 2), backend="openvino")
