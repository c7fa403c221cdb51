"""COG output: layout, overviews, metadata and creation options."""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from support import (
    BANDS_10M,
    EXAMPLE_PATH,
    assert_cog,
    average_blocks,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    read_valid_mask,
    write_raster,
)

from geosr import __version__, load_model, upscale_file
from geosr.output.location import OutputLocation

GDAL_VALIDATOR = ["/usr/bin/python3", "-Im", "osgeo_utils.samples.validate_cloud_optimized_geotiff", "--full-check=yes"]


def write_masked_cog(band_count, bigtiff):
    source = write_raster("in.tif", load_pixels(270, 270, band_count), mask=np.indices((270, 270))[0] > 9)
    return upscale_file(source, None, 2, model="bicubic", creation_options={"BIGTIFF": bigtiff})


def run_gdal_tool(*arguments):
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert not process.stderr
    return process.stdout


def test_example_becomes_a_cog_with_overviews_and_provenance(run_geosr):
    shutil.copy(EXAMPLE_PATH, "scene.tif")
    run_geosr("upscale", "scene.tif", "--scale", 4)
    assert sorted(os.listdir()) == ["scene.tif", "scene_x4.tif"]
    assert_cog("scene_x4.tif")
    with rasterio.open("scene_x4.tif") as output, rasterio.open(EXAMPLE_PATH) as source:
        for attribute in ("bounds", "crs", "descriptions", "dtypes", "nodata", "scales", "offsets"):
            assert getattr(output, attribute) == getattr(source, attribute)
        assert [color.name for color in output.colorinterp[:3]] == ["blue", "green", "red"]
        assert output.tags(ns="IMAGE_STRUCTURE").items() >= {"COMPRESSION": "DEFLATE", "PREDICTOR": "2"}.items()
        assert output.overviews(1) == [2, 4]
        tags, pixels = output.tags(), output.read()
    for level in (0, 1):
        with rasterio.open("scene_x4.tif", overview_level=level) as overview:
            assert compute_max_difference(overview.read(), average_blocks(pixels, 2 << level)) <= 1
    assert tags["GEOSR_VERSION"] == __version__
    assert tags["GEOSR_MODEL"] == "default"
    assert tags["GEOSR_MODEL_SHA256"] == load_model().sha256
    assert tags["GEOSR_SOURCE"] == os.path.abspath("scene.tif")
    assert json.loads(tags["GEOSR_OPTIONS"])["scale"] == "4"
    assert "Copernicus" in tags["TIFFTAG_COPYRIGHT"]


