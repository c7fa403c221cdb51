"""Sentinel-2 products in the EOPF Zarr layout."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from product_support import (
    open_upscaled,
    read_cloud_mask,
)
from support import (
    BANDS_10M,
    BANDS_20M,
    TEN_BANDS,
    compute_max_difference,
    load_band,
    make_utm_transform,
    read_raster,
    write_band_files,
)

from geosr import upscale_file

pytestmark = pytest.mark.eager_backend


def build_eopf(path, zarr_format):
    """Write a product with the CRS and the units where ESA's converter stores them for `zarr_format`."""
    import zarr

    units = {"scale_factor": 1e-4, "add_offset": -0.1, "fill_value": 0}
    if zarr_format == 2:
        root_attributes = {"other_metadata": {"horizontal_CRS_code": "EPSG:32632"}}
        band_attributes = units
    else:
        root_attributes = {"stac_discovery": {"properties": {"proj:code": "EPSG:32632"}}}
        band_attributes = {"_eopf_attrs": units}
    planes_10m = {name: load_band(name) + 1000 for name in BANDS_10M}
    planes_20m = {name: load_band(name) + 1000 for name in BANDS_20M}
    planes_20m["B02"] = load_band("B05")  # a resampled copy, which must not be read
    groups = (
        ("measurements/reflectance/r10m", 10, planes_10m),
        ("measurements/reflectance/r20m", 20, planes_20m),
        ("conditions/mask/l2a_classification/r20m", 20, {"SCL": np.where(np.tri(32), 9, 4).astype("uint8")}),
    )

    root = zarr.open_group(path, mode="w", zarr_format=zarr_format, attributes=root_attributes)
    for group_path, resolution, planes in groups:
        group = root.create_group(group_path)
        pixel_centres = np.arange(resolution // 2, 640, resolution)
        group.create_array("x", data=500_000 + pixel_centres)
        group.create_array("y", data=5_000_000 - pixel_centres)
        for name, plane in planes.items():
            group.create_array(name.lower(), data=plane, attributes={} if name == "SCL" else band_attributes)
    return Path(path)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_directory_and_zip_match_band_files(zarr_format, run_geosr):
    product = build_eopf("in/S2B_MSIL2A_20250610T103629_N0511_R008_T32UMD_20250610T132001.zarr", zarr_format)
    expected = read_raster(upscale_file(write_band_files("reference", offset=1000), None, 2, model="bicubic"))
    (record,) = run_geosr("upscale", "in", "-s", 2, "-m", "bicubic", "-o", "out/", "--json").records
    archive = shutil.make_archive("product.zarr", "zip", "in")
    for output_path in (record["output"], upscale_file(archive, None, 2, model="bicubic")):
        with rasterio.open(output_path) as output:
            assert (output.transform, output.crs) == (make_utm_transform(5), "EPSG:32632")
            assert (output.descriptions, output.nodata, set(output.offsets)) == (TEN_BANDS, 0, {-0.1})
            assert compute_max_difference(output.read(), expected) == 0
    assert (read_cloud_mask(product) == np.tri(32)).all()


def test_product_is_opened_through_remote_item(http_server):
    pytest.importorskip("aiohttp")
    product = build_eopf(http_server.root / "S2B_MSIL2A_20250610T103629.zarr", 2)
    item = {"id": product.stem, "properties": {}, "assets": {"product": {"href": product.name}}}
    (http_server.root / "item.json").write_text(json.dumps(item))
    with open_upscaled(f"{http_server.url}/item.json", 1, bands=["red"]) as output:
        assert output.transform == make_utm_transform()
        assert compute_max_difference(output.read(1), load_band("B04") + 1000) == 0
