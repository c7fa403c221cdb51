"""Scheduling of the batches under some subwindows, so that each runs once and is released after its last use."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..grid import Window
from ..guide.resampling import GuideReader
from ..namespace import Array, copy_array
from ..plan.steps import Blend, Step, TiledInference, find_tilings
from .runtime import Runtime
from .tile_batch import TileBatchRunner
from .tile_cache import BatchResult

ComputeStep = Callable[[Step, Window], Array]


class FirstUse(NamedTuple):
    subwindow_index: int
    depth: int  # the number of models between the batch and the output


@dataclass(eq=False)
class TileBatch:
    tiling: TiledInference
    tile_range: Window
    first_use: FirstUse
    pending_windows: list[Window]  # the parts of its output that are still to be read
    is_empty: bool = False  # all of its input is nodata, so it never runs
    has_run: bool = False
    result: tuple[Window, Array] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class TileStore:
    """Any thread may call `run_batch` and `blend_window`."""

    def __init__(
        self,
        roots: Sequence[Step],
        subwindows: Sequence[Window],
        is_empty: Callable[[Step, Window], bool],
        runtime: Runtime,
    ) -> None:
        self.runtime, self._lock = runtime, threading.Lock()
        self.batches: dict[tuple[TiledInference, Window], TileBatch] = {}
        self._runners: dict[TiledInference, TileBatchRunner] = {}
        self._layout_origins: dict[TiledInference, Window] = {}
        self._unchecked_sums: list[Array] = []
        self._requests: dict[TiledInference, list[tuple[Window, FirstUse]]] = defaultdict(list)
        for index, subwindow in enumerate(subwindows):
            for root in roots:
                self._record_requests(root, subwindow, FirstUse(index, 0))
        # A batch requests windows from the models below it, so outer models are planned first.
        tilings = {tiling for root in roots for tiling in find_tilings(root)}
        for tiling in sorted(tilings, key=lambda tiling: -len(find_tilings(tiling.source))):
            if self._requests[tiling]:
                self._plan_batches(tiling, is_empty)

    def _record_requests(self, step: Step, window: Window, first_use: FirstUse) -> None:
        if isinstance(step, Blend):
            self._requests[step.tiling].append((window, first_use))
            return
        for input_step, input_window in step.get_inputs(window):
            self._record_requests(input_step, input_window, first_use)

    def _split_into_cells(self, tiling: TiledInference, window: Window) -> Iterator[tuple[Window, Window]]:
        """Yield each cell of the batch layout under `window`, and the range of its tiles that `window` needs."""
        origin, (cell_height, cell_width) = self._layout_origins[tiling], self.runtime.backend.batch_shape
        top, bottom, left, right = tile_range = tiling.find_tile_range(window)
        for row in range(top - (top - origin.top) % cell_height, bottom, cell_height):
            for column in range(left - (left - origin.left) % cell_width, right, cell_width):
                cell = Window(row, row + cell_height, column, column + cell_width)
                yield cell, cell.intersect_window(tile_range)

    def _plan_batches(self, tiling: TiledInference, is_empty: Callable[[Step, Window], bool]) -> None:
        requests = self._requests[tiling]
        self._layout_origins[tiling] = tiling.find_tile_range(Window.compute_union(window for window, _ in requests))
        batches: dict[Window, TileBatch] = {}
        for window, first_use in requests:
            for cell, tile_range in self._split_into_cells(tiling, window):
                batch = batches.setdefault(cell, TileBatch(tiling, tile_range, first_use, []))
                batch.tile_range = Window.compute_union([batch.tile_range, tile_range])
                batch.first_use = min(batch.first_use, first_use)
                batch.pending_windows.append(tiling.get_output_window(tile_range).intersect_window(window))
        input_windows = []
        for cell, batch in batches.items():
            self.batches[tiling, cell] = batch
            input_window = tiling.get_input_window(batch.tile_range)
            batch.is_empty = is_empty(tiling.source, input_window)
            if not batch.is_empty:
                input_windows.append(input_window)
                self._record_requests(
                    tiling.source, input_window, batch.first_use._replace(depth=batch.first_use.depth + 1)
                )
        guide_reader = None
        if tiling.guide_input and input_windows:
            guide_window = Window.compute_union(input_windows).scale_up(tiling.spec.scale)
            guide_reader = GuideReader(tiling.guide_input.guide, tiling.guide_input.target_grid, guide_window)
        self._runners[tiling] = TileBatchRunner(tiling, self.runtime, guide_reader)

    def schedule_batches(self, subwindow_count: int, lookahead: int) -> list[list[TileBatch]]:
        """Return the batches to start before each subwindow, `lookahead` subwindows early so that no core waits."""
        start_indices = {
            batch: batch.first_use.subwindow_index - lookahead * (batch.first_use.depth + 1)
            for batch in self.batches.values()
            if not batch.is_empty
        }
        schedule: list[list[TileBatch]] = [[] for _ in range(subwindow_count)]
        for batch in sorted(start_indices, key=start_indices.__getitem__):
            schedule[max(start_indices[batch], 0)].append(batch)
        return schedule

    def run_batch(self, batch: TileBatch, compute_step: ComputeStep) -> None:
        """Run `batch` unless it has run. Concurrent callers wait for one run."""
        tiling, tile_cache = batch.tiling, self.runtime.tile_cache

        def compute_result() -> BatchResult:
            pixels = compute_step(tiling.source, tiling.get_input_window(batch.tile_range))
            result = self._runners[tiling].run_batch(batch.tile_range, pixels)
            # The pixels may be a view of a whole padded batch, which the cache would retain without counting it.
            return result._replace(pixels=copy_array(result.pixels)) if tile_cache else result

        with batch.lock:
            if batch.has_run:
                return
            key = tiling, batch.tile_range
            pixels, output_sum = tile_cache.get_or_compute(key, compute_result) if tile_cache else compute_result()
            with self._lock:
                self._unchecked_sums.append(output_sum)
            batch.result, batch.has_run = (tiling.get_output_window(batch.tile_range), pixels), True

    def blend_window(self, step: Blend, window: Window, compute_step: ComputeStep) -> Array:
        """Return `window` of `step`, which the caller may overwrite."""
        cells = list(self._split_into_cells(step.tiling, window))
        blended = None
        for cell, tile_range in cells:
            batch = self.batches[step.tiling, cell]
            shared_window = step.tiling.get_output_window(tile_range).intersect_window(window)
            part: Array = math.nan
            if not batch.is_empty:
                self.run_batch(batch, compute_step)
                with batch.lock:
                    assert batch.result is not None
                    result_window, pixels = batch.result
                    part = pixels[step.channels.start : step.channels.stop][shared_window.to_slices(result_window)]
                    if len(cells) == len(batch.pending_windows) == 1 and not self.runtime.tile_cache:
                        self._release_window(batch, shared_window)
                        return part  # nothing else will read the result, so it needs no copy
            if blended is None:
                blended = self.runtime.backend.create_zeros((step.band_count, *window.shape))
            destination = blended[shared_window.to_slices(window)]
            destination += part
            with batch.lock:
                self._release_window(batch, shared_window)
        return blended

    @staticmethod
    def _release_window(batch: TileBatch, window: Window) -> None:
        """Drop the result after its last use, or crop it if only a small part must wait for the next row."""
        batch.pending_windows.remove(window)
        if batch.result is None or not batch.pending_windows:
            batch.result = None
            return
        (result_window, pixels), pending_window = batch.result, Window.compute_union(batch.pending_windows)
        if 2 * pending_window.area < result_window.area:
            batch.result = pending_window, copy_array(pixels[pending_window.to_slices(result_window)])

    def take_output_sums(self) -> list[Array]:
        """Return the sum of the output of each batch that has run since the previous call."""
        with self._lock:
            totals, self._unchecked_sums = self._unchecked_sums, []
        return totals
