"""When a rerun regenerates, keeps or refuses to replace an existing output."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from batch_support import get_statuses, list_files, make_batch_runner
from support import BANDS_10M, load_pixels, write_band_files, write_raster

from geosr import upscale_file


@pytest.fixture
def run_batch(run_geosr, monkeypatch):
    return make_batch_runner(run_geosr, monkeypatch)


def compute_statistics(path):
    """Write statistics to a PAM sidecar, as a viewer does."""
    with rasterio.open(path) as dataset:
        dataset.stats()


def test_only_content_changes_regenerate_an_output(run_batch):
    pixels = load_pixels(300, 300)
    original_stat = write_raster("in/a.tif", pixels).stat()
    run_batch()
    os.utime("in/a.tif", (1e9, 1e9))
    os.utime("done/a_x2.tif")
    compute_statistics("in/a.tif")
    compute_statistics("done/a_x2.tif")
    assert os.path.exists("in/a.tif.aux.xml")
    assert get_statuses(run_batch()) == {"in/a.tif": "skipped"}
    pixels[0, 80, 80] += 1  # outside the sampled byte ranges
    os.utime(write_raster("in/a.tif", pixels), ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert get_statuses(run_batch()) == {"in/a.tif": "done"}


def edit_pixels():
    with rasterio.open("done/a_x2.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        dataset.write(np.ones_like(dataset.read()))


def edit_sidecar():
    Path("done/a_x2.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>")


def edit_item():
    item_path = Path("done/a_x2.json")
    item_path.write_text(item_path.read_text().replace("Super", "My"))


def edit_store():
    Path("a.zarr/band_1/c/0/0").write_bytes(b"edited")


@pytest.mark.parametrize("edit_output", [edit_pixels, edit_sidecar, edit_item, edit_store])
def test_edited_output_is_never_replaced(run_batch, edit_output):
    arguments = ["--stac", "-o", "a.zarr"] if edit_output is edit_store else ["--stac"]
    write_raster("in/a.tif", load_pixels())
    run_batch(*arguments)
    write_raster("in/a.tif", load_pixels() + 1)
    assert get_statuses(run_batch(*arguments)) == {"in/a.tif": "done"}
    edit_output()
    assert get_statuses(run_batch(*arguments)) == {"in/a.tif": "skipped"}
    contents = {name: Path(name).read_bytes() for name in list_files(".") if not name.startswith("in/")}
    write_raster("in/a.tif", load_pixels() + 2)
    assert "has been edited" in run_batch(*arguments, exit_code=1).stderr
    assert {name: Path(name).read_bytes() for name in contents} == contents


def test_statistics_sidecar_is_not_an_edit(run_batch):
    write_raster("in/a.tif", load_pixels(), BANDS_10M)
    run_batch()
    compute_statistics("done/a_x2.tif")
    write_raster("in/a.tif", load_pixels() + 1, BANDS_10M)
    assert "Description" in Path("done/a_x2.tif.aux.xml").read_text()
    assert get_statuses(run_batch()) == {"in/a.tif": "done"}


def test_output_is_kept_when_source_loses_files(run_batch):
    write_band_files("in/tile")
    run_batch("--bands", "B04,B11")
    content = Path("done/tile_x2.tif").read_bytes()
    for offset, deleted_band in enumerate(("B02", "B11"), 1):
        os.unlink(f"in/tile/{deleted_band}.tif")
        write_raster("in/tile/B04.tif", load_pixels()[0] + offset)
        assert "lost pixels, bands or files" in run_batch("--bands", "B04,B11").stderr
    assert Path("done/tile_x2.tif").read_bytes() == content


@pytest.mark.parametrize("arguments", [(), ("--index", "ndvi", "--units", "dn"), ("-o", "a.zarr")], ids=" ".join)
def test_output_is_kept_when_source_becomes_blank(run_batch, arguments):
    def run_with_gain(gain):
        write_raster("in/a.tif", load_pixels() * np.uint16(gain).reshape(-1, 1, 1), BANDS_10M, nodata=0)
        return run_batch(*arguments).records[0]["status"]

    assert [run_with_gain(gain) for gain in (0, 1, 0, 2)] == ["done", "done", "skipped", "done"]
    if "ndvi" not in arguments:
        assert run_with_gain([1, 1, 0, 1]) == "skipped"


def test_rerun_with_nan_as_nodata_keeps_the_output():
    source = write_raster("in.tif", load_pixels(16, 16).astype("float32"))
    mtime_ns = upscale_file(source, model="bicubic", nodata=np.nan).stat().st_mtime_ns
    os.utime(source)  # invalidates the status cache
    assert upscale_file(source, model="bicubic", nodata=np.nan).stat().st_mtime_ns == mtime_ns
