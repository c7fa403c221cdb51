"""What a GPU run costs the host: python benchmarks/host.py [--side 4096] [--threads N].

The work of the device is replaced by results that were computed beforehand from real pixels: the predicted blocks of
one subwindow and its overviews. Reading, masks, compression, the coarser overviews, chunk files, assembly and the
checksum are real. Kernel launches are not included. To measure how long the GIL is held, compare the sample counts of
`py-spy record` with and without `--gil`, with `--threads 1`.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from common import BANDS_10M, load_pixels, write_raster

from geosr import upscale_file
from geosr.engine import render
from geosr.engine.backends.base import Backend
from geosr.engine.backends.torch_backend import GPU_BATCH_SHAPE, GPU_SUBWINDOW_SIZE
from geosr.engine.tile_store import TileStore
from geosr.output.blocks import BlockEncoder

SCALE = 4


def record_device_results(source):
    """Return what the device would hand to the host for the first subwindow of `source`."""
    results, prepare_levels = [], BlockEncoder.prepare_levels

    def record_levels(encoder, *arguments):
        results.append(prepare_levels(encoder, *arguments))
        return results[-1]

    with patch.object(BlockEncoder, "prepare_levels", record_levels):
        upscale_file(source, scale=SCALE, device="cpu", threads=1)
    return results[0]


def measure_cpu_seconds(source, device_results, thread_count):
    def encode_prepared_window(encoder, rendered):
        return encoder.compress_levels(tuple(range(4)), encoder.get_first_block(rendered.window), *device_results)

    def skip_rendering(plan, pipeline, executor, mask_executor, consume, window):
        return consume(render.RenderedWindow(window, dict.fromkeys(pipeline.bands), {}, None))

    with (
        patch.object(TileStore, "run_batch", lambda *_: None),
        patch.object(render, "_render_subwindow", skip_rendering),
        patch.object(BlockEncoder, "encode_window", encode_prepared_window),
    ):
        start_time = time.process_time()
        upscale_file(source, scale=SCALE, device="cpu", threads=thread_count)
        return time.process_time() - start_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=4096, help="a multiple of 512, and at least 2048")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.multiple(Backend, batch_shape=GPU_BATCH_SHAPE, subwindow_size=GPU_SUBWINDOW_SIZE),
    ):
        small_path, scene_path = (
            write_raster(Path(directory, f"{size}.tif"), load_pixels(size), BANDS_10M, nodata=0)
            for size in (GPU_SUBWINDOW_SIZE // SCALE + 8, args.side)
        )
        with patch.object(Backend, "batch_shape", (1, 1)):
            device_results = record_device_results(small_path)
        cpu_seconds = measure_cpu_seconds(scene_path, device_results, args.threads)
    print(f"{cpu_seconds / args.side**2 * 1e6:.2f} CPU-s for each million input pixels")
