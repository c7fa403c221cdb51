"""`geosr upscale` and `geosr info`: arguments, exit codes, and what is printed."""

import io
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rasterio
import rasterio.shutil
from support import (
    BANDS_10M,
    EXAMPLE_PATH,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_band_files,
    write_raster,
)

BICUBIC = "--model", "bicubic"


@pytest.fixture
def get_statuses(run_geosr):
    """A function that upscales with bicubic, and returns the status of each input."""

    def upscale_inputs(*arguments):
        records = run_geosr("upscale", *arguments, "--json", *BICUBIC).records
        return {record["input"]: record["status"] for record in records}

    return upscale_inputs


def write_scenes(*paths):
    for path in paths:
        write_raster(path, load_pixels())


def test_failed_input_is_reported_and_does_not_stop_batch(run_geosr):
    write_scenes("a.tif", "c.tif")
    result = run_geosr("upscale", "./a.tif", "b.tif", "c.tif", "-o", "out/", "--json", *BICUBIC, exit_code=1)
    statuses = {record["input"]: record["status"] for record in result.records}
    assert statuses == {"./a.tif": "done", "b.tif": "failed", "c.tif": "done"}
    succeeded, failed, _ = result.records
    assert list(succeeded) == ["input", "output", "status", "error", "seconds"]
    assert succeeded["output"] == os.path.abspath("out/a_x4.tif")
    assert succeeded["error"] is None
    assert failed["error"] == "b.tif does not exist."
    assert result.stderr.splitlines()[-1] == "2 done, 0 skipped, 1 failed: b.tif"


