"""Scenes of real pixels at any size, and timing of whole commands."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio

EXAMPLE_BAND_DIRECTORY = Path(__file__).parents[1] / "examples" / "virginia_bands"
EXAMPLE_SIZE = 300
BANDS_10M, BANDS_20M = ("B02", "B03", "B04", "B08"), ("B05", "B06", "B07", "B8A", "B11", "B12")
GEOSR_COMMAND = [sys.executable, "-m", "geosr"]
JP2_OPTIONS = {"suffix": ".jp2", "driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=2)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def load_band(name, size):
    """Return a band of the example, mirrored to cover `size` pixels of 10 m."""
    with rasterio.open(EXAMPLE_BAND_DIRECTORY / f"{name}.tif") as dataset:
        pixels = dataset.read(1)
    size //= EXAMPLE_SIZE // len(pixels)
    return np.pad(pixels, (0, max(size - len(pixels), 0)), "symmetric")[:size, :size]


def load_pixels(size):
    """Return the four 10 m bands."""
    return np.stack([load_band(name, size) for name in BANDS_10M])


def write_raster(path, pixels, names=None, pixel_size=10, **profile):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    count, height, width = pixels.shape
    grid = {"crs": "EPSG:32618", "transform": rasterio.Affine(pixel_size, 0, 400_000, 0, -pixel_size, 4_200_000)}
    layout = {} if "driver" in profile else {"driver": "GTiff", "tiled": True, "compress": "deflate", "zlevel": 1}
    profile = {"count": count, "height": height, "width": width, "dtype": pixels.dtype} | grid | layout | profile
    with rasterio.open(path, "w", **profile) as dataset:
        if names:
            dataset.descriptions = names
        dataset.write(pixels)
    return path


def write_band_files(directory, size, suffix=".tif", **profile):
    for name in BANDS_10M + BANDS_20M:
        pixel_size = 10 if name in BANDS_10M else 20
        write_raster(Path(directory, name + suffix), load_band(name, size)[None], pixel_size=pixel_size, **profile)
    return directory


def time_command(*command, cwd=None):
    """Return the wall time and the peak memory of a process."""
    start_time = time.perf_counter()
    # A direct child would inherit the peak memory of this process, so a fresh interpreter starts it.
    wrapped_command = [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, *map(str, command)]
    process = subprocess.run(wrapped_command, cwd=cwd, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr[-2000:])
    return Timing(time.perf_counter() - start_time, int(process.stdout) / 1000)


def time_upscale(*arguments):
    return time_command(*GEOSR_COMMAND, "upscale", *arguments, "--overwrite", "--quiet")
