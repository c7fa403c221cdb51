"""Test data, comparisons of pixels, and fault injection."""

import os
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning
from rio_cogeo import cog_validate

from geosr.engine.backends.base import Backend
from geosr.engine.runtime import Runtime
from geosr.execution import graph

REPOSITORY_ROOT = Path(__file__).parents[1]
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"
CHECKPOINT_DIRECTORY = REPOSITORY_ROOT / "tests" / "checkpoints"
EXAMPLE_PATH = REPOSITORY_ROOT / "examples" / "virginia.tif"
EXAMPLE_BAND_DIRECTORY = REPOSITORY_ROOT / "examples" / "virginia_bands"
BANDS_10M = ("B02", "B03", "B04", "B08")
BANDS_20M = ("B05", "B06", "B07", "B8A", "B11", "B12")
TEN_BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
DEFAULT_EPSG = 32632
ORIGIN_X, ORIGIN_Y = 500_000, 5_000_000


def make_utm_transform(size=10, x=ORIGIN_X, y=ORIGIN_Y):
    """Return a north-up transform with pixels of `size` metres and its top left corner at (`x`, `y`)."""
    return Affine(size, 0, x, 0, -size, y)


def write_raster(path, pixels, names=None, mask=None, tags=None, **profile):
    """Write 2-D or 3-D `pixels`, by default as a GeoTIFF on a 10 m UTM grid, and return the path."""
    if pixels.ndim == 2:
        pixels = pixels[None]
    attributes = {key: profile.pop(key) for key in ("scales", "offsets", "colorinterp", "units") if key in profile}
    if names:
        attributes["descriptions"] = names
    profile = {"driver": "GTiff", "crs": f"EPSG:{DEFAULT_EPSG}", "transform": make_utm_transform()} | profile
    if profile["driver"] == "GTiff":
        profile.setdefault("photometric", "MINISBLACK")
    count, height, width = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path, "w", count=count, height=height, width=width, dtype=pixels.dtype, **profile) as dataset,
    ):
        for key, value in attributes.items():
            setattr(dataset, key, value)
        dataset.update_tags(**tags or {})
        dataset.write(pixels)
        if mask is not None:
            dataset.write_mask(mask)
    return Path(path)


def write_vector_file(path, shapes, epsg=DEFAULT_EPSG, layer=None, **columns):
    """Write `shapes`, given in metres east and south of `write_raster`'s default origin, and return the path."""
    import pyogrio.raw
    import pyproj
    import shapely

    transformer = pyproj.Transformer.from_crs(DEFAULT_EPSG, epsg, always_xy=True)
    geometries = shapely.transform(
        shapes, lambda x, y: transformer.transform(ORIGIN_X + x, ORIGIN_Y - y), interleaved=False
    )
    values = [np.array(column, object if isinstance(column[0], str) else None) for column in columns.values()]
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(geometries),
        values,
        list(columns),
        crs=f"EPSG:{epsg}",
        geometry_type="Unknown",
        layer=layer,
        driver="KML" if str(path).endswith(".kml") else None,
    )
    return Path(path)


def read_raster(path, **read_options):
    with rasterio.open(path) as dataset:
        return dataset.read(**read_options)


def read_valid_mask(path):
    """Return a boolean array of shape (bands, rows, columns) that is True where a pixel is unmasked and finite."""
    with rasterio.open(path) as dataset:
        return (dataset.read_masks() > 0) & np.isfinite(dataset.read())


@cache
def _read_example_band(name):
    return read_raster(EXAMPLE_BAND_DIRECTORY / f"{name}.tif")[0]


