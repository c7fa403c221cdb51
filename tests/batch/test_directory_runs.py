"""Batches over a directory: discovery, output names, files that are still arriving, and the status cache."""

import json
import os
import threading
import time
from pathlib import Path

import pytest
from batch_support import MIN_SOURCE_AGE_SETTING, get_statuses, list_files, make_batch_runner
from support import BANDS_10M, call_after_chunks, load_pixels, write_band_files, write_raster

from geosr import InputError, upscale_file


@pytest.fixture
def run_batch(run_geosr, monkeypatch):
    return make_batch_runner(run_geosr, monkeypatch)


def test_output_tree_mirrors_input_and_qualifies_duplicate_names(run_batch):
    write_raster("in/1/a.tif", load_pixels())
    write_raster("in/2/a.tif", load_pixels())
    run_batch()
    write_raster("in/1/a.img", load_pixels(), driver="HFA")
    assert list(get_statuses(run_batch()).values()) == ["done", "skipped", "skipped"]
    assert list_files() == ["1/a_img_x2.tif", "1/a_x2.tif", "2/a_x2.tif"]


def test_unmirrored_output_is_matched_only_to_its_own_source(run_batch):
    upscale_file(write_raster("in/june/a.tif", load_pixels()), "done/", 2, model="bicubic")
    write_raster("in/a.tif", load_pixels() + 1)
    write_raster("in/july/a.tif", load_pixels() + 2)
    assert get_statuses(run_batch()) == {"in/a.tif": "done", "in/july/a.tif": "done", "in/june/a.tif": "skipped"}
    assert list_files() == ["a_tif_x2.tif", "a_x2.tif", "july/a_x2.tif"]


def test_growing_file_and_partial_download_are_deferred(run_batch, monkeypatch):
    content = write_raster("complete.tif", load_pixels()).read_bytes()
    write_raster("in/c.tif.crdownload", load_pixels())
    for name in ("a.tif", "b.tif", "b.tif.part"):
        Path("in", name).touch()
    stop_event = threading.Event()

    def rewrite_until_stopped():
        while not stop_event.wait(0.01):
            Path("in/a.tif").write_bytes(content)

    monkeypatch.setattr(MIN_SOURCE_AGE_SETTING, 0.5)
    writer = threading.Thread(target=rewrite_until_stopped)
    writer.start()
    try:
        result = run_batch()
    finally:
        stop_event.set()
        writer.join()
    assert result.stderr.count("left for the next run") == 2
    assert not list_files()
    assert get_statuses(run_batch()) == {"in/a.tif": "done", "in/b.tif": "skipped"}


def test_chunks_survive_a_transient_read_error_until_the_input_is_deleted(run_batch, monkeypatch):
    monkeypatch.setattr("geosr.batch.runner.MAX_SMALL_JOB_VALUES", 0)  # runs the jobs sequentially

    def raise_read_error():
        raise InputError("The network share is unavailable.")

    for name, chunk_count in (("a", 2), ("b", 3)):  # the second run finishes a and fails in b
        write_raster(f"in/june/{name}.tif", load_pixels(64, 600, 1))
        with call_after_chunks(chunk_count, raise_read_error):
            result = run_batch("--chunk", 256, exit_code=1)
    assert "a: resuming" in result.stderr
    assert list(Path("done/june").glob(".b_x2*/*/*.chunk"))
    os.unlink("in/june/b.tif")
    run_batch()
    assert os.listdir("done/june") == ["a_x2.tif"]


def test_discovery_finds_every_raster_and_reports_ignored_files(run_batch):
    write_band_files("in", bands=BANDS_10M)
    write_raster("in/TCI.tif", load_pixels(count=3))
    write_raster("in/farm.tif", load_pixels())
    for name, driver in (("a.dat", "ENVI"), ("b", "ENVI"), ("c.gpkg", "GPKG")):
        write_raster(f"in/sub/{name}", load_pixels(count=1), driver=driver)
    write_raster("in/sub/d.ntf", load_pixels(count=1), driver="NITF", ICORDS="N")
    Path("in/sub/log.dat").write_text("hello")
    Path("in/sub/.e.tif").touch()
    feature = {"type": "Feature", "properties": {}, "geometry": None}
    Path("in/sub/fields.json").write_text(json.dumps({"features": [feature] * 30_000, "type": "FeatureCollection"}))
    start_time = time.process_time()
    assert "in: ignored 3: " in run_batch().stderr
    assert time.process_time() - start_time < 5
    assert list_files() == ["farm_x2.tif", "in_x2.tif", *(f"sub/{name}_x2.tif" for name in "abcd")]


@pytest.mark.parametrize("output_directory", ["done/", "in/"])
def test_unchanged_rerun_opens_no_raster(run_batch, monkeypatch, output_directory):
    write_raster("in/a.tif", load_pixels())
    write_raster("in/b.dat", load_pixels(), driver="ENVI")
    write_band_files("in/june/tile", bands=BANDS_10M)
    run_batch("--stac", "-o", output_directory)
    open_calls = []
    for opener in ("rasterio.open", "tifffile.TiffFile", "geosr.output.cog.TiffReader"):
        monkeypatch.setattr(opener, lambda *args, **_: open_calls.append(args))
    assert list(get_statuses(run_batch("--stac", "-o", output_directory)).values()) == ["skipped"] * 3
    assert not open_calls
