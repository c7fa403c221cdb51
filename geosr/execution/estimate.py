"""Estimates of the size and the duration of a job, from rendering a few of its blocks."""

import math
import shutil
import time
from dataclasses import dataclass, replace

import numpy as np

from ..engine.render import render_window
from ..engine.runtime import start_runtime
from ..errors import OutputError
from ..grid import BLOCK_SIZE, Window
from ..options import Hardware
from ..plan.plan import Plan
from ..plan.steps import Blend
from .chunks import Chunks, render_blocks

# As fractions of the height and the width of the output.
SAMPLE_POSITIONS = ((0.5, 0.5), (0.15, 0.15), (0.85, 0.85), (0.15, 0.85), (0.85, 0.15))
VALUES_PER_NETWORK_PIXEL = 200  # about this many output values take as long to encode as one pixel takes to infer


@dataclass(frozen=True)
class Estimate:
    output_bytes: int
    disk_bytes: int  # at the peak, when the chunks are still beside the output
    seconds: float


def _get_overview_factor(chunks: Chunks) -> float:
    return 4 / 3 if chunks.outputs[0].format.count_levels(chunks.plan.window.shape) > 1 else 1


def compute_uncompressed_size(chunks: Chunks) -> int:
    bytes_per_pixel = sum(len(output.source_bands) * np.dtype(output.plan.dtype).itemsize for output in chunks.outputs)
    return round(chunks.plan.window.area * bytes_per_pixel * _get_overview_factor(chunks))


def _select_sample_windows(full_window: Window) -> list[Window]:
    height, width = full_window.shape
    corners = {(int(height * y) // BLOCK_SIZE, int(width * x) // BLOCK_SIZE) for y, x in SAMPLE_POSITIONS}
    blocks = (Window(row, row + 1, column, column + 1).scale_up(BLOCK_SIZE) for row, column in sorted(corners))
    return [block.intersect_window(full_window) for block in blocks]


def estimate_job(chunks: Chunks, hardware: Hardware) -> Estimate:
    plan, full_window = chunks.plan, Window.from_shape(chunks.plan.window.shape)
    runtime = start_runtime(replace(hardware, device="cuda") if hardware.uses_multiple_gpus else hardware, plan)
    samples = _select_sample_windows(full_window)
    render_window(plan, Window(0, 1, 0, 1).translate_window(samples[0].top, samples[0].left), runtime)  # warm-up
    start_time = time.process_time()
    sample_bytes = sum(
        sum(map(len, parts))
        for window in samples
        for key, parts in render_blocks(chunks, window, runtime)
        if key.block.level == 0 and not key.is_downsampled
    )
    sample_seconds = time.process_time() - start_time
    cost_ratio = _compute_cost(plan, list(map(chunks.get_window, chunks))) / _compute_cost(plan, samples)
    area_ratio = full_window.area / sum(window.area for window in samples)
    output_bytes = round(sample_bytes * area_ratio * _get_overview_factor(chunks))
    disk_bytes = chunks.outputs[0].format.disk_copy_count * output_bytes
    return Estimate(output_bytes, disk_bytes, sample_seconds * cost_ratio / runtime.thread_count)


def _compute_cost(plan: Plan, windows: list[Window]) -> float:
    """Return the cost of rendering each of `windows` separately, in pixels through a network."""
    cost = sum(window.area for window in windows) * len(plan.bands) / VALUES_PER_NETWORK_PIXEL
    for window in windows:
        tile_ranges = {
            (step.tiling, step.tiling.find_tile_range(step_window))
            for pipeline in plan.pipelines
            for step, step_window in pipeline.pixels.traverse_steps(window)
            if isinstance(step, Blend)
        }
        tiles = {(tiling, tile) for tiling, tile_range in tile_ranges for tile in tile_range.split_window(1, 1)}
        cost += sum(math.prod(tiling.padded_shape) for tiling, _ in tiles)
    return cost


def check_disk_space(chunks: Chunks, hardware: Hardware) -> None:
    """Raise OutputError if the job will not fit. Blocks are sampled only if it would not fit uncompressed."""
    existing_bytes = sum(path.stat().st_size for path in chunks.directory.glob("*.chunk"))
    available_bytes = shutil.disk_usage(chunks.directory).free + existing_bytes
    if available_bytes >= chunks.outputs[0].format.disk_copy_count * compute_uncompressed_size(chunks):
        return
    if available_bytes < (required_bytes := estimate_job(chunks, hardware).disk_bytes):
        raise OutputError(
            f"{chunks.directory.parents[1]} has too little disk space: about {format_byte_count(required_bytes)} "
            f"is needed and {format_byte_count(available_bytes)} is free."
        )


def format_byte_count(byte_count: float) -> str:
    exponent = min(int(math.log10(max(byte_count, 1))) // 3, 4)
    return f"{byte_count / 1000**exponent:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[exponent]}"
