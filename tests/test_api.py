"""The signatures and errors of the public functions."""

import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import rioxarray
import xarray
from support import (
    EXAMPLE_PATH,
    REPOSITORY_ROOT,
    load_pixels,
)

import geosr
from geosr.api_types import ArraySettings, FileSettings
from geosr.options import Hardware, Options, OutputOptions


def get_option_names(*options_classes):
    return {field.name for options_class in options_classes for field in fields(options_class) if field.metadata}


def test_keyword_types_list_every_option():
    assert ArraySettings.__optional_keys__ == get_option_names(Options, Hardware) - {"scale", "scheduler"}
    explicit_parameters = {"scale", "output", "each"}
    assert FileSettings.__optional_keys__ == get_option_names(Options, Hardware, OutputOptions) - explicit_parameters


def test_manual_documents_every_keyword():
    page = (REPOSITORY_ROOT / "docs" / "python.md").read_text()
    assert [name for name in get_option_names(Options, Hardware, OutputOptions) if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: geosr.upscale("scene.tif"), id="path instead of array"),
        pytest.param(lambda: geosr.upscale(np.zeros(9)), id="one dimension"),
        pytest.param(lambda: geosr.upscale(load_pixels() > 0), id="boolean array"),
        pytest.param(lambda: geosr.upscale(xarray.DataArray(load_pixels())), id="no spatial dimensions"),
        pytest.param(lambda: geosr.upscale(rioxarray.open_rasterio(EXAMPLE_PATH), 0), id="invalid scale"),
        pytest.param(lambda: geosr.upscale(rioxarray.open_rasterio(EXAMPLE_PATH), colour=True), id="unknown keyword"),
        pytest.param(lambda: geosr.upscale_file("missing.tif"), id="missing source"),
        pytest.param(lambda: geosr.upscale_file(EXAMPLE_PATH, model="missing"), id="missing model"),
        pytest.param(lambda: geosr.open_scene("missing.tif"), id="missing scene"),
    ],
)
def test_invalid_call_raises_geosr_error(call):
    with pytest.raises(geosr.GeosrError):
        call()


def test_package_and_numpy_source_import_no_heavy_library():
    script = "import sys, geosr.arrays.numpy_source; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"dask", "pyproj", "rasterio", "scipy", "torch", "xarray"} & set(modules) == set()
