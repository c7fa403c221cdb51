"""Time each kind of input, output and entry point.

python benchmarks/wide.py [--model NAME] [FILTER...]
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
from contextlib import chdir, contextmanager
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
from common import (
    BANDS_10M,
    GEOSR_COMMAND,
    JP2_OPTIONS,
    load_pixels,
    time_command,
    time_upscale,
    write_band_files,
    write_raster,
)

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import RangeRequestHandler

SCENE_SIZE, SCENE_PATH = 1100, "plain.tif"
CHIP_COUNT, CHIP_SIZE = 500, 64
REMOTE_SIZE, REMOTE_BOUNDS = 4000, (410_000, 4_179_000, 421_000, 4_190_000)
# Each script takes the path of a scene and a model.
XARRAY_SCRIPT = """
import sys, geosr, rioxarray
geosr.upscale(rioxarray.open_rasterio(sys.argv[1], chunks=512), 4, model=sys.argv[2]).compute()
"""
NUMPY_SCRIPT = """
import sys, geosr, rasterio
geosr.upscale(rasterio.open(sys.argv[1]).read(), 4, model=sys.argv[2])
"""


def write_zipped_jp2():
    return shutil.make_archive("jp2", "zip", write_band_files("jp2", SCENE_SIZE, **JP2_OPTIONS))


def write_jpeg_tiff():
    return write_raster("jpeg.tif", (load_pixels(SCENE_SIZE)[:3] // 16).astype("uint8"), compress="jpeg")


def write_mostly_nodata():
    pixels = load_pixels(SCENE_SIZE)
    pixels[:, :, SCENE_SIZE // 10 :] = 0
    return write_raster("nodata.tif", pixels, nodata=0)


def write_chips():
    stacked_chips = load_pixels(1600).reshape(4, -1, CHIP_SIZE)[:, : CHIP_SIZE * CHIP_COUNT]
    for index, chip in enumerate(np.split(stacked_chips, CHIP_COUNT, axis=1)):
        write_raster(f"chips/{index}.tif", chip)
    return "chips"


@contextmanager
def serve_directory(directory):
    """Yield a loopback HTTP server that supports range requests and records them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(RangeRequestHandler, directory=directory)) as server:
        server.requests, server.failure_count, server.token = [], 0, None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def time_remote_region(model):
    path = write_raster("site/big.tif", load_pixels(REMOTE_SIZE), BANDS_10M, driver="COG")
    with serve_directory("site") as server:
        url = f"http://127.0.0.1:{server.server_port}/big.tif"
        timing = time_upscale(url, "--model", model, "--bounds", *REMOTE_BOUNDS)
    sent_megabytes = sum(byte_count for _, byte_count, _ in server.requests) / 1e6
    print(f"({len(server.requests)} requests, {sent_megabytes:.0f} of {os.path.getsize(path) / 1e6:.0f} MB)")
    return timing


def create_cases(model):
    """Return, by title, a function that writes the input of a case if necessary and returns its timing."""
    upscale = partial(time_upscale, "--model", model)
    return {
        "tiled GeoTIFF": lambda: upscale(SCENE_PATH),
        "with --uncertainty": lambda: upscale(SCENE_PATH, "--uncertainty"),
        "--index ndvi": lambda: upscale(SCENE_PATH, "--index", "ndvi", "--units", "dn"),
        "--rgb to a JPEG": lambda: upscale(SCENE_PATH, "--units", "dn", "-o", "out.jpg"),
        "to Zarr": lambda: upscale(SCENE_PATH, "-o", "out.zarr"),
        "at --scale 50/9": lambda: upscale(SCENE_PATH, "--scale", "50/9"),
        "through the xarray API": lambda: time_command(sys.executable, "-c", XARRAY_SCRIPT, SCENE_PATH, model),
        "through the NumPy API": lambda: time_command(sys.executable, "-c", NUMPY_SCRIPT, SCENE_PATH, model),
        "striped GeoTIFF": lambda: upscale(write_raster("striped.tif", load_pixels(SCENE_SIZE), tiled=False)),
        "JPEG TIFF, 3 bands": lambda: upscale(write_jpeg_tiff()),
        "90% nodata": lambda: upscale(write_mostly_nodata()),
        "1 band": lambda: upscale(write_raster("one.tif", load_pixels(SCENE_SIZE)[:1])),
        f"region of a remote {REMOTE_SIZE}² COG": lambda: time_remote_region(model),
        "zip of ten JP2 bands": lambda: upscale(write_zipped_jp2()),
        "200 bands of 160²": lambda: upscale(write_raster("cube.tif", np.tile(load_pixels(160), (50, 1, 1)))),
        f"{CHIP_COUNT} chips of {CHIP_SIZE}²": lambda: upscale(write_chips(), "-o", "out/"),
        "geosr evaluate": lambda: time_command(*GEOSR_COMMAND, "evaluate", SCENE_PATH, "--model", model),
        "geosr features": lambda: time_command(*GEOSR_COMMAND, "features", SCENE_PATH, "--model", model),
    }


def warm_up(model, titles):
    """Compile the variants of `model` that the cases use. Not every model supports uncertainty and features."""
    source = write_band_files("warmup", 64)
    time_upscale(source, "--model", model)
    time_upscale(source, "--model", model, "--scale", 3)
    if "with --uncertainty" in titles:
        time_upscale(source, "--model", model, "--uncertainty")
    if "geosr features" in titles:
        time_command(*GEOSR_COMMAND, "features", source, "--model", model)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("filters", nargs="*", help="run only the cases whose title contains one of these")
    parser.add_argument("--model", default="default", help="the name or path of a model")
    args, option_filters = parser.parse_known_args()  # a filter may look like an option, as --index does
    filters = args.filters + option_filters
    model = os.path.abspath(args.model) if os.path.isfile(args.model) else args.model
    cases = create_cases(model)
    titles = [title for title in cases if not filters or any(substring in title for substring in filters)]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        warm_up(model, titles)
        write_raster(SCENE_PATH, load_pixels(SCENE_SIZE), BANDS_10M)
        print(f"| {SCENE_SIZE}² x 4 bands at x4, unless stated | s | MB |\n|---|---|---|")
        for title in titles:
            seconds, megabytes = cases[title]()
            print(f"| {title} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