@pytest.mark.parametrize("mask_kind", ["nodata", "mask"])
def test_overviews_exclude_missing_pixels(mask_kind):
    is_valid = np.indices((401, 333))[1] > 100
    profile = {"nodata": 0} if mask_kind == "nodata" else {"mask": is_valid}
    source = write_raster("in.tif", np.full((2, 401, 333), 900, "uint16") * is_valid, **profile)
    output = upscale_file(source, None, 3, model="bicubic", chunk=100)
    assert_cog(output)
    for level in (0, 1):
        with rasterio.open(output, overview_level=level) as overview:
            pixels = overview.read(masked=True)
        assert set(pixels.compressed()) == {900}
        assert (pixels.mask == (np.arange(pixels.shape[2]) < 303 // (2 << level))).all()


@pytest.mark.parametrize(("scale", "expected_model"), [(2, "bicubic"), (1, "none")])
def test_model_tag_names_bicubic_only_if_it_ran(scale, expected_model):
    with rasterio.open(upscale_file(write_raster("in.tif", load_pixels()), scale=scale, model="bicubic")) as output:
        assert output.tags()["GEOSR_MODEL"] == expected_model


def test_special_characters_in_metadata_are_preserved():
    text = "a<b>&amp;\"é'\\ $(x) 雪"
    tags = {"NOTE": text, "STATISTICS_MEAN": "3"}
    source = write_raster(f"{text}.tif", load_pixels(count=2), [text, "x"], tags=tags, units=[text, ""])
    output_path = upscale_file(source, model="bicubic")
    with rasterio.open(output_path) as output:
        assert output.descriptions[0] == text
        assert output.units[0] == text
        assert output.tags()["NOTE"] == text
        assert output.tags()["GEOSR_SOURCE"] == os.path.abspath(source)
        assert "STATISTICS_MEAN" not in output.tags()
    assert OutputLocation(output_path).read_provenance().source == os.path.abspath(source)


def test_truncated_cog_has_no_provenance():
    output = upscale_file(write_raster("in.tif", load_pixels()), model="bicubic")
    assert OutputLocation(output).read_provenance()
    for size in (output.stat().st_size - 100, 400, 6, 0):
        os.truncate(output, size)
        assert OutputLocation(output).read_provenance() is None


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize(
    "options",
    [
        {"compress": "zstd", "LEVEL": "3"},
        {"BIGTIFF": "YES"},
        {"COMPRESS": "LZW", "BLOCKSIZE": "256"},
        {"COMPRESS": "NONE"},
    ],
    ids=str,
)
def test_creation_options_change_the_encoding_but_not_the_pixels(options, dtype):
    source = write_raster("in.tif", load_pixels(150, 150).astype(dtype), BANDS_10M, mask=np.indices((150, 150))[0] > 9)
    default_output = upscale_file(source, model="bicubic")
    output = upscale_file(source, "options.tif", model="bicubic", creation_options=options)
    assert_cog(output)
    assert (read_valid_mask(output) == read_valid_mask(default_output)).all()
    assert compute_max_difference(read_raster(output)[:, 40:], read_raster(default_output)[:, 40:]) == 0
    options = {name.upper(): value.upper() for name, value in options.items()}
    with rasterio.open(output) as dataset, tifffile.TiffFile(output) as tiff:
        assert (dataset.compression.value if dataset.compression else "NONE") == options.get("COMPRESS", "DEFLATE")
        assert dataset.block_shapes[0][0] == int(options.get("BLOCKSIZE", 512))
        assert tiff.is_bigtiff == ("BIGTIFF" in options)
        assert dataset.descriptions == BANDS_10M
        assert "GEOSR_FINGERPRINT" in dataset.tags()


@pytest.mark.parametrize("option", ["COMPRES=LZW", "COMPRESS=NOPE", "LEVEL=99", "COMPRESS", "COMPRESS=WEBP"])
def test_invalid_creation_option_is_rejected_before_rendering(assert_upscale_fails, option):
    assert "--co" in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--co", option, exit_code=2)


def test_unknown_creation_option_is_rejected_when_warnings_are_not_logged(assert_upscale_fails, caplog):
    caplog.set_level("ERROR")
    assert "COMPRES" in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--co", "COMPRES=LZW", exit_code=2)


@pytest.mark.parametrize("block_size", ["x", "0", "-256"])
def test_invalid_block_size_is_rejected(assert_upscale_fails, block_size):
    source = write_raster("in.tif", load_pixels())
    assert "positive integer" in assert_upscale_fails(source, "--co", f"BLOCKSIZE={block_size}", exit_code=2)


def test_large_output_is_a_bigtiff(monkeypatch):
    monkeypatch.setattr("geosr.output.cog.MAX_CLASSIC_TIFF_BYTES", 1000)
    with tifffile.TiffFile(upscale_file(write_raster("in.tif", load_pixels()), model="bicubic")) as tiff:
        assert tiff.is_bigtiff
        assert tiff.pages.first.tags["TileOffsets"].dtype.name == "LONG8"


def test_replacing_an_output_removes_its_stale_sidecars():
    source = write_raster("in.tif", load_pixels())
    output = upscale_file(source, model="bicubic")
    Path(f"{output}.aux.xml").write_text("<PAMDataset><GeoTransform>0,1,0,0,0,1</GeoTransform></PAMDataset>")
    with rasterio.open(upscale_file(source, model="bicubic", overwrite=True)) as dataset:
        assert dataset.transform == make_utm_transform(2.5)


@pytest.mark.skipif(not shutil.which("gdalinfo") and not os.environ.get("CI"), reason="needs GDAL's tools")
def test_gdal_tools_read_the_output():
    output = upscale_file(EXAMPLE_PATH, "out.tif", model="bicubic")
    bands = json.loads(run_gdal_tool("gdalinfo", "-json", "-checksum", output))["bands"]
    assert [band["colorInterpretation"] for band in bands[:3]] == ["Blue", "Green", "Red"]
    assert [(band["scale"], len(band["overviews"])) for band in bands] == [(1e-4, 2)] * 4
    run_gdal_tool("gdalbuildvrt", "mosaic.vrt", output)
    run_gdal_tool("gdalwarp", "mosaic.vrt", "warped.tif")
    assert compute_max_difference(read_raster("warped.tif"), read_raster(output)) == 0


@pytest.mark.parametrize(("band_count", "bigtiff"), [(1, "IF_NEEDED"), (3, "YES")])
def test_block_layout_matches_the_ghost_area(band_count, bigtiff, http_server):
    output = write_masked_cog(band_count, bigtiff)
    content = output.read_bytes()
    with tifffile.TiffFile(output) as tiff:
        pages = sorted(tiff.pages, key=lambda page: (page.imagewidth, page.is_mask))
        blocks = [block for page in pages for block in zip(page.dataoffsets, page.databytecounts, strict=True)]
    next_offsets = [offset for offset, _ in blocks[1:]] + [len(content) + 4]
    assert [offset + size + 8 for offset, size in blocks] == next_offsets
    for offset, size in blocks:
        end = offset + size
        assert content[offset - 4 : offset] == struct.pack("<I", size)
        assert content[end : end + 4] == content[end - 4 : end]
    # GDAL relies on leaders and trailers only over HTTP. It runs in a subprocess, or it would hold the server's GIL.
    http_server.publish_file(output, "out.tif")
    subprocess.run(["rio", "convert", f"{http_server.url}/out.tif", "copy.tif"], check=True, timeout=60)
    is_valid = read_valid_mask(output)
    assert np.array_equal(read_valid_mask("copy.tif"), is_valid)
    assert np.array_equal(read_raster("copy.tif")[is_valid], read_raster(output)[is_valid])  # rio fills masked pixels
    with rasterio.open(output) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def test_gdal_validator_accepts_the_cog():
    if not Path("/usr/lib/python3/dist-packages/osgeo_utils").is_dir():
        pytest.skip("needs Debian's python3-gdal")
    process = subprocess.run([*GDAL_VALIDATOR, write_masked_cog(3, "YES")], capture_output=True, text=True)
    assert "is a valid cloud optimized" in process.stdout
    assert process.returncode == 0


def test_crs_that_geotiff_cannot_store_is_rejected(assert_upscale_fails):
    rotated_pole = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=40 +lon_0=10 +R=6371000"
    source = write_raster("in.tif", load_pixels(), crs=rotated_pole, transform=rasterio.Affine(0.01, 0, 0, 0, -0.01, 0))
    assert "cannot hold this scene's CRS" in assert_upscale_fails(source, "--model", "bicubic")
