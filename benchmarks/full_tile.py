"""Time a whole Sentinel-2 tile and validate the output.

python benchmarks/full_tile.py [--side N] [--bands 4] [--jp2] [geosr options]
"""

import argparse
import os
import tempfile
from contextlib import chdir

import numpy as np
import rasterio
from common import BANDS_10M, GEOSR_COMMAND, JP2_OPTIONS, time_command, time_upscale, write_band_files
from rio_cogeo import cog_validate

OUTPUT_PATH = "out.tif"
CORNER_SIZE_METRES = 1000


def read_output_corner(size, **open_options):
    """Return the `size` x `size` pixels at the bottom right of the output."""
    with rasterio.open(OUTPUT_PATH, **open_options) as dataset:
        height, width = dataset.shape
        return dataset.read(window=((height - size, height), (width - size, width)))


def upscale_corner(source, geosr_options):
    """Return the pixels of a run on only the bottom right corner of `source`."""
    with rasterio.open(OUTPUT_PATH) as dataset:
        right, bottom = dataset.bounds.right, dataset.bounds.bottom
    bounds = right - CORNER_SIZE_METRES, bottom, right, bottom + CORNER_SIZE_METRES
    time_upscale(source, *geosr_options, "--bounds", *bounds, "-o", "corner.tif")
    with rasterio.open("corner.tif") as dataset:
        return dataset.read()


def validate_output(source, geosr_options):
    """Assert that the output is a COG whose last corner matches a run on that corner, also in its overviews."""
    assert cog_validate(OUTPUT_PATH, strict=True, quiet=True) == (True, [], [])
    expected = upscale_corner(source, geosr_options)
    size = expected.shape[2]
    actual = read_output_corner(size)
    assert np.abs(actual.astype(float) - expected).max() <= 1
    block_means = actual.reshape(-1, size // 2, 2, size // 2, 2).mean((2, 4))
    assert np.abs(block_means - read_output_corner(size // 2, overview_level=0)).max() <= 1
    with rasterio.open(OUTPUT_PATH) as dataset:
        last_level = len(dataset.overviews(1)) - 1
    assert read_output_corner(1, overview_level=last_level).min() > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--side", type=int, default=10980, dest="size", help="of the scene, in 10 m pixels")
    parser.add_argument("--bands", type=int, choices=[4, 10], default=10)
    parser.add_argument("--jp2", action="store_true", help="lossless in blocks of 1024, as ESA's 10 m bands are")
    args, geosr_options = parser.parse_known_args()
    if args.bands == 4:
        geosr_options += ["--bands", ",".join(BANDS_10M)]
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        time_upscale(write_band_files("warmup", 64), *geosr_options)
        source = write_band_files("tile", args.size, **(JP2_OPTIONS if args.jp2 else {}))
        seconds, megabytes = time_upscale(source, *geosr_options, "-o", OUTPUT_PATH)
        gigabytes = os.path.getsize(OUTPUT_PATH) / 1e9
        print(f"{args.size}², {args.bands} bands: {seconds:.0f} s, {megabytes:.0f} MB, {gigabytes:.1f} GB", flush=True)
        validate_output(source, geosr_options)
        print(f"valid; the report takes {time_command(*GEOSR_COMMAND, 'compare', source, OUTPUT_PATH).seconds:.0f} s")


if __name__ == "__main__":
    main()
