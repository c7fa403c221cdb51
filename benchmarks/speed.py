"""geosr beside its peers on real pixels. Run it on an idle machine.

pip install --no-deps opensr-utils sen2sr
pip install transformers pytorch-lightning omegaconf einops matplotlib scikit-image
python benchmarks/speed.py [--runs 3] [--device cuda]
"""

import argparse
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import BANDS_10M, load_pixels, time_command, time_upscale, write_raster

from geosr import load_model
from geosr.datasets.sensor import degrade_image
from geosr.engine.runtime import start_runtime
from geosr.models.published import CARDS
from geosr.models.weights import save_model
from geosr.network.upscaler import Upscaler
from geosr.options import Hardware

PEER_SCRIPT = """
import opensr_utils
from sen2sr.models.opensr_baseline.cnn import CNNSR
opensr_utils.super_resolve("scene.tif", {}, "peer.tif", factor=4, overwrite=True)
"""
# Each model of the peer, and the models of geosr that are compared with it.
COMPARISONS = {"CNNSR(4, 4, 24, 4, True, False, 6).eval()": ("default", "fast"), "None": ("bicubic",)}


def compare_commands(directory, args):
    """Time whole commands in alternation, so that a change in the machine's speed affects all of them alike."""
    scene_path = write_raster(directory / "scene.tif", load_pixels(2048), BANDS_10M)
    small_path = write_raster(directory / "small.tif", load_pixels(300), BANDS_10M)
    for peer_model, models in COMPARISONS.items():
        commands = {model: partial(time_upscale, scene_path, "-m", model, "--device", args.device) for model in models}
        if args.baseline and "default" in models:
            commands["baseline"] = partial(time_command, args.baseline, "upscale", scene_path, "--overwrite")
        for command in commands.values():
            command()  # compiles
        commands["peer"] = partial(time_command, args.peer_python, "-c", PEER_SCRIPT.format(peer_model), cwd=directory)
        rounds = [[command().seconds for command in commands.values()] for _ in range(args.runs)]
        seconds = dict(zip(commands, map(median, zip(*rounds, strict=True)), strict=True))
        peer_seconds = seconds.pop("peer")
        for name, own_seconds in seconds.items():
            label = f"2048² x 4 bands at x4, {name}"
            print(
                f"| {label} | {own_seconds:.1f} s | {peer_seconds:.1f} s | {peer_seconds / own_seconds:.1f} |",
                flush=True,
            )
    small_seconds = [time_upscale(small_path, "--device", args.device).seconds for _ in range(args.runs + 1)]
    print(f"| 300² x 4 bands at x4 | {median(small_seconds[1:]):.1f} s | | |")


def compare_sharpening(directory, args):
    """The pan band is the mean of the bands, which are then degraded by 4."""
    truth = load_pixels(4096)
    bands = write_raster(
        directory / "bands.tif", degrade_image(truth.astype("float32"), 4).astype("uint16"), BANDS_10M, 40
    )
    pan = write_raster(directory / "pan.tif", truth.mean(0, keepdims=True).astype("uint16"))
    creation_options = "COMPRESS=DEFLATE", "PREDICTOR=YES", "LEVEL=1", "NUM_THREADS=ALL_CPUS"
    gdal_options = [
        "-threads",
        "ALL_CPUS",
        "-of",
        "COG",
        *(word for option in creation_options for word in ("-co", option)),
    ]
    commands = {
        "sharpened": partial(time_upscale, bands, "--sharpen-with", pan, "--device", args.device),
        "a plain run": partial(time_upscale, bands, "--device", args.device),
        "gdal_pansharpen": partial(
            time_command, "gdal_pansharpen.py", *gdal_options, pan, bands, directory / "gdal.tif"
        ),
    }
    timings = {name: [command().seconds for _ in range(args.runs + 1)] for name, command in commands.items()}
    seconds = {name: median(values[1:]) for name, values in timings.items()}  # the first run compiles
    own_seconds = seconds.pop("sharpened")
    for name, peer_seconds in seconds.items():
        label = f"1024² x 4 bands sharpened x4, beside {name}"
        print(f"| {label} | {own_seconds:.1f} s | {peer_seconds:.1f} s | {peer_seconds / own_seconds:.2f} |")


def measure_throughput(run_tiles, tiles, run_count):
    """Return thousands of input pixels per second, after one warm-up run."""
    seconds = []
    for _ in range(run_count + 1):
        start_time = time.perf_counter()
        run_tiles(tiles)
        seconds.append(time.perf_counter() - start_time)
    return tiles[:, 0].size / median(seconds[1:]) / 1000


def run_on_runtime(runtime, spec, tiles):
    backend = runtime.backend
    value_ranges = backend.upload_array(np.zeros((1, 4, 2), "float32"))

    def run_batch(batch):
        return backend.download_arrays([runtime.run_model(spec, backend.upload_array(batch), value_ranges)])

    list(runtime.pool.map(run_batch, np.split(tiles, len(tiles) // math.prod(backend.batch_shape))))


def compare_published_network(directory, args):
    """Both networks have random weights, on which speed does not depend."""
    from transformers import Swin2SRConfig, Swin2SRForImageSuperResolution

    card, device = CARDS["sen2venus-x4"], args.device
    save_model(path := directory / "published.safetensors", Upscaler(card.architecture, card.statistics), card)
    spec, tiles = load_model(path).create_inference_spec(4), np.tile(load_pixels(64).astype("float32"), (64, 1, 1, 1))
    sizes = {"embed_dim": 90, "depths": [6] * 4, "num_heads": [6] * 4, "window_size": 16, "mlp_ratio": 2.0}
    config = Swin2SRConfig(num_channels=4, upscale=4, upsampler="pixelshuffledirect", **sizes)
    peer = Swin2SRForImageSuperResolution(config).eval().to(device)

    @torch.inference_mode()
    def run_peer(batch):
        return peer(torch.from_numpy(batch / 1e4).to(device))[0].cpu()

    batch_sizes = (1,) if device == "cpu" else (1, 4, 16, 64)
    peer_rate = max(measure_throughput(run_peer, tiles[:batch_size], args.runs) for batch_size in batch_sizes)
    for precision in dict.fromkeys(["float32", start_runtime(Hardware(device)).backend.half_precision]):
        runtime = start_runtime(Hardware(device, precision))
        own_tiles = tiles[: 4 * runtime.thread_count] if device == "cpu" else tiles
        own_rate = measure_throughput(partial(run_on_runtime, runtime, spec), own_tiles, args.runs)
        label = f"Published-size network, {precision}"
        print(f"| {label} | {own_rate:.1f} kpx/s | {peer_rate:.1f} kpx/s | {own_rate / peer_rate:.1f} |", flush=True)


BENCHMARKS = {"commands": compare_commands, "sharpening": compare_sharpening, "network": compare_published_network}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=BENCHMARKS)
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has opensr-utils")
    parser.add_argument("--baseline", help="another release's geosr executable, to time in the same run")
    args = parser.parse_args()
    print("| Work | geosr | Peer | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in [args.only] if args.only else BENCHMARKS:
            BENCHMARKS[name](Path(temporary_directory), args)
