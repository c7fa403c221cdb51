"""The dask graph of a job, and the scheduler that runs it in this process."""

import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from ..engine.runtime import Runtime, start_runtime
from ..engine.tile_cache import TileCache
from ..options import Hardware
from ..output.base import Output
from ..output.pyramid import Block
from ..plan.plan import Plan
from .assembly import assemble_output
from .chunks import Chunks, ProgressCallback, ignore_progress, write_chunk

THREADS_PER_CHUNK = 4  # threads share the tiles of a chunk, so few chunks need to be in memory at once
Graph = dict[str, Any]
GetRuntime = Callable[[Plan], Runtime]


def build_job_graph(
    chunks: Chunks,
    pending_chunks: list[Block],
    outputs: Sequence[Output],
    get_runtime: GetRuntime,
    on_progress: ProgressCallback = ignore_progress,
) -> Graph:
    """Return a task for each pending chunk, and a task for each output that depends on all of them.

    `get_runtime` is called in the process that runs a task. Tasks return nothing, because pixels stay on disk.
    """
    token = uuid.uuid4().hex
    chunk_tasks: Graph = {
        f"chunk-{token}-{chunk.row:05}-{chunk.column:05}": (
            partial(_run_chunk_task, chunks, chunk, get_runtime, on_progress),
        )
        for chunk in pending_chunks
    }
    return chunk_tasks | {
        f"{output.role}-{token}": (partial(_run_assembly_task, chunks, output, get_runtime), list(chunk_tasks))
        for output in outputs
    }


def _run_chunk_task(chunks: Chunks, chunk: Block, get_runtime: GetRuntime, on_progress: ProgressCallback) -> None:
    write_chunk(chunks, chunk, get_runtime(chunks.plan), on_progress)


def _run_assembly_task(chunks: Chunks, output: Output, get_runtime: GetRuntime, _chunk_results: object) -> None:
    assemble_output(chunks, output, get_runtime(chunks.plan).pool)


class Scheduler(Protocol):
    def get_backend_signature(self, plan: Plan) -> str: ...

    def run_job(
        self, chunks: Chunks, pending_chunks: list[Block], outputs: Sequence[Output], on_progress: ProgressCallback
    ) -> None: ...


@dataclass(frozen=True)
class LocalScheduler:
    """Runs jobs on threads. One more chunk is open than is computed, so that reading overlaps computation."""

    hardware: Hardware
    tile_cache: TileCache | None = None  # for outputs that have tiles in common

    def get_backend_signature(self, plan: Plan) -> str:
        return start_runtime(self.hardware, plan).get_backend_signature(plan)

    def run_job(
        self, chunks: Chunks, pending_chunks: list[Block], outputs: Sequence[Output], on_progress: ProgressCallback
    ) -> None:
        runtime, cancellation = start_runtime(self.hardware, chunks.plan), threading.Event()
        slot_count = max(runtime.thread_count // THREADS_PER_CHUNK, 1)
        runtime = replace(runtime, tile_cache=self.tile_cache, compute_slot=threading.Semaphore(slot_count))

        def report_unless_cancelled(value_count: int) -> None:
            if cancellation.is_set():
                raise CancelledError
            on_progress(value_count)

        graph = build_job_graph(chunks, pending_chunks, outputs, lambda plan: runtime, report_unless_cancelled)
        run_graph(graph, min(slot_count + 1, runtime.thread_count, len(pending_chunks)), cancellation)


def run_graph(graph: Graph, max_concurrency: int, cancellation: threading.Event) -> Sequence[Any]:
    """Return the result of every task. An error or a signal sets `cancellation`, which running tasks poll."""
    import dask.local
    import dask.threaded

    if max_concurrency <= 1:  # on this thread, where GDAL has already loaded its CRS tables
        return dask.local.get_sync(graph, list(graph))
    with ThreadPoolExecutor(max_concurrency, "geosr-task") as pool:
        try:
            return dask.threaded.get(graph, list(graph), pool=pool)
        except BaseException:
            cancellation.set()
            raise
