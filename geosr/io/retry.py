"""Retries and concurrency for remote reads."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from ..errors import ReadError, UnrecognizedFormatError

RETRY_DELAYS = (0.1, 0.3, 1, 2, 4, 8)  # seconds before each retry
RETRY_TIMEOUT_SECONDS = 30  # no retry starts later than this after the first failure
# An unrecognized format usually means that the file is not a raster, and only sometimes that a response was lost.
MAX_UNRECOGNIZED_FORMAT_RETRIES = 2
IO_THREAD_COUNT = 8


def map_concurrently[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on the I/O threads.

    The calling thread only waits, so it can handle a signal while GDAL blocks on a server.
    """
    return _get_thread_pool(os.getpid()).map(function, items, chunksize=1)


def call_with_retries[Result](operation: Callable[[bool], Result]) -> Result:
    """Return the result of `operation(bypass_cache)`, repeating it while it raises a retryable `ReadError`.

    `bypass_cache` is True for every retry, because GDAL caches failed responses too. The last error is raised when
    `RETRY_DELAYS` is exhausted or `RETRY_TIMEOUT_SECONDS` has passed.
    """
    if threading.current_thread() is threading.main_thread():  # which must remain free to handle signals
        return map_concurrently(_run_retry_loop, [operation])[0]
    return _run_retry_loop(operation)


def _run_retry_loop[Result](operation: Callable[[bool], Result]) -> Result:
    deadline = None
    unrecognized_format_count = 0
    for attempt_index, delay in enumerate(RETRY_DELAYS):
        try:
            return operation(attempt_index > 0)
        except ReadError as error:
            if deadline is None:
                deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
            if isinstance(error, UnrecognizedFormatError):
                unrecognized_format_count += 1
            is_past_deadline = time.monotonic() + delay > deadline
            is_not_raster = unrecognized_format_count > MAX_UNRECOGNIZED_FORMAT_RETRIES
            if not error.is_retryable or is_past_deadline or is_not_raster:
                raise
        time.sleep(delay)
    return operation(True)


@cache
def _get_thread_pool(process_id: int) -> Any:
    """Return the I/O thread pool of a process. `process_id` is the cache key, since threads do not survive a fork."""
    # Unlike the threads of a ThreadPoolExecutor, these are daemons: a stalled read does not delay the exit.
    from multiprocessing.pool import ThreadPool

    pool = ThreadPool(IO_THREAD_COUNT)
    atexit.register(pool.close)
    return pool
