"""The scripts in examples/ that can run offline."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support import (
    BANDS_10M,
    REPOSITORY_ROOT,
    assert_cog,
    load_pixels,
    make_utm_transform,
    run_shell,
    write_band_files,
    write_raster,
)

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples"


def test_ndvi_example_preserves_mean_ndvi():
    subprocess.run([sys.executable, EXAMPLE_DIRECTORY / "ndvi.py", write_band_files("product"), "ndvi.tif"], check=True)
    _, _, red, nir = load_pixels().astype(float)
    with rasterio.open("ndvi.tif") as dataset:
        assert dataset.transform == make_utm_transform(2.5)
        assert dataset.read().mean() == pytest.approx(np.mean((nir - red) / (nir + red)), abs=0.01)


def test_crontab_command_runs_twice_without_output():
    write_raster("data/incoming/june/a.tif", load_pixels())
    *_, command = (EXAMPLE_DIRECTORY / "crontab").read_text().split(maxsplit=5)
    command = command.replace("/opt/geosr/bin/", "").replace("/data", "data")
    assert run_shell(f"exec 2>&1\n{command}{command}") == ""  # cron mails both streams
    assert os.listdir("data/upscaled/june") == ["a_x4.tif"]


def test_slurm_script_upscales_line_of_its_task():
    write_raster("b.tif", load_pixels())
    Path("scenes.txt").write_text("a.tif\nb.tif\n")
    run_shell('bash "$1"', EXAMPLE_DIRECTORY / "slurm.sh", SLURM_ARRAY_TASK_ID="2")
    assert os.listdir("upscaled") == ["b_x4.tif"]


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
def test_stac_search_script_upscales_each_result(http_server):
    write_band_files(http_server.root, 200, bands=BANDS_10M)
    item = {
        "id": "S2B_x",
        "properties": {"platform": "sentinel-2b", "datetime": "2024-06-01T10:00:00Z"},
        "assets": {name: {"href": f"{http_server.url}/{name}.tif"} for name in BANDS_10M},
    }
    search_result = {"features": [{"links": [{"rel": "self", "href": f"{http_server.url}/items/S2B_x"}]}]}
    (http_server.root / "items").mkdir()
    (http_server.root / "items" / "S2B_x").write_text(json.dumps(item))
    (http_server.root / "search").write_text(json.dumps(search_result))
    bounds = 9.005, 45.14, 9.015, 45.15
    run_shell('bash "$@"', EXAMPLE_DIRECTORY / "stac_search.sh", http_server.url, *bounds, "2024-06-01/2024-06-30")
    assert_cog("upscaled/S2B_x_x4.tif")
    assert json.loads(Path("upscaled/S2B_x_x4.json").read_text())["properties"]["datetime"] == "2024-06-01T10:00:00Z"
