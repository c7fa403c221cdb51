"""The cache of decoded blocks, and the JPEG 2000 files and single-strip TIFFs that are read through it."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from support import compute_max_difference, load_band, load_pixels, read_raster, write_raster

from geosr import upscale_file
from geosr.grid import Window
from geosr.io import block_cache, raster, strips
from geosr.io.block_cache import BlockCache, CacheHandle
from geosr.io.raster import RasterFile

LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "YES", "blockxsize": 128, "blockysize": 128}
SHAPE = (50, 70)
PIXELS = np.arange(3 * 50 * 70, dtype="uint16").reshape(3, *SHAPE)
STRIP_WINDOW = Window.from_shape((64, 64))


def read_test_pixels(indexes, window):
    return PIXELS[np.array(indexes) - 1][window.to_slices(Window.from_shape(SHAPE))]


def generate_spans(length):
    return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.fixture
def decoded_strips(monkeypatch):
    """Treat every single strip as large, and collect the pages that tifffile decodes."""
    decoded_pages = []
    decode_segments = tifffile.TiffPage.segments

    def record_decode(page, *arguments, **keywords):
        decoded_pages.append(page)
        return decode_segments(page, *arguments, **keywords)

    monkeypatch.setattr(strips, "MIN_STRIP_BYTES", 0)
    monkeypatch.setattr(tifffile.TiffPage, "segments", record_decode)
    return decoded_pages


@given(
    reads=st.lists(
        st.tuples(st.lists(st.integers(1, 3), min_size=1, max_size=4), generate_spans(50), generate_spans(70)),
        min_size=3,
    ),
    block_shape=st.tuples(st.integers(1, 60), st.integers(4, 80)),
)
def test_reads_return_writable_copies_of_source_pixels(reads, block_shape):
    cache = BlockCache()
    for indexes, rows, columns in reads:
        window = Window(*rows, *columns)
        pixels = cache.read_window(read_test_pixels, indexes, window, SHAPE, block_shape)
        np.testing.assert_array_equal(pixels, read_test_pixels(indexes, window))
        pixels[:] = 0


def test_adjacent_reads_share_blocks_and_old_blocks_are_evicted(monkeypatch):
    monkeypatch.setattr(block_cache, "MIN_CAPACITY_BYTES", 0)
    monkeypatch.setattr(block_cache, "compute_capacity_factor", lambda: 1.5)
    block_counts = []

    def count_blocks(indexes, window):
        block_counts.append(window.area // 25)
        return read_test_pixels(indexes, window)

    cache = BlockCache()
    for left in (9, 19, 9, 19, 29, 39, 9):  # each read covers 4 x 4 blocks, and a step of 10 adds two columns
        cache.read_window(count_blocks, [1], Window(9, 21, left, left + 12), SHAPE, (5, 5))
    assert block_counts == [16, 8, 8, 8, 16]


@pytest.mark.parametrize(("cpu_count", "expected_factor"), [(2, 1.5), (128, 3.5)])
def test_capacity_follows_cpu_limit_of_container(monkeypatch, cpu_count, expected_factor):
    monkeypatch.setattr("os.cpu_count", lambda: 256)
    monkeypatch.setattr("dask.system.CPU_COUNT", cpu_count)
    assert block_cache.compute_capacity_factor() == expected_factor


def test_pickled_handle_has_no_pixels_and_shares_cache():
    handle = CacheHandle()
    handle.get_cache().read_window(read_test_pixels, [1], Window.from_shape(SHAPE), SHAPE, (5, 5))
    pickled_handle = pickle.dumps(handle)
    assert len(pickled_handle) < 200
    assert pickle.loads(pickled_handle).get_cache() is handle.get_cache()
    assert CacheHandle().get_cache() is not handle.get_cache()


def test_cache_is_freed_with_last_handle():
    handle = CacheHandle()
    cache_reference = weakref.ref(handle.get_cache())
    assert cache_reference() is not None
    del handle
    gc.collect()
    assert cache_reference() is None


def test_chunks_decode_each_jpeg2000_block_once(monkeypatch):
    pixels = load_band("B04", 600, 600)
    expected = read_raster(upscale_file(write_raster("a.tif", pixels), scale=2, model="bicubic"))
    decoded_windows = []
    read_pixels = raster._read_pixels

    def record_read(dataset, indexes, window):
        decoded_windows.append(window)
        return read_pixels(dataset, indexes, window)

    monkeypatch.setattr(raster, "_read_pixels", record_read)
    output = upscale_file(write_raster("b.jp2", pixels, **LOSSLESS_JP2), scale=2, model="bicubic", chunk=256)
    assert compute_max_difference(read_raster(output), expected) == 0
    assert sum(window.area for window in decoded_windows) < 1.5 * pixels.size


@pytest.mark.parametrize("source", ["in.jp2", "in.vrt"])
@pytest.mark.parametrize("corruption", ["half_missing", "end_missing", "middle_zeroed"])
def test_corrupt_jpeg2000_block_is_an_error(assert_upscale_fails, monkeypatch, source, corruption):
    monkeypatch.setenv("GDAL_NUM_THREADS", "4")
    content = write_raster("in.jp2", load_band("B04", 600, 600), **LOSSLESS_JP2).read_bytes()
    rasterio.shutil.copy("in.jp2", "in.vrt", driver="VRT")
    middle, three_quarters = len(content) // 2, len(content) * 3 // 4
    corrupt_contents = {
        "half_missing": content[:middle],
        "end_missing": content[:-99],
        "middle_zeroed": content[:middle] + bytes(three_quarters - middle) + content[three_quarters:],
    }
    Path("in.jp2").write_bytes(corrupt_contents[corruption])
    assert "truncated or damaged" in assert_upscale_fails(source, "--model", "bicubic")


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_single_strip_is_decoded_once_for_all_threads(request, interleave):
    layout = {"compress": "deflate", "predictor": 2, "blockysize": 600, "interleave": interleave, "endianness": "big"}
    source = write_raster("strip.tif", load_pixels(600, 600), **layout)
    options = {"model": "bicubic", "chunk": 128, "threads": 32}
    expected = read_raster(upscale_file(source, "gdal.tif", 2, **options))
    decoded_strips = request.getfixturevalue("decoded_strips")
    np.testing.assert_array_equal(read_raster(upscale_file(source, "cached.tif", 2, **options)), expected)
    assert len(decoded_strips) == 1


def test_sources_share_decoded_strip_until_file_changes(decoded_strips):
    pixels = load_pixels()
    path = str(write_raster("in.tif", pixels, blockysize=64, compress="deflate"))
    first_source, second_source = RasterFile(path), RasterFile(path)
    np.testing.assert_array_equal(first_source.read([1], STRIP_WINDOW), pixels[:1])
    np.testing.assert_array_equal(second_source.read([4], STRIP_WINDOW), pixels[3:])
    assert len(decoded_strips) == 1

    write_raster(path, pixels // 8, blockysize=64, compress="deflate")
    np.testing.assert_array_equal(first_source.read([1], STRIP_WINDOW), pixels[:1] // 8)


@pytest.mark.usefixtures("decoded_strips")
@pytest.mark.parametrize(
    ("dtype", "profile"), [("uint16", {}), ("int16", {"nodata": -9999}), ("float32", {"nbits": 16})]
)
def test_sparse_and_half_float_strips_match_gdal(dtype, profile):
    pixels = load_pixels().astype(dtype)
    pixels[1] = profile.get("nodata", 0)
    layout = {"blockysize": 64, "interleave": "band", "compress": "deflate", "sparse_ok": True}
    source = write_raster("in.tif", pixels, **layout, **profile)
    if "nbits" not in profile:  # GDAL writes every strip of a half-float file
        with tifffile.TiffFile(source) as tiff:
            assert tiff.pages.first.databytecounts[1] == 0
    actual = RasterFile(str(source)).read([1, 2, 3, 4], STRIP_WINDOW)
    np.testing.assert_array_equal(actual, read_raster(source), strict=True)
