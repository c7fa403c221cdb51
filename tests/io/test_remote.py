"""Reading over HTTP and S3 from a loopback server.

Some tests run geosr in a subprocess, because GDAL holds the GIL during requests that the server thread must answer.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import rasterio
from support import (
    BANDS_10M,
    RangeRequestHandler,
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_raster,
)

from geosr import open_scene, upscale_file
from geosr.errors import ReadError
from geosr.grid import Window
from geosr.io import remote, retry

BOUNDS = (500_100, 4_999_000, 500_900, 4_999_800)
REMOTE_NAMES = ["a.tif", "item.json"]  # read by GDAL and by requests


def run_upscale_process(*arguments, **environment):
    command = ["geosr", "upscale", *map(str, arguments), "-m", "bicubic", "--json", "-v"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)


def write_item(directory, href):
    item = {"id": "a", "properties": {}, "assets": {"red": {"href": href}}}
    (directory / "item.json").write_text(json.dumps(item))


def write_vrt(path, source):
    Path(path).write_text(
        '<VRTDataset rasterXSize="64" rasterYSize="64"><VRTRasterBand dataType="UInt16">'
        f"<SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )


def fail_requests(monkeypatch, status_code):
    """Make the server answer every request with `status_code`. Return the list that collects the request paths."""
    request_paths = []

    def send_error(handler):
        request_paths.append(handler.path)
        handler.send_error(status_code)

    monkeypatch.setattr(RangeRequestHandler, "do_GET", send_error)
    return request_paths


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0,) * 6)
    monkeypatch.setattr(remote, "STALL_TIMEOUT_SECONDS", 1)


@pytest.fixture
def stalled_request(monkeypatch):
    """Make the server accept requests without answering. Yield an event that is set by the first request."""
    request_received, test_finished = threading.Event(), threading.Event()

    def stall_request(handler):
        request_received.set()
        test_finished.wait(60)

    monkeypatch.setattr(RangeRequestHandler, "do_GET", stall_request)
    yield request_received
    test_finished.set()


@pytest.fixture
def cog_path(http_server):
    path = http_server.root / "bucket" / "big.tif"
    return write_raster(path, load_pixels(1800, 1800), BANDS_10M, driver="COG", blocksize=256, compress="DEFLATE")


def test_region_is_read_by_range_with_retries_and_without_leaking_token(http_server, cog_path):
    http_server.token, http_server.failure_count = "sig=SECRET", 1
    urls = [f"{http_server.url}/{path}?sig=SECRET" for path in ("bucket/big.tif", "no_raster.tif", "no_item.json")]
    result = run_upscale_process(*urls, "--bounds", *BOUNDS)
    statuses = [json.loads(line)["status"] for line in result.stdout.splitlines()]
    assert statuses == ["done", "failed", "failed"], result.stderr

    expected = read_raster(upscale_file(cog_path, "local.tif", model="bicubic", bounds=BOUNDS))
    assert compute_max_difference(read_raster("big_x4.tif"), expected) == 0
    assert sum(byte_count for _, byte_count, _ in http_server.requests) < cog_path.stat().st_size / 5
    assert len(http_server.requests) < 12

    assert "SECRET" not in result.stdout + result.stderr
    assert b"SECRET" not in Path("big_x4.tif").read_bytes()
    with rasterio.open("big_x4.tif") as output:
        assert output.tags()["GEOSR_SOURCE"] == f"{http_server.url}/bucket/big.tif"
    assert '"skipped"' in run_upscale_process(f"{urls[0]}&renewed=1", "--bounds", *BOUNDS).stdout


@pytest.mark.parametrize(
    "location_template",
    ["{url}/in.tif", "{url}/in.tif?sig=1", "/vsicurl/{url}/in.tif", "/vsizip//vsicurl/{url}/in.zip/in.tif"],
)
def test_replaced_remote_file_is_not_read_from_cache(http_server, location_template):
    script = """if True:
        import shutil, sys, geosr
        for name in ("old", "new"):
            shutil.copy(f"{name}.tif", "site/in.tif")
            shutil.make_archive("site/in", "zip", "site", "in.tif")
            geosr.upscale_file(sys.argv[1], f"{name}_x1.tif", 1, model="bicubic")
    """
    old_pixels, new_pixels = load_pixels(), load_pixels() * 3
    write_raster("old.tif", old_pixels)
    write_raster("new.tif", new_pixels)
    subprocess.run([sys.executable, "-c", script, location_template.format(url=http_server.url)], check=True)
    assert compute_max_difference(read_raster("old_x1.tif"), old_pixels) == 0
    assert compute_max_difference(read_raster("new_x1.tif"), new_pixels) == 0


@pytest.mark.parametrize(
    ("location", "expected_url"),
    [
        ("s3://bucket/a:b", "s3://bucket/a:b"),
        ("GTIFF_DIR:2:/vsicurl/http://127.0.0.1:9/a.tif", "/vsicurl/http://127.0.0.1:9/a.tif"),
        ('NETCDF:"/vsis3/bucket/a.nc":variable', "/vsis3/bucket/a.nc"),
        ("NETCDF:/vsis3/bucket/a.nc:variable", "/vsis3/bucket/a.nc"),
        ("/vsitar//vsis3/bucket/a.tar/b.tif", "/vsis3/bucket/a.tar"),
        ("/vsizip/{/vsis3/bucket/a}/b.tif", "/vsis3/bucket/a"),
    ],
)
def test_url_is_extracted_from_gdal_dataset_name(location, expected_url):
    assert remote.extract_url(location) == expected_url


def test_s3_uses_credentials_from_environment(http_server, cog_path):
    endpoint = {
        "AWS_S3_ENDPOINT": http_server.url.removeprefix("http://"),
        "AWS_HTTPS": "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
    }
    assert run_upscale_process("s3://bucket/big.tif", "--bounds", *BOUNDS, **endpoint).returncode == 0
    assert all("Credential=dummy/" in authorization for _, _, authorization in http_server.requests)
    assert read_raster("big_x4.tif").shape == (4, 320, 320)


def test_remote_item_cannot_link_to_local_file(http_server, assert_upscale_fails):
    write_item(http_server.root, write_raster("private.tif", load_pixels(count=1)).absolute().as_uri())
    assert "local file" in assert_upscale_fails(f"{http_server.url}/item.json")


@pytest.mark.usefixtures("short_timeouts")
def test_reencoded_token_is_redacted(assert_upscale_fails):
    assert "SECRET" not in assert_upscale_fails("http://me:SECRET@127.0.0.1:9/item.json?Signature=SECRET%7Eab%3d")


@pytest.mark.parametrize("query", ["", "?sig=SECRET"])
def test_remote_png_keeps_world_file_and_aux_xml(http_server, query):
    http_server.token = query
    write_raster(
        http_server.root / "a.png", load_pixels(count=1), ["red"], driver="PNG", worldfile="YES", scales=[1e-4]
    )
    assert "GeoTransform" not in (http_server.root / "a.png.aux.xml").read_text()
    with rasterio.open(upscale_file(f"{http_server.url}/a.png{query}", None, 2, model="bicubic")) as output:
        assert (output.transform, output.crs) == (make_utm_transform(5), "EPSG:32632")
        assert (output.descriptions, output.scales) == (("red",), (1e-4,))


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize("failure", ["no_response", "truncated_body"])
@pytest.mark.parametrize("name", REMOTE_NAMES)
def test_dropped_connection_is_retried(http_server, monkeypatch, name, failure):
    pixels = load_pixels(256, 256, 1)
    write_raster(http_server.root / "a.tif", pixels, driver="COG", blocksize=128)
    write_item(http_server.root, "a.tif")
    send_response = RangeRequestHandler.do_GET
    failed_requests = set()

    def fail_each_request_once(handler):
        request = (handler.command, handler.path, handler.headers["Range"])
        if request in failed_requests:
            return send_response(handler)
        failed_requests.add(request)
        if failure == "truncated_body":
            write = handler.wfile.write
            handler.wfile.write = lambda data: write(data if data.startswith(b"HTTP") else data[: len(data) // 2])
            send_response(handler)

    monkeypatch.setattr(RangeRequestHandler, "do_GET", fail_each_request_once)
    output = upscale_file(f"{http_server.url}/{name}", "out.tif", 1)
    assert compute_max_difference(read_raster(output), pixels) == 0


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize("name", REMOTE_NAMES)
@pytest.mark.parametrize("directory", ["Signature", "AWS_credentials", "HTTP_404"])
def test_status_503_is_retried_for_any_url(http_server, monkeypatch, directory, name):
    pixels = load_pixels(count=1)
    write_raster(http_server.root / directory / "a.tif", pixels)
    write_item(http_server.root / directory, "a.tif")
    send_response = RangeRequestHandler.do_GET
    pending_status_codes = [503] * 3

    def fail_first_requests(handler):
        return handler.send_error(pending_status_codes.pop()) if pending_status_codes else send_response(handler)

    monkeypatch.setattr(RangeRequestHandler, "do_GET", fail_first_requests)
    output = upscale_file(f"{http_server.url}/{directory}/{name}?Signature=abc", "out.tif", 1, model="bicubic")
    assert not pending_status_codes
    assert compute_max_difference(read_raster(output), pixels) == 0


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize(
    ("name", "status_code", "is_retryable"),
    [
        *((name, code, code != 403) for name in REMOTE_NAMES for code in (403, 408, 429, 503)),
        # Each retryable status takes 40 s on a Zarr store, so it gets only one.
        *(("S2B_MSIL2A_20250610T103629.zarr", code, code != 403) for code in (403, 503)),
    ],
)
def test_read_error_has_status_code(http_server, monkeypatch, name, status_code, is_retryable):
    fail_requests(monkeypatch, status_code)
    with pytest.raises(ReadError) as error_info:
        open_scene(f"{http_server.url}/Signature/{name}")
    assert (error_info.value.status_code, error_info.value.is_retryable) == (status_code, is_retryable)


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize("name", REMOTE_NAMES)
@pytest.mark.parametrize("status_code", [401, 403, 404, 500])
def test_error_message_has_status_code(http_server, monkeypatch, assert_upscale_fails, name, status_code):
    fail_requests(monkeypatch, status_code)
    message = assert_upscale_fails(f"{http_server.url}/{name}")
    assert str(status_code) in message.replace(http_server.url, "")


@pytest.mark.usefixtures("short_timeouts")
def test_error_message_has_status_code_if_only_get_fails(http_server, monkeypatch, assert_upscale_fails):
    write_raster(http_server.root / "a.tif", load_pixels())
    monkeypatch.setattr(RangeRequestHandler, "do_HEAD", RangeRequestHandler.do_GET)
    fail_requests(monkeypatch, 403)
    assert "403" in assert_upscale_fails(f"{http_server.url}/a.tif").replace(http_server.url, "")


@pytest.mark.usefixtures("short_timeouts")
def test_token_that_expires_after_opening_gives_status_code(http_server):
    write_raster(http_server.root / "a.tif", load_pixels(800, 800, 1), ["B04"], driver="COG", nodata=0)
    (band,) = open_scene(f"{http_server.url}/a.tif").bands
    http_server.token = "renewed"
    with pytest.raises(ReadError, match=r"HTTP.* 403") as error_info:
        band.source.read([1], Window(600, 800, 600, 800))
    assert error_info.value.status_code == 403


@pytest.mark.usefixtures("short_timeouts", "stalled_request")
@pytest.mark.parametrize("name", REMOTE_NAMES)
def test_stalled_request_times_out(http_server, assert_upscale_fails, monkeypatch, name):
    monkeypatch.setattr(retry, "RETRY_DELAYS", ())
    assert re.search("timed out|too slow", assert_upscale_fails(f"{http_server.url}/{name}"))


def test_sigterm_interrupts_stalled_read(http_server, stalled_request):
    with subprocess.Popen(["geosr", "upscale", f"{http_server.url}/a.tif", "-m", "bicubic"]) as process:
        assert stalled_request.wait(60)
        start_time = time.monotonic()
        process.terminate()
        assert process.wait(15) == 128 + signal.SIGTERM
        assert time.monotonic() - start_time < 5


@pytest.mark.parametrize("prefix", ["/vsicurl/", "", "/vsicurl_streaming/"])
def test_local_file_causes_no_request(http_server, assert_upscale_fails, monkeypatch, prefix):
    request_paths = fail_requests(monkeypatch, 404)
    link = f"{prefix}{http_server.url}/a.tif"
    write_vrt("a.tif", link)
    write_vrt("nested.vrt", "a.tif")
    assert "links to a server" in assert_upscale_fails("a.tif")
    assert "links to a server" in assert_upscale_fails("nested.vrt")

    shutil.make_archive("archive", "zip", base_dir="a.tif")
    assert_upscale_fails("/vsizip/archive.zip/a.tif", "-m", "bicubic")

    write_raster("b.tif", load_pixels())
    overviews = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{link}</MDI></Metadata>'
    Path("b.tif.aux.xml").write_text(f"<PAMDataset>{overviews}</PAMDataset>")
    assert compute_max_difference(read_raster(upscale_file("b.tif", "out.tif", 1)), load_pixels()) == 0
    assert not request_paths
