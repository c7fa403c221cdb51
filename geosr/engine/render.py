"""Rendering of a plan to pixels in the output's data type, for files, arrays, evaluation and reports."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import ModelError
from ..grid import Window
from ..namespace import Array, get_array_namespace
from ..plan.pipeline import Pipeline
from ..plan.plan import Plan
from ..plan.steps import Step
from ..scene.bands import Band, PixelSource
from .rounding import PORTABLE_DTYPES, convert_stored_values, convert_to_dtype, truncate_mantissa
from .runtime import Runtime, create_numpy_runtime
from .step_executor import StepExecutor

ROUNDING_ERROR = 12**-0.5  # the RMS error of rounding to integers
QUEUED_TASKS_PER_THREAD = 6  # enough that a slow task leaves no core idle, and few enough to hold their results
DownloadArrays = Callable[[Sequence[Array]], list[np.ndarray]]


@dataclass(frozen=True)
class RenderedWindow:
    """A window of the output, with each band in its output data type."""

    window: Window
    bands: dict[Band, Array]
    errors: dict[Band, Array]  # float32; empty unless the plan has errors
    valid: Array | None  # the output's mask band, if it has one
    # Copies these arrays, or arrays derived from them, to the host. Raises ModelError if the model failed.
    download_arrays: DownloadArrays = list

    def copy_to_host(self) -> "RenderedWindow":
        """Return this window as NumPy arrays."""
        masks = [] if self.valid is None else [self.valid]
        arrays = iter(self.download_arrays([*self.bands.values(), *self.errors.values(), *masks]))
        bands, errors = ({band: next(arrays) for band in planes} for planes in (self.bands, self.errors))
        return RenderedWindow(self.window, bands, errors, next(arrays, None))


def render_window(plan: Plan, window: Window, runtime: Runtime, source: PixelSource | None = None) -> RenderedWindow:
    """Return `window` of the output as NumPy arrays. If given, `source` replaces the sources of the bands."""
    all_bands = [band for pipeline in plan.pipelines for band in pipeline.bands]
    error_bands = [band for band in all_bands if plan.with_errors and band.kind == "continuous"]
    result = RenderedWindow(
        window,
        {band: np.empty(window.shape, plan.get_storage(band).dtype) for band in all_bands},
        {band: np.empty(window.shape, np.float32) for band in error_bands},
        np.empty(window.shape, bool) if plan.valid_mask or plan.has_mask_band else None,
    )

    def copy_subwindow(rendered: RenderedWindow) -> None:
        rendered, slices = rendered.copy_to_host(), rendered.window.to_slices(window)
        for planes, parts in ((result.bands, rendered.bands), (result.errors, rendered.errors)):
            for band, part in parts.items():
                planes[band][slices] = part
        if result.valid is not None:
            result.valid[slices] = rendered.valid

    deque(render_subwindows(plan, window, runtime, copy_subwindow, source), 0)
    return result


def render_subwindows[T](
    plan: Plan,
    window: Window,
    runtime: Runtime,
    consume: Callable[[RenderedWindow], T],
    source: PixelSource | None = None,
) -> Generator[T, None, None]:
    """Yield the results of `consume`, other than None, for each pipeline and each subwindow of `window`.

    `consume` runs on the thread that rendered the subwindow, and receives arrays that are still on the device.
    """
    subwindows = window.split_window(runtime.backend.subwindow_size, runtime.backend.subwindow_size)
    mask_executor = StepExecutor([plan.valid_mask], subwindows, runtime, source)
    for pipeline in plan.pipelines:
        executor = StepExecutor([pipeline.pixels, pipeline.errors, pipeline.exact], subwindows, runtime, source)
        render_subwindow = partial(_render_subwindow, plan, pipeline, executor, mask_executor, consume)
        futures: deque[Future[T | None]] = deque()
        try:
            with runtime.compute_slot:
                for future in _submit_tasks(executor, subwindows, render_subwindow, runtime):
                    futures.append(future)
                    yield from _pop_results(futures, QUEUED_TASKS_PER_THREAD * runtime.thread_count)
            yield from _pop_results(futures, 0)
        finally:
            for future in futures:
                future.cancel()


def _submit_tasks[T](
    executor: StepExecutor, subwindows: Sequence[Window], render_subwindow: Callable[[Window], T], runtime: Runtime
) -> Iterator[Future[T | None]]:
    """Submit the batches of tiles, and each subwindow once its batches have run."""
    store = executor.tile_store
    batch_futures: dict[int, list[Future[T | None]]] = defaultdict(list)
    for index, batches in enumerate(store.schedule_batches(len(subwindows), runtime.lookahead)):
        for batch in batches:
            future: Future[T | None] = runtime.pool.submit(store.run_batch, batch, executor.compute_step)
            batch_futures[batch.first_use.subwindow_index].append(future)
            yield future
        wait(batch_futures.pop(index, ()))  # waiting inside the pool would take a thread from other chunks and scenes
        yield runtime.pool.submit(render_subwindow, subwindows[index])


def _pop_results[T](futures: deque[Future[T | None]], max_remaining: int) -> Iterator[T]:
    while len(futures) > max_remaining:
        if (result := futures.popleft().result()) is not None:
            yield result


def _render_subwindow[T](
    plan: Plan,
    pipeline: Pipeline,
    executor: StepExecutor,
    mask_executor: StepExecutor,
    consume: Callable[[RenderedWindow], T],
    window: Window,
) -> T:
    floats = executor.compute_step(pipeline.pixels, window)
    errors = _compute_errors(plan, pipeline, floats, executor, window)
    valid = None
    if plan.valid_mask:
        valid = executor.backend.upload_array(~np.isnan(mask_executor.compute_step(plan.valid_mask, window)[0]))
    elif plan.has_mask_band:
        valid = ~get_array_namespace(floats).isnan(floats[0])
    bands = _convert_bands(plan, pipeline, floats, executor, window)  # last, because it overwrites `floats`
    rendered = RenderedWindow(window, bands, errors, valid, partial(_download_and_check, executor))
    if any(plan.get_storage(band).dtype not in PORTABLE_DTYPES for band in bands):
        rendered = rendered.copy_to_host()
        for band, values in rendered.bands.items():
            rendered.bands[band] = values.astype(plan.get_storage(band).dtype, copy=False)
    return consume(rendered)


def _download_and_check(executor: StepExecutor, arrays: Sequence[Array]) -> list[np.ndarray]:
    downloaded = executor.backend.download_arrays([*arrays, *executor.tile_store.take_output_sums()])
    if not all(map(math.isfinite, downloaded[len(arrays) :])):
        raise ModelError(
            "The model gave values that are not finite; try --precision float32, or check the input's units."
        )
    return downloaded[: len(arrays)]


def _compute_errors(
    plan: Plan, pipeline: Pipeline, floats: Array, executor: StepExecutor, window: Window
) -> dict[Band, Array]:
    if not plan.with_errors or pipeline.bands[0].kind != "continuous":
        return {}
    nan_or_zero = 0 * floats  # pixels that were only copied have no error, and nodata stays nodata
    if not pipeline.errors:
        return dict(zip(pipeline.bands, nan_or_zero, strict=True))
    xp, model_errors, errors = get_array_namespace(floats), executor.compute_step(pipeline.errors, window), {}
    for band, model_error, mask in zip(pipeline.bands, model_errors, nan_or_zero, strict=True):
        rounding_error = 0 if np.dtype(plan.get_storage(band).dtype).kind == "f" else ROUNDING_ERROR
        errors[band] = truncate_mantissa(xp.hypot(model_error, mask + rounding_error))
    return errors


def _convert_bands(
    plan: Plan, pipeline: Pipeline, floats: Array, executor: StepExecutor, window: Window
) -> dict[Band, Array]:
    if not pipeline.exact:
        planes = zip(pipeline.bands, floats, strict=True)
        return {band: convert_to_dtype(plane, *plan.get_storage(band)) for band, plane in planes}
    stored_planes = zip(pipeline.bands, executor.compute_step(pipeline.exact, window), np.isnan(floats), strict=True)
    return {
        band: convert_stored_values(values, is_nodata, *plan.get_storage(band), avoid_nodata=band.kind == "continuous")
        for band, values, is_nodata in stored_planes
    }


def read_step(step: Step, window: Window) -> np.ndarray:
    """Return `window` of a `step` that needs no model, as floats."""
    return StepExecutor([step], [window], create_numpy_runtime()).compute_step(step, window)


def stack_bands(planes: dict[Band, np.ndarray], bands: Sequence[Band]) -> np.ndarray:
    return np.stack([planes[band] for band in bands])
