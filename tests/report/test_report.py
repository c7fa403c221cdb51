"""`geosr compare`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support import (
    BANDS_10M,
    EXAMPLE_BAND_DIRECTORY,
    EXAMPLE_PATH,
    load_pixels,
    make_utm_transform,
    read_raster,
    repeat_pixels,
    write_raster,
)

from geosr import load_model, upscale_file
from geosr.report.builder import build_report

pytestmark = pytest.mark.eager_backend

CHROMIUM_ARGUMENTS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--user-data-dir=profile",
]
# Operates the controls, and writes the visible images and the swipe position to the title.
CONTROL_SCRIPT = """<script>
view.value = "Bicubic";
palette.value = "False colour";
view.dispatchEvent(new Event("change"));
const slider = document.querySelector(".swipe input");
slider.value = 20;
slider.dispatchEvent(new Event("input"));
const visibleImages = [...slider.parentNode.querySelectorAll("img:not([hidden])")];
const clipPath = getComputedStyle(slider.parentNode.querySelector(".left:not([hidden])")).clipPath;
document.title = visibleImages.map(image => image.alt + ":" + image.dataset.palette) + " " + clipPath;
</script>"""


def open_for_update(path):
    return rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES")


def parse_means(html, row_name):
    """Return the input's and the result's mean from a row of the table of means."""
    return map(float, re.search(rf"{row_name}</th><td>(.*?)</td><td>(.*?)</td>", html).groups())


def test_report_is_self_contained_and_escapes_names(run_geosr):
    markup = "<img src=x onerror=alert(1)>$a$"
    source = write_raster(f"{markup}.tif", load_pixels(200, 200, 5), [*BANDS_10M, "</table><script>"])
    output = upscale_file(source, None, 2)
    run_geosr("compare", source, output, "-o", "page.html")
    html = Path("page.html").read_text()
    assert "<img src=x" not in html
    assert "&lt;img src=x" in html
    assert html.count("<script>") == 1
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', html))
    input_ndvi, result_ndvi = parse_means(html, "NDVI")
    assert result_ndvi == pytest.approx(input_ndvi, abs=0.002)
    for expected_text in ("False colour", "Reduced resolution, x2", load_model().sha256):
        assert expected_text in html

    run_geosr("compare", source, output, "-o", "page.png")
    assert read_raster("page.png").std() > 20
    assert "--overwrite" in run_geosr("compare", source, output, "-o", "page.html", exit_code=1).stderr
    distant_source = write_raster("other.tif", load_pixels(200, 200, 5), transform=make_utm_transform(x=0))
    assert "does not cover" in run_geosr("compare", distant_source, output, exit_code=1).stderr
    assert "geosr upscale" in run_geosr("compare", source, source, exit_code=1).stderr


@pytest.mark.parametrize(
    "arguments", ["-s 1", "-s 2.5 --reflectance --bounds 441000 4175000 442000 4176000 -b B04,B11"]
)
def test_report_uses_recorded_options(run_geosr, arguments):
    run_geosr("upscale", EXAMPLE_BAND_DIRECTORY, *arguments.split(), "-o", "out.tif")
    run_geosr("compare", EXAMPLE_BAND_DIRECTORY, "out.tif")
    input_mean, result_mean = parse_means(Path("out.html").read_text(), "B11")
    assert result_mean == pytest.approx(input_mean, rel=0.005)
    assert 0.05 < input_mean < 0.5


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_controls_work_in_browser(run_geosr):
    run_geosr("compare", EXAMPLE_PATH, upscale_file(EXAMPLE_PATH, "out.tif", 2))
    page_path = Path("scripted.html").absolute()
    page_path.write_text(Path("out.html").read_text().replace("</body>", f"{CONTROL_SCRIPT}</body>"))
    root_arguments = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *CHROMIUM_ARGUMENTS, *root_arguments, "--dump-dom", page_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    title = re.search("<title>(.*?)</title>", dom)[1]
    assert title == "Result:False colour,Bicubic:False colour inset(0px 80% 0px 0px)"


def inject_artifact(lake, kind):
    """Modify `lake`, whose true value is 300, in place."""
    if kind == "Dark rim":
        lake[:, ::40] = 1
    elif kind == "Overshoot":
        lake[:, ::40] = 900
    elif kind == "Shifted mean":
        lake[:] = 300
        lake[70:130, 70:130] = 800
    else:
        lake[:] = 260 + np.indices(lake.shape).sum(0) % 2 * 80


@pytest.mark.parametrize("kind", ["Dark rim", "Overshoot", "Shifted mean", "Pattern in a flat area"])
@pytest.mark.parametrize(
    "options", [{"scale": 2}, {"resolution": 4.7, "bounds": (500_300, 4_997_000, 503_000, 4_999_700)}]
)
def test_artifact_is_found_by_searching_part_of_output(monkeypatch, kind, options):
    monkeypatch.setattr("geosr.report.crop_selection.MAX_SEARCH_WINDOWS", 9)
    monkeypatch.setattr("geosr.report.crop_selection.CROP_SIZE", 32)
    monkeypatch.setattr("geosr.report.builder.score_at_reduced_resolution", lambda comparison: [])
    pixels = load_pixels(300, 300, 2)
    pixels[:, 140:250, 140:250] = 300  # a lake
    output = upscale_file(write_raster("in.tif", pixels), "out.tif", model="bicubic", **options)
    original_artifacts = build_report("in.tif", output).artifacts
    original_severity = max((artifact.severity for artifact in original_artifacts if artifact.kind == kind), default=0)

    with open_for_update(output) as dataset:
        plane, (top, left) = dataset.read(2), dataset.index(501_450, 4_998_550)
        inject_artifact(plane[top : top + 200, left : left + 200], kind)
        dataset.write(plane, 2)
    report = build_report("in.tif", output)
    (artifact,) = [artifact for artifact in report.artifacts if artifact.kind == kind]
    assert report.searched_fraction < 0.15
    assert original_severity < artifact.severity <= report.artifacts[0].severity
    assert artifact.band.index == 2
    assert top <= artifact.position[0] < top + 200
    assert left <= artifact.position[1] < left + 200


def test_compare_rejects_other_input_and_accepts_moved_input(run_geosr):
    pixels = load_pixels(120, 120)
    upscale_file(write_raster("in.tif", pixels, BANDS_10M), "out.tif", 2, model="bicubic")
    seasonal_gains = repeat_pixels(np.random.default_rng(0).normal(1, 0.04, (4, 6, 6)), 20)
    for other_pixels, band_names, expected_message in (
        ((pixels * seasonal_gains).astype("uint16"), BANDS_10M, "B02 values"),
        (pixels[[0, 1, 3, 2]], None, "values"),
        (pixels, ("B05", "B06", "B07", "B8A"), "the bands"),
        (pixels[:3], BANDS_10M[:3], "the bands"),
        (pixels[:, :2, :2], BANDS_10M, "the extent"),
    ):
        result = run_geosr("compare", write_raster("other.tif", other_pixels, band_names), "out.tif", exit_code=1)
        assert expected_message in result.stderr
        assert "in.tif" in result.stderr
    assert not Path("out.html").exists()
    run_geosr("compare", shutil.move("in.tif", "moved.tif"), "out.tif")
    assert 'id="worst"' in Path("out.html").read_text()


def test_compare_rejects_derived_outputs(run_geosr):
    write_raster("in.tif", load_pixels(32, 32), BANDS_10M)
    run_geosr("upscale", "in.tif", "-m", "bicubic", "--units", "dn", "--index", "ndvi", "-o", "ndvi.tif")
    run_geosr("upscale", "in.tif", "-m", "bicubic", "--units", "dn", "--rgb", "-o", "rgb.tif")
    run_geosr("features", "in.tif", "-o", "features.tif")
    upscale_file("in.tif", "out.tif", 2, backend="torch", uncertainty=True)
    for output, content in (
        ("ndvi.tif", "indices"),
        ("rgb.tif", "an RGB image"),
        ("features.tif", "features"),
        ("out_uncertainty.tif", "errors"),
    ):
        assert f"holds {content}" in run_geosr("compare", "in.tif", output, exit_code=1).stderr
