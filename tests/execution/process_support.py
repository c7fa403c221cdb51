"""Helpers for tests that run `geosr upscale` in a subprocess and observe its chunks."""

import signal
import subprocess
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from support import load_pixels, read_raster, write_raster

from geosr import upscale_file

UPSCALE_ARGUMENTS = ("upscale", "in.tif", "--scale", "2", "--chunk", "256", "--json")
LARGE_SOURCE_CHUNK_COUNT = 16
# A background job inherits that SIGINT is ignored. This is bound before `run_geosr` patches `signal.signal`.
restore_default_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)


def write_large_source(path="in.tif"):
    return write_raster(path, load_pixels(1000, 1000, 1))


@cache
def compute_uninterrupted_pixels():
    """Return the result for the large source of a run in one process that was never interrupted."""
    with TemporaryDirectory() as directory:
        return read_raster(upscale_file(write_large_source(Path(directory, "in.tif")), scale=2, device="cpu"))


def list_chunk_files(directory="."):
    return [path for path in Path(directory).glob(".*.geosr/*/*.chunk") if not path.name.startswith(".")]


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def start_process(*arguments):
    """Yield a running process with captured output, and kill it on exit."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, arguments)), preexec_fn=restore_default_sigint, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
