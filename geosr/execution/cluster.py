"""Running a job's graph on dask.distributed: an existing cluster, or a local one with a worker for each GPU."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..engine.runtime import Runtime, get_cpu_count, start_runtime
from ..errors import DeviceError, require_extra
from ..io.location import redact_urls
from ..options import Hardware
from ..output.base import Output
from ..output.pyramid import Block
from ..plan.plan import Plan
from .chunks import Chunks, ProgressCallback
from .graph import build_job_graph

CONNECT_TIMEOUT_SECONDS = 15
FIRST_WORKER_TIMEOUT_SECONDS = 300  # a job queue may be slow to start it
WORKER_LOSS_TIMEOUT_SECONDS = 60  # lets a nanny or a job queue restart a worker
LOOPBACK_HOST = "127.0.0.1"


class ClusterScheduler:
    """A `Scheduler` that submits tasks to a dask client."""

    def __init__(self, client: Any, hardware: Hardware, worker_devices: list[str]) -> None:
        """`worker_devices` has the device of each worker of a local cluster, and is empty for an external cluster."""
        self._client = client
        self._start_runtime = partial(_start_worker_runtime, hardware, worker_devices)

    def get_backend_signature(self, plan: Plan) -> str:
        future = self._client.submit(partial(_get_worker_signature, self._start_runtime, plan), pure=False)
        return next(self._iterate_completed([future])).result()

    def run_job(
        self, chunks: Chunks, pending_chunks: list[Block], outputs: Sequence[Output], report_progress: ProgressCallback
    ) -> None:
        graph = build_job_graph(chunks, pending_chunks, outputs, self._start_runtime)
        # The graph lists the chunk tasks first, in the order of `pending_chunks`.
        value_counts = {key: chunks.count_values(chunk) for key, chunk in zip(graph, pending_chunks, strict=False)}
        futures = self._client.get(graph, list(graph), sync=False)
        try:
            for future in self._iterate_completed(futures):
                report_progress(value_counts.get(future.key, 0))
        finally:
            self._client.cancel(futures)

    def _iterate_completed(self, futures: list[Any]) -> Iterator[Any]:
        """Yield futures as they succeed.

        Raises a task's exception, or DeviceError if the workers are lost, in which case dask would wait forever.
        """
        from distributed import KilledWorker

        pending_futures = set(futures)
        last_worker_time = time.monotonic()
        while pending_futures:
            with suppress(TimeoutError):  # `distributed.wait` works only with the default client
                next(iter(pending_futures)).exception(timeout=1)
            for future in [future for future in pending_futures if future.done()]:
                error = future.exception()
                if isinstance(error, KilledWorker):
                    raise DeviceError("Workers repeatedly died on one chunk; give them more memory, or lower --chunk.")
                if error:
                    raise error
                pending_futures.remove(future)
                yield future
            if self._client.nthreads():
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > WORKER_LOSS_TIMEOUT_SECONDS:
                raise DeviceError(
                    f"The dask cluster has had no workers for {WORKER_LOSS_TIMEOUT_SECONDS} s; "
                    "start some, and run the command again to resume."
                )


@contextmanager
def connect_to_cluster(hardware: Hardware) -> Iterator[ClusterScheduler]:
    """Connect to `hardware.scheduler`, or start a local cluster for the GPUs in `hardware.device`.

    Raises DeviceError if the scheduler is unreachable or gets no worker in time.
    """
    require_extra("distributed", "cluster")
    from distributed import Client

    with ExitStack() as stack:
        address: Any = hardware.scheduler
        worker_devices = [] if address else list_gpu_devices(hardware.device)
        if not address:
            address = stack.enter_context(_start_local_cluster(len(worker_devices)))
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False))
            client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError, TypeError) as error:
            cause = redact_urls(str(error).splitlines()[0])
            raise DeviceError(f"The dask scheduler cannot be reached or has no workers ({cause}).") from None
        yield ClusterScheduler(client, hardware, worker_devices)


def list_gpu_devices(device: str) -> list[str]:
    """Return the distinct devices in `cuda:all` or `cuda:N,M`. Raises DeviceError if one is unavailable."""
    import torch

    from ..engine.backends.torch_backend import resolve_torch_device

    selection = device.removeprefix("cuda:")
    if selection == "all":
        indexes = [str(index) for index in range(max(torch.cuda.device_count(), 1))]
    else:
        indexes = list(dict.fromkeys(selection.split(",")))
    return [str(resolve_torch_device(f"cuda:{index}")) for index in indexes]


def _start_local_cluster(worker_count: int) -> Any:
    """Return a `LocalCluster` whose sockets all listen on loopback only."""
    from distributed import LocalCluster

    any_port = f"{LOOPBACK_HOST}:0"
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=2,
        memory_limit=None,
        silence_logs=logging.ERROR,
        host=LOOPBACK_HOST,
        dashboard_address=None,
        worker_dashboard_address=any_port,
        scheduler_kwargs={"dashboard": False, "dashboard_address": any_port},
    )


def _start_worker_runtime(hardware: Hardware, worker_devices: list[str], plan: Plan) -> Runtime:
    """Local GPU workers divide the machine's cores. A worker of an external cluster uses its own thread count."""
    from distributed import get_worker

    worker = get_worker()
    if worker_devices:
        device = worker_devices[int(worker.name)]
        thread_count = max((hardware.threads or get_cpu_count()) // len(worker_devices), 1)
    else:
        device = hardware.device
        thread_count = hardware.threads or worker.state.nthreads
    return start_runtime(replace(hardware, scheduler=None, device=device, threads=thread_count), plan)


def _get_worker_signature(start_worker_runtime: Callable[[Plan], Runtime], plan: Plan) -> str:
    return start_worker_runtime(plan).get_backend_signature(plan)
