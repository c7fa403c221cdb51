"""Check and time everything that a GPU does: python benchmarks/gpu.py [--device cuda] [--side 10980].

It needs only Python 3.12, torch 2.11, numpy, affine, safetensors, msgspec and platformdirs. Where geosr's other
dependencies and rio-cogeo are installed, it also times whole commands from disk to disk.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))
from geosr.arrays.numpy_source import create_array_scene
from geosr.engine.render import render_subwindows, render_window, stack_bands
from geosr.engine.runtime import start_runtime
from geosr.grid import Window, compute_block_means
from geosr.heuristics.roles import assign_roles
from geosr.models.registry import ModelSet, load_model
from geosr.options import Hardware, Options
from geosr.plan.builder import make_plan

SAMPLE_PIXELS = np.load(ROOT / "benchmarks" / "sample.npz")["pixels"]
MODELS = ModelSet(*(load_model(ROOT / "weights" / f"{name}.safetensors") for name in ("default", "guided")))
BANDS_10M, BANDS_20M = ("B02", "B03", "B04", "B08"), ("B05", "B06", "B07", "B8A", "B11", "B12")
MAX_LOSS_DB = 0.02
LIMITED_MEMORY_BYTES = 5e8


def create_plan(pixels, scale, has_20m_bands=False):
    """The 20 m bands are subsampled from the 10 m ones, which takes as long to upscale as real ones."""
    scene = create_array_scene("sample", pixels, BANDS_10M)
    if has_20m_bands:
        coarse_scene = create_array_scene("sample", pixels[[2, 3, 3, 3, 2, 1], ::2, ::2], BANDS_20M)
        scene = scene.with_bands(scene.bands + coarse_scene.bands)
    return make_plan(assign_roles(scene), Options(scale), MODELS)


def create_runtime(device, precision="auto"):
    return start_runtime(Hardware(device, precision, "torch", os.cpu_count()))


def compute_psnr(device, precision="auto"):
    truth = SAMPLE_PIXELS.astype("float32")
    plan = create_plan(compute_block_means(truth, 2), 2)
    rendered = render_window(plan, Window.from_shape(truth.shape[1:]), create_runtime(device, precision))
    return -10 * np.log10(np.mean((stack_bands(rendered.bands, plan.bands) - truth) ** 2))


def check_device(device):
    """Compare each precision with the CPU. On CUDA, also check synchronization and running out of memory."""
    reference_psnr = compute_psnr("cpu", "float32")
    for precision in ("float32", "bfloat16", "float16") if device != "cpu" else ("bfloat16",):
        loss_db = reference_psnr - compute_psnr(device, precision)
        print(f"{precision}: {loss_db:+.4f} dB lost")
        assert loss_db < MAX_LOSS_DB
    if not (backend := create_runtime(device).backend).is_cuda:
        return
    torch.cuda.set_sync_debug_mode("error")  # waiting for the event of a download does not count
    compute_psnr(device)
    torch.cuda.set_sync_debug_mode("default")
    torch.cuda.empty_cache()
    max_batch_pixels, total_bytes = backend.max_batch_pixels, torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(LIMITED_MEMORY_BYTES / total_bytes, device)
    assert reference_psnr - compute_psnr(device, "float32") < MAX_LOSS_DB
    assert backend.max_batch_pixels < max_batch_pixels
    torch.cuda.set_per_process_memory_fraction(1.0, device)
    backend.max_batch_pixels = max_batch_pixels
    print("no host synchronization; a smaller batch after running out of memory")


def time_scene(device, size, scale, has_20m_bands, print_profile):
    """Time from arrays to uncompressed pixels on the host, two chunks at a time."""
    padding = (0, max(size - SAMPLE_PIXELS.shape[1], 0))
    pixels = np.pad(SAMPLE_PIXELS, [(0, 0), padding, padding], "symmetric")[:, :size, :size]
    plan, runtime = create_plan(pixels, scale, has_20m_bands), create_runtime(device)
    chunks = Window.from_shape(plan.grid.shape).split_window(Hardware.chunk * scale, Hardware.chunk * scale)

    def render_chunk(chunk):
        deque(render_subwindows(plan, chunk, runtime, lambda rendered: rendered.copy_to_host().window), 0)

    render_chunk(chunks[-1])  # warm-up
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(render_chunk, chunks))
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    label = f"{size}², {'ten' if has_20m_bands else 'four'} bands at x{scale}"
    print(f"{label}, uncompressed: {seconds:.1f} s, {cpu_seconds:.1f} CPU-s")
    if print_profile:
        config = torch.profiler._ExperimentalConfig(profile_all_threads=True)
        with torch.profiler.profile(experimental_config=config) as profiler:
            render_chunk(chunks[0])
        print(profiler.key_averages().table("self_device_time_total", row_limit=25))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--side", type=int, default=10980)
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    check_device(args.device)
    time_scene(args.device, args.side, 4, False, args.profile)
    time_scene(args.device, args.side, 2, True, args.profile)
    if args.device != "cpu" and find_spec("rio_cogeo"):
        for arguments in (["--bands", "4", "--scale", "4"], ["--scale", "2"]):
            script = ROOT / "benchmarks" / "full_tile.py"
            subprocess.run([sys.executable, script, *arguments, "--device", args.device], check=True)
