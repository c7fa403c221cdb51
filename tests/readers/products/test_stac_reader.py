"""STAC items as inputs."""

import json
import re
from pathlib import Path

import pytest
from product_support import (
    PRODUCT_DIRECTORY,
    open_bicubic,
    open_upscaled,
    read_reflectance,
)
from support import (
    BANDS_10M,
    TEN_BANDS,
    load_band,
    load_pixels,
    make_utm_transform,
    write_band_files,
    write_raster,
)

from geosr import open_scene

pytestmark = pytest.mark.eager_backend

STAC_DIRECTORY = PRODUCT_DIRECTORY / "stac"


@pytest.mark.usefixtures("shared_directory")
def test_offset_that_earth_search_has_applied_is_ignored():
    directory = STAC_DIRECTORY / "S2B_33TWL_20230813_0_L2A"
    for source in (directory, directory / f"{directory.name}.json"):
        with open_upscaled(source, bounds=(550_000, 5_040_000, 560_000, 5_050_000), bands=BANDS_10M) as output:
            assert (set(output.scales), set(output.offsets)) == ({1e-4}, {0})


@pytest.mark.usefixtures("shared_directory")
@pytest.mark.parametrize(
    ("item_pattern", "pixel_offset", "expected_offset"),
    [
        ("*33TWN_20210629*", 0, 0),
        ("*33TWN_20220226*", 1000, -0.1),
        ("*33TWN_20220226*", 0, 0),
        ("*32TMS*", 0, 0),
        ("planetary*", 0, 0),
        ("planetary*", 1000, -0.1),
    ],
)
def test_remote_item_gives_reflectance(http_server, assert_upscale_fails, item_pattern, pixel_offset, expected_offset):
    item = json.loads(next(STAC_DIRECTORY.glob(f"{item_pattern}.json")).read_text())
    if pixel_offset and "planetary" in item_pattern:
        item["properties"]["s2:processing_baseline"] = "05.10"
    write_band_files(http_server.root, offset=pixel_offset)
    other_pixels = load_band("B02")[::2, ::2] + pixel_offset
    write_raster(http_server.root / "other.tif", other_pixels, transform=make_utm_transform(20))
    for asset in item["assets"].values():  # every link is replaced, so that no request leaves the machine
        match = re.search(r"(B0[2-8]|B8A|B1[12])(_\d0m)?\.tif$", asset["href"])
        asset["href"] = f"{match[1]}.tif" if match else f"{http_server.url}/other.tif"
    (http_server.root / "item.json").write_text(json.dumps(item), "utf-8-sig")

    item_url = f"{http_server.url}/item.json"
    declares_unapplied_offset = "20220226" in item_pattern
    with open_bicubic(item_url) as output:
        assert (output.descriptions, set(output.offsets)) == (TEN_BANDS, {expected_offset})
        assert read_reflectance(output)[2].mean() == pytest.approx(load_band("B04").mean() / 1e4, abs=1e-4)
        is_unconfirmed = "too bright to confirm" in output.tags()["GEOSR_NOTES"]
    assert is_unconfirmed == (declares_unapplied_offset and pixel_offset > 0)
    if declares_unapplied_offset and not pixel_offset:
        assert "--units" in assert_upscale_fails(item_url, "--reflectance")


def test_multiband_asset_describes_bands():
    write_raster("stack.tif", load_pixels(count=2))
    asset = {
        "href": "stack.tif",
        "type": "image/tiff",
        "eo:bands": [{"name": "red"}, {"name": "nir"}],
        "raster:bands": [{"nodata": 0, "scale": 1e-4, "offset": -0.1}] * 2,
    }
    Path("item.json").write_text(json.dumps({"id": "a", "properties": {}, "assets": {"image": asset}}))
    with open_bicubic("item.json") as output:
        assert (output.descriptions, output.nodata, output.offsets) == (("red", "nir"), 0, (-0.1, -0.1))


def test_api_item_with_inherited_units_and_dots_in_id(http_server):
    properties = {"raster:scale": 2e-5, "raster:offset": -0.1, "nodata": 1}
    assets = {"red": {}, "lwir": {"raster:scale": 0.003, "raster:offset": 149}, "qa_pixel": {}}
    for key, asset in assets.items():
        write_raster(http_server.root / f"{key}.tif", load_band("B04"))
        asset["href"] = f"../{key}.tif"
    item_path = http_server.root / "items" / "a.b.v2.0"
    item_path.parent.mkdir()
    item_path.write_text(json.dumps({"id": "a", "properties": properties, "assets": assets}))

    scene = open_scene(f"{http_server.url}/items/a.b.v2.0")
    assert scene.name == "a.b.v2.0"
    assert [(band.role, band.scale, band.offset, band.nodata) for band in scene.bands] == [
        ("red", 2e-5, -0.1, 1),
        ("lwir", 0.003, 149, 1),
        ("qapixel", 1, 0, None),
    ]
