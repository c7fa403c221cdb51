"""Categorical bands that have no palette and no known name."""

import numpy as np
import pytest
from support import (
    compute_max_difference,
    load_pixels,
    read_raster,
    repeat_pixels,
    write_raster,
)

from geosr import open_scene, upscale_file


def upscale_bicubic(source, **options):
    return read_raster(upscale_file(source, "out.tif", 2, model="bicubic", overwrite=True, **options))


def make_class_map(size=64):
    """Return one band with the classes 0 to 3, from thresholds on near infrared."""
    near_infrared = load_pixels(size, size)[3:]
    return np.digitize(near_infrared, np.quantile(near_infrared, [0.2, 0.5, 0.8]))


def detect_band_kinds(pixels, band_names=None, **reader_arguments):
    return [band.kind for band in open_scene(write_raster("in.tif", pixels, band_names), **reader_arguments).bands]


@pytest.mark.parametrize(
    "classes",
    [
        pytest.param((make_class_map() * 10 + 10).astype("uint8"), id="spaced codes"),
        pytest.param((make_class_map() + 1).astype("int16"), id="codes from 1"),
        pytest.param((make_class_map() > 1).astype("float32"), id="float mask"),
        pytest.param(np.uint8(255) * (make_class_map() > 1), id="mask of 0 and 255"),
        pytest.param(np.where(np.tri(64, k=-30), -9999, make_class_map()).astype("int16"), id="undeclared fill"),
        pytest.param((make_class_map() - 1).astype("int8"), id="codes from -1"),
        pytest.param(np.where(make_class_map() > 1, 1, -1).astype("int8"), id="mask of -1 and 1"),
        pytest.param(
            np.where(load_pixels(count=1) % 2, load_pixels()[1:2] % 4, make_class_map()).astype("int16") - 1,
            id="half speckle",
        ),
        pytest.param(repeat_pixels(np.random.default_rng(0).integers(0, 40, (3, 16, 16), "uint8"), 4), id="blocks"),
    ],
)
def test_classes_without_palette_are_not_interpolated(classes):
    result = upscale_bicubic(write_raster("in.tif", classes))
    assert compute_max_difference(result, repeat_pixels(classes, 2)) == 0


def test_each_band_of_large_scene_is_classified_separately(monkeypatch):
    monkeypatch.setattr("geosr.heuristics.sampling.MAX_FULL_READ_VALUES", 0)
    stack = np.concatenate([load_pixels(600, 600), make_class_map(600) > 1]).astype("uint16")
    assert detect_band_kinds(stack) == ["continuous"] * 4 + ["class"]


@pytest.mark.parametrize("path", ["rasters/palette_auxxml.tif", "products/s2_aws_jp2_T01WCQ_20230603/SCL.jp2"])
def test_real_class_map_is_detected_from_pixels(shared_directory, path):
    assert detect_band_kinds(read_raster(shared_directory / "formats" / path)) == ["class"]


def test_categorical_option_disables_interpolation():
    result = upscale_bicubic(write_raster("in.tif", load_pixels()), categorical=True)
    assert compute_max_difference(result, repeat_pixels(load_pixels(), 2)) == 0


def test_categorical_option_excludes_known_measurements():
    assert detect_band_kinds(load_pixels(count=2), ["red", "parcel"], categorical=True) == ["continuous", "class"]


def test_continuous_option_overrides_detection():
    result = upscale_bicubic(write_raster("in.tif", (make_class_map() * 10).astype("uint8")), continuous=True)
    assert len(np.unique(result)) > 20
