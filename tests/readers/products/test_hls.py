"""Harmonized Landsat and Sentinel-2 granules."""

import json
from pathlib import Path

import numpy as np
import pytest
from product_support import (
    open_bicubic,
    read_cloud_mask,
)
from support import (
    TEN_BANDS,
    load_band,
    make_utm_transform,
    write_raster,
)

from geosr import open_scene

pytestmark = pytest.mark.eager_backend

L30_BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07")


@pytest.mark.parametrize(
    ("product_type", "default_bands", "nir_name", "b10_role", "b10_scale"),
    [("L30", L30_BANDS, "B05", "lwir11", 0.01), ("S30", TEN_BANDS, "B08", "cirrus", 1e-4)],
)
def test_granule_as_directory_item_and_single_band(product_type, default_bands, nir_name, b10_role, b10_scale):
    granule = f"HLS.{product_type}.T10SEG.2023153T184919.v2.0"
    pixels = np.where(np.tri(64, k=-40), np.int16(-9999), load_band("B08")).astype("int16")
    for band_name in (*default_bands, "B10", "SZA"):
        write_raster(f"hls/{granule}.{band_name}.tif", pixels, transform=make_utm_transform(30))
    flags = np.tile(np.array([64, 2, 4, 8, 16, 32, 192, 255], "uint8"), (64, 8))
    write_raster(f"hls/{granule}.Fmask.tif", flags, transform=make_utm_transform(30))
    assets = {band_name: {"href": f"hls/{granule}.{band_name}.tif"} for band_name in (*default_bands, "B10", "Fmask")}
    Path("item.json").write_text(json.dumps({"id": granule, "properties": {}, "assets": assets}))

    for source in ("hls", "item.json"):
        with open_bicubic(source) as output:
            assert (output.descriptions, output.nodata, set(output.scales)) == (default_bands, -9999, {1e-4})
        assert (read_cloud_mask(source) == np.isin(flags, (2, 4, 8))).all()
        assert open_scene(source).find_band("nir").name == nir_name
    (band,) = open_scene(f"hls/{granule}.B10.tif").bands
    assert (band.role, band.scale, band.nodata) == (b10_role, b10_scale, -9999)
