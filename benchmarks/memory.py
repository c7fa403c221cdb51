"""Measure peak memory on ten times the pixels, and on a TIFF that is stored as one strip.

python benchmarks/memory.py [--side N] [--only growth|strip] [geosr options]
"""

import argparse
import tempfile
from contextlib import chdir

from common import BANDS_10M, load_pixels, time_upscale, write_raster

PIXEL_COUNT_RATIO = 10
STRIP_ARGUMENTS = ("--model", "bicubic", "--scale", 2, "--threads", 32)


def compare_sizes(pixels, large_path, small_size, geosr_options):
    """Compare `large_path`, which stores `pixels`, with a crop of `small_size` pixels."""
    time_upscale(write_raster("warmup.tif", pixels[:, :128, :128], BANDS_10M), *geosr_options)
    small_path = write_raster("small.tif", pixels[:, :small_size, :small_size], BANDS_10M)
    small_timing, large_timing = time_upscale(small_path, *geosr_options), time_upscale(large_path, *geosr_options)
    for size, timing in ((small_size, small_timing), (pixels.shape[1], large_timing)):
        print(f"{size}²: {timing.seconds:.0f} s, {timing.megabytes:.0f} MB", flush=True)
    time_ratio = large_timing.seconds / small_timing.seconds
    memory_ratio = large_timing.megabytes / small_timing.megabytes
    print(f"{time_ratio:.1f}x the time, {memory_ratio:.2f}x the memory")


def compare_layouts(pixels, tiled_path):
    """Compare `tiled_path`, which stores `pixels`, with a file of one strip."""
    strip_path = write_raster("strip.tif", pixels, BANDS_10M, tiled=False, blockysize=pixels.shape[1])
    tiled_megabytes = time_upscale(tiled_path, *STRIP_ARGUMENTS).megabytes
    strip_megabytes = time_upscale(strip_path, *STRIP_ARGUMENTS).megabytes
    print(
        f"32 threads: {tiled_megabytes:.0f} MB from tiles, "
        f"{strip_megabytes:.0f} MB from one strip of {pixels.nbytes / 1e6:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--side", type=int, default=2048, dest="size", help="of the smaller scene, in pixels")
    parser.add_argument("--only", choices=["growth", "strip"])
    args, geosr_options = parser.parse_known_args()
    pixels = load_pixels(round(args.size * PIXEL_COUNT_RATIO**0.5))
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        large_path = write_raster("large.tif", pixels, BANDS_10M)
        if args.only != "strip":
            compare_sizes(pixels, large_path, args.size, geosr_options)
        if args.only != "growth":
            compare_layouts(pixels, large_path)


if __name__ == "__main__":
    main()
