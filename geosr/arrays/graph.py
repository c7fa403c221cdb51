"""Building the dask graph of an `ArrayJob`.

The graph has one task that plans each date, and one that renders each date, pipeline and chunk. A render task returns
a list of planes, from which one dask array is extracted for each output band.
"""

import uuid
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.array.core import normalize_chunks
from dask.highlevelgraph import HighLevelGraph

from ..engine.inputs import find_read_windows
from ..grid import Window
from ..plan.pipeline import Pipeline
from ..plan.plan import Plan, Storage
from ..scene.pixels import MAX_ISLAND_SIZE
from .dask_source import BlockId, DaskSource
from .job import ArrayJob, DatePlan


class LazyBands(NamedTuple):
    """One dask array for each output band, with shape (..., rows, columns)."""

    pixels: list[dask.array.Array]
    errors: list[dask.array.Array]  # empty unless the job computes errors


def build_graph(job: ArrayJob, template: Plan) -> LazyBands:
    """Return the output bands of `job` as lazy arrays. `template` is the result of `job.make_template_plan`."""
    token = uuid.uuid4().hex
    job_key, plan_name = f"geosr-job-{token}", f"geosr-plan-{token}"
    input_arrays = job.cube.get_dask_arrays()
    date_indexes = list(np.ndindex(job.cube.date_shape))
    storages = [template.get_storage(band) for band in template.bands]

    chunk_size = max(int(job.hardware.chunk * template.scale), 1)
    date_chunks = [1] * len(job.cube.date_shape)
    chunks = normalize_chunks((*date_chunks, chunk_size, chunk_size), (*job.cube.date_shape, *template.grid.shape))
    chunk_positions = np.ndindex(*map(len, chunks[-2:]))
    chunk_windows = Window.from_shape(template.grid.shape).split_window(chunk_size, chunk_size)
    windows_by_position = dict(zip(chunk_positions, chunk_windows, strict=True))

    planning_tasks: dict[Any, Any] = {job_key: (partial(_get_job, job),)}
    for date_index in date_indexes:
        plan_date = partial(ArrayJob.plan_date, result_storages=storages, date_index=date_index)
        planning_tasks[plan_name, 0, *date_index] = (plan_date, job_key)

    pixels_by_position, errors_by_position = {}, {}
    for pipeline_index, pipeline in enumerate(template.pipelines):
        render_name = f"geosr-render{pipeline_index}-{token}"
        band_positions = [template.bands.index(band) for band in pipeline.bands]
        pipeline_storages = {position: storages[position] for position in band_positions}
        render_tasks = {}
        for chunk_position, window in windows_by_position.items():
            blocks = _predict_input_blocks(pipeline, window, DaskSource(input_arrays, ()))
            render = partial(_render_chunk, pipeline_storages, window, blocks)
            for date_index in date_indexes:
                block_keys = list(map(DaskSource(input_arrays, date_index).get_task_key, blocks))
                plan_key = (plan_name, 0, *date_index)
                render_tasks[render_name, *date_index, *chunk_position] = (render, job_key, plan_key, block_keys)
        graph = HighLevelGraph.from_collections(render_name, planning_tasks | render_tasks, input_arrays)
        plane_lists = dask.array.Array(graph, render_name, chunks, meta=np.empty((0,) * len(chunks)))
        for plane_index, position in enumerate(band_positions):
            pixels_by_position[position] = _extract_plane(plane_lists, plane_index, storages[position].dtype)
            if job.with_errors:
                errors_by_position[position] = _extract_plane(plane_lists, len(band_positions) + plane_index, "float32")

    return LazyBands(
        pixels=[pixels_by_position[position] for position in sorted(pixels_by_position)],
        errors=[errors_by_position[position] for position in sorted(errors_by_position)],
    )


def _predict_input_blocks(pipeline: Pipeline, window: Window, source: DaskSource) -> list[BlockId]:
    """Return the blocks that rendering `window` is expected to read. The task computes any others that it needs."""
    blocks: dict[BlockId, Window] = {}
    for read, input_window in find_read_windows([pipeline.pixels], window).items():
        for band in read.bands:
            if band.grid.shape != source.arrays[0].shape[-2:]:  # a global raster that is wrapped across its seam
                continue
            may_have_collar = band.nodata is None and np.dtype(band.dtype).kind != "f"
            padded_window = input_window.expand_window(MAX_ISLAND_SIZE if may_have_collar else 0)
            for band_index in {band.index, band.alpha_index} - {0}:
                blocks |= source.find_blocks(band_index, padded_window)
    return list(blocks)


def _get_job(job: ArrayJob) -> ArrayJob:
    """Return `job`. As a task, this stores the job in the graph once, where dask does not inspect its fields."""
    return job


def _render_chunk(
    result_storages: dict[int, Storage],
    window: Window,
    blocks: list[BlockId],
    job: ArrayJob,
    date_plan: DatePlan,
    block_pixels: list[np.ndarray],
) -> list[np.ndarray]:
    return job.render_chunk(date_plan, result_storages, window, dict(zip(blocks, block_pixels, strict=True)))


def _extract_plane(plane_lists: dask.array.Array, plane_index: int, dtype: str) -> dask.array.Array:
    """Return the array whose blocks are the planes at `plane_index` in the blocks of `plane_lists`."""
    dimension_count = plane_lists.ndim
    meta = np.empty((0,) * dimension_count, dtype)
    return plane_lists.map_blocks(_get_plane, plane_index, dimension_count, meta=meta)


def _get_plane(planes: list[np.ndarray], plane_index: int, dimension_count: int) -> np.ndarray:
    return np.array(planes[plane_index], copy=None, ndmin=dimension_count)