@pytest.mark.parametrize("driver", ["GTiff", "COG", "PNG", "JPEG", "JP2OpenJPEG"])
def test_truncated_input_fails(assert_upscale_fails, driver):
    content = write_raster("complete", (load_pixels(300, 300, 3) // 8).astype("uint8"), driver=driver).read_bytes()
    Path("truncated.img").write_bytes(content[: len(content) * 2 // 3])
    assert "truncated.img" in assert_upscale_fails("truncated.img", *BICUBIC)


@pytest.mark.parametrize("content", ["hello", ""])
def test_input_that_is_not_a_raster_fails(assert_upscale_fails, content):
    Path("text.tif").write_text(content)
    assert "not a raster" in assert_upscale_fails("text.tif")


@pytest.mark.parametrize("output", ["file/out.tif", "file/", "absent/out.tif", "/proc/out.tif"])
def test_unwritable_output_fails_with_one_line(run_geosr, output):
    write_scenes("in.tif")
    Path("file").touch()
    result = run_geosr("upscale", "in.tif", "-o", output, *BICUBIC, exit_code=1)
    assert len(result.stderr.splitlines()) == 1
    assert sorted(os.listdir()) == ["file", "in.tif"]


@pytest.mark.parametrize(
    "arguments",
    [
        *("--scale 0", "--scale x", "--scale 1/0", "--scale 99", "--scale 2 --resolution 5", "--nope"),
        *("--tile 4", "--tile 32 --overlap 17", "--overlap 100", "--device tpu", "--precision int8"),
        *("--bands a,,b", "--units furlongs", "--bounds 2 0 1 1", "--geographic", "--aoi absent.json"),
        *("-o out.gif", "other.tif -o one.tif", "--from-list absent.txt"),
    ],
)
def test_usage_error_exits_with_code_2(run_geosr, arguments):
    write_scenes("in.tif")
    run_geosr("upscale", "in.tif", *arguments.split(), exit_code=2)
    assert os.listdir() == ["in.tif"]


def test_bands_are_selected_by_role_name_and_number(run_geosr, assert_upscale_fails):
    source = write_raster("in.tif", load_pixels())
    run_geosr("upscale", source, "-o", "all.tif", *BICUBIC)
    run_geosr("upscale", source, "--band-names", ",".join(BANDS_10M), "--bands", "red,b2,4", "-o", "some.tif", *BICUBIC)
    with rasterio.open("some.tif") as dataset:
        assert dataset.descriptions == ("B04", "B02", "B08")
        assert compute_max_difference(dataset.read(), read_raster("all.tif")[[2, 0, 3]]) == 0
    assert "no 5" in assert_upscale_fails(source, "--bands", "5")
    assert "twice" in assert_upscale_fails(source, "--bands", "1,1")
    assert "2 names" in assert_upscale_fails(source, "--band-names", "a,b")


@pytest.mark.parametrize(
    ("arguments", "expected_name", "expected_pixel_size"),
    [("-s 50/9", "in_x50-9.tif", 1.8), ("-s 2.5", "in_x2.5.tif", 4), ("--resolution 2", "in_res2.tif", 2)],
)
def test_scale_determines_output_name_and_pixel_size(run_geosr, arguments, expected_name, expected_pixel_size):
    run_geosr("upscale", write_raster("in.tif", load_pixels(18, 36)), *arguments.split(), *BICUBIC)
    with rasterio.open(expected_name) as dataset:
        assert dataset.transform.almost_equals(make_utm_transform(expected_pixel_size))
        assert "bicubic x" in dataset.tags()["GEOSR_STEPS"]


def test_rerun_skips_only_same_source_model_and_options(run_geosr, get_statuses):
    source = write_raster("in.tif", load_pixels())
    assert get_statuses("in.tif") == {"in.tif": "done"}
    first_output = Path("in_x4.tif").read_bytes()
    assert get_statuses("in.tif", "--chunk", 64, "--threads", 1) == {"in.tif": "skipped"}
    for changed_option in (["--model", "default"], ["--bands", "1"], ["--tile", 32], ["--co", "LEVEL=2"]):
        assert "--overwrite" in run_geosr("upscale", "in.tif", *BICUBIC, *changed_option, exit_code=1).stderr

    original_status = source.stat()
    write_raster("in.tif", load_pixels() + 1)
    os.utime(source, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert Path("in_x4.tif").read_bytes() == first_output
    assert get_statuses("in.tif") == {"in.tif": "done"}

    os.truncate("in_x4.tif", len(first_output) // 2)
    run_geosr("upscale", "in.tif", *BICUBIC, exit_code=1)


def test_failed_overwrite_keeps_existing_file(run_geosr):
    Path("in_x4.tif").write_text("existing")
    os.truncate(write_raster("in.tif", load_pixels(200, 200)), 100_000)
    run_geosr("upscale", "in.tif", "--overwrite", *BICUBIC, exit_code=1)
    assert Path("in_x4.tif").read_text() == "existing"


def test_input_is_never_overwritten(run_geosr):
    write_scenes("in.tif", "in_x4.tif")
    original_content = Path("in.tif").read_bytes()
    os.symlink("in.tif", "link.tif")
    write_band_files("bands")
    os.mkdir("mine.zarr")
    conflicts = [("in.tif", "in.tif"), ("in.tif", "link.tif"), ("bands", "bands/B02.tif"), ("in.tif", "mine.zarr")]
    for source, output in conflicts:
        result = run_geosr("upscale", source, "-o", output, "--overwrite", *BICUBIC, exit_code=1)
        assert "never overwritten" in result.stderr
    assert "another input" in run_geosr("upscale", "in.tif", "in_x4.tif", "--overwrite", exit_code=2).stderr
    assert Path("in.tif").read_bytes() == original_content


def test_directory_input_finds_scenes_and_products_but_not_outputs(run_geosr, get_statuses):
    write_scenes("top/a.tif", "top/deep/b.TIFF", "top/.hidden.tif")
    write_band_files("top/product")
    Path("top/notes.txt").touch()
    assert get_statuses("top") == {"top/a.tif": "done", "top/product": "done"}
    expected = {"top/a.tif": "skipped", "top/deep/b.TIFF": "done", "top/product": "skipped"}
    assert get_statuses("top", "--recursive") == expected
    assert set(get_statuses(*Path("top").glob("[a-z]*.tif")).values()) == {"skipped"}
    assert "made by geosr" in run_geosr("upscale", "top/a_x4.tif", exit_code=1).stderr
    assert not list(Path("top").rglob("*_x4_x4*"))


def test_same_band_of_several_scenes_is_a_batch(get_statuses):
    for month in ("june", "july"):
        write_raster(f"top/{month}_B04.tif", load_pixels()[0])
    assert list(get_statuses("top").values()) == ["done", "done"]


def test_rgb_images_named_like_bands_are_a_batch(get_statuses):
    for name in ("plot_B1.tif", "plot_B2.tif"):
        write_raster(f"plots/{name}", load_pixels(count=3))
    assert list(get_statuses("plots").values()) == ["done", "done"]


def test_colliding_outputs_fail_before_any_is_written(run_geosr):
    write_scenes("a/in.tif", "b/in.tif")
    assert "both be written" in run_geosr("upscale", "a", "b", "-o", "out/", exit_code=2).stderr
    assert not Path("out").exists()


def test_urls_with_different_queries_are_distinct_inputs(run_geosr):
    urls = [f"http://127.0.0.1:9/get.tif?id={number}" for number in (1, 2)]
    assert "both be written" in run_geosr("upscale", *urls, exit_code=2).stderr


def test_input_list_is_read_from_file_or_stdin(get_statuses, monkeypatch):
    write_scenes("é a.tif", "b.tif")
    Path("list.txt").write_bytes('\ufeff"é a.tif"\r\n\r\n# comment\r\nb.tif \r\n'.encode())
    assert get_statuses("--from-list", "list.txt") == {"é a.tif": "done", "b.tif": "done"}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"b.tif\n")))
    assert get_statuses("--from-list", "-") == {"b.tif": "skipped"}


def test_quiet_run_prints_nothing_in_minimal_environment_without_home():
    write_scenes("in.tif")
    Path("file").touch()
    os.mkdir("tmp")
    environment = {
        "HOME": os.path.abspath("file/home"),
        "TMPDIR": os.path.abspath("tmp"),
        "GEOSR_SCALE": "2",
        "GEOSR_OUTPUT": "out/",
    }
    command = [shutil.which("geosr"), "upscale", "in.tif", "-q"]
    process = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    assert os.listdir("out") == ["in_x2.tif"]


def test_terminal_shows_progress_bar_with_remaining_time():
    controller, terminal = pty.openpty()
    command = ["geosr", "upscale", EXAMPLE_PATH, "-o", "out.tif", "--json", *BICUBIC]
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    terminal_output = os.read(controller, 1 << 16).decode()
    for expected_text in ("left", "%", "Wrote"):
        assert expected_text in terminal_output
    assert process.stdout.startswith(b'{"input"')


def test_redirected_stderr_gets_plain_progress_lines(run_geosr, monkeypatch):
    monkeypatch.setattr("geosr.cli.progress.PROGRESS_LOG_INTERVAL_SECONDS", 0)
    result = run_geosr("upscale", EXAMPLE_PATH, "-o", "out.tif", *BICUBIC)
    assert "out.tif: 100%, 0:00:00 left" in result.stderr
    assert "\x1b" not in result.stderr
    assert not result.stdout


def test_info_describes_steps_of_each_band(run_geosr):
    directory = write_band_files("bands", 200)
    (description,) = run_geosr("info", directory, "--json").records
    bands = {band["name"]: (band["pixel_size"], band["units"], band["steps"]) for band in description["bands"]}
    assert bands["B02"] == (10, "reflectance", "default x4")
    assert bands["B11"] == (20, "reflectance", "guided x2, then default x4")
    assert "EPSG:32632" in run_geosr("info", directory).stdout
    assert os.listdir() == ["bands"]


def test_dry_run_estimates_output_and_writes_nothing(run_geosr):
    directory = write_band_files("bands", 200)
    assert "of disk" in run_geosr("upscale", directory, "--dry-run", *BICUBIC).stdout
    (description,) = run_geosr("upscale", directory, "--dry-run", "--json", *BICUBIC).records
    assert os.listdir() == ["bands"]
    run_geosr("upscale", directory, *BICUBIC)
    estimate = description["output"]
    assert estimate["output_bytes"] == pytest.approx(os.path.getsize("bands_x4.tif"), rel=0.2)
    assert estimate["raw_bytes"] >= read_raster("bands_x4.tif").nbytes
    assert estimate["grid"]["width"] == 800
    assert estimate["seconds"] > 0


def test_files_behind_archives_vrts_and_sidecars_count_as_sources(run_geosr, get_statuses):
    pixels = load_pixels(count=1)
    rasterio.shutil.copy(write_raster("leaf.tif", pixels), "inner.vrt", driver="VRT")
    Path("outer.vrt").write_text(Path("inner.vrt").read_text().replace("leaf.tif", "inner.vrt"))
    assert "never overwritten" in run_geosr("upscale", "outer.vrt", "-o", "leaf.tif", "--overwrite", exit_code=1).stderr
    write_raster("p.png", pixels, driver="PNG")
    for offset, crs in ((0, "EPSG:32617"), (9, "EPSG:32618")):
        write_raster("leaf.tif", pixels + offset)
        write_raster("packed/in.tif", pixels + offset)
        shutil.make_archive("z", "zip", "packed")
        Path("p.png.aux.xml").write_text(f"<PAMDataset><SRS>{crs}</SRS></PAMDataset>")
        assert list(get_statuses("outer.vrt", "/vsizip/z.zip/in.tif", "p.png").values()) == ["done"] * 3