def load_band(name, height=64, width=64):
    """Return a Sentinel-2 band of the example, at its native resolution, over `height` x `width` 10 m pixels.

    The example is mirrored if it is smaller than that.
    """
    factor = 1 if name in BANDS_10M else 2
    pixels, shape = _read_example_band(name), (height // factor, width // factor)
    padding = [(0, max(size - available, 0)) for size, available in zip(shape, pixels.shape, strict=True)]
    return np.pad(pixels, padding, "symmetric")[: shape[0], : shape[1]]


def load_pixels(height=64, width=64, count=4):
    """Return `count` uint16 bands: the example's 10 m bands, repeated with an offset if there are more than four."""
    return np.stack(
        [load_band(BANDS_10M[index % 4], height, width) + np.uint16(7 * (index // 4)) for index in range(count)]
    )


def write_band_files(directory, size=64, name_template="{}.tif", bands=TEN_BANDS, offset=0, **profile):
    """Write one file per band over `size` x `size` 10 m pixels, with `offset` added, and return the directory."""
    for band_name in bands:
        pixels = load_band(band_name, size, size) + np.uint16(offset)
        transform = make_utm_transform(10 if band_name in BANDS_10M else 20)
        write_raster(Path(directory, name_template.format(band_name)), pixels, transform=transform, **profile)
    return Path(directory)


def repeat_pixels(pixels, scale):
    return pixels.repeat(scale, -2).repeat(scale, -1)


def average_blocks(pixels, block_size):
    """Return the means of square blocks, without the partial blocks at the bottom and right edges."""
    band_count, height, width = pixels.shape
    row_count, column_count = height // block_size, width // block_size
    cropped = pixels[:, : row_count * block_size, : column_count * block_size].astype(float)
    return cropped.reshape(band_count, row_count, block_size, column_count, block_size).mean((2, 4))


def compute_max_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


def compute_rmse(first, second):
    return np.sqrt(np.mean((first.astype(float) - second) ** 2))


def compute_reference_ssim(first, second):
    """Return the mean SSIM of two planes in 0..1, computed window by window from its definition."""
    rows, columns = np.mgrid[-5:6, -5:6]
    weights = np.exp(-(rows**2 + columns**2) / (2 * 1.5**2)).ravel()
    scores = []
    for row, column in np.ndindex(first.shape[0] - 10, first.shape[1] - 10):
        samples = [plane[row : row + 11, column : column + 11].ravel() for plane in (first, second)]
        mean_x, mean_y = np.average(samples, axis=1, weights=weights)
        (variance_x, covariance), (_, variance_y) = np.cov(samples, aweights=weights, bias=True)
        numerator = (2 * mean_x * mean_y + 1e-4) * (2 * covariance + 9e-4)
        scores.append(numerator / ((mean_x**2 + mean_y**2 + 1e-4) * (variance_x + variance_y + 9e-4)))
    return np.mean(scores)


def assert_cog(path):
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])


class RecordingBackend(Backend):
    """Replaces the network with pixel repetition plus an offset that differs between tiles, and records the tiles."""

    def __init__(self):
        self.tiles = []

    def run_model(self, spec, tiles, limits, precision):
        self.tiles += [tile.tobytes() for tile in tiles]
        pixels = tiles[:, : spec.output_channel_count] + tiles.mean((1, 2, 3), keepdims=True) / 50
        return repeat_pixels(pixels, spec.scale)


def create_recording_runtime(*tile_cache):
    """Return a two-thread runtime whose `backend` is a new RecordingBackend, optionally with a tile cache."""
    return Runtime(RecordingBackend(), "float32", ThreadPoolExecutor(2), 2, *tile_cache)


class RangeRequestHandler(SimpleHTTPRequestHandler):
    """Serves files with range requests. It uses three attributes of its server:

    - `requests` collects the path, the number of bytes sent and the Authorization header of each successful request.
    - `failure_count` is the number of GET requests that are still to fail with status 503.
    - `token`, if set, must occur in the URL, or the request fails with status 403.
    """

    def handle(self):
        # GDAL closes the connection once it has a file's size, and the traceback would be captured as stderr.
        with suppress(ConnectionError):
            super().handle()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if self.server.failure_count and self.command == "GET":
            self.server.failure_count -= 1
            return self.send_error(503)
        if self.server.token and self.server.token not in self.path:
            return self.send_error(403)
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        if range_match := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            file_size, start = len(content), int(range_match[1])
            content = content[start : int(range_match[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(content) - 1}/{file_size}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        body = content if self.command == "GET" else b""
        self.server.requests.append((self.path, len(body), self.headers["Authorization"]))
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def call_after_chunks(count, action):
    """Call `action` once a job has written `count` chunks. Yields a list that gets one item per written chunk."""
    written_chunks, original_write_chunk = [], graph.write_chunk

    def write_and_count(*args, **kwargs):
        written_chunks.append(original_write_chunk(*args, **kwargs))
        if len(written_chunks) == count:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "write_chunk", write_and_count)
        yield written_chunks


class SimulatedCrash(BaseException):
    """Interrupts a job as a signal would: no `except Exception` catches it."""


def raise_crash(*_):
    raise SimulatedCrash


def run_shell(script, *arguments, **environment):
    """Run `script` with `bash -e` and extra environment variables, assert that it succeeds, and return its stdout."""
    command = ["bash", "-e", "-c", script, "script", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process.stdout
