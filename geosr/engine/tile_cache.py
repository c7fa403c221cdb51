"""A cache of inference results, so that adjacent outputs of one plan run each tile only once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..namespace import Array

MAX_CACHED_BYTES = 1 << 29


class BatchResult(NamedTuple):
    pixels: Array  # weighted for blending
    output_sum: Array  # the sum of the model's output, which is not finite if the model failed


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    result: BatchResult | None = None


class TileCache:
    """Keeps the most recently used results, up to MAX_CACHED_BYTES."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock, self._byte_count = threading.Lock(), 0

    def get_or_compute(self, key: Hashable, compute_result: Callable[[], BatchResult]) -> BatchResult:
        """Return the result for `key`. Concurrent callers with the same key wait for one computation."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.result is None:
                result = compute_result()
                with self._lock:
                    entry.result = result
                    self._byte_count += result.pixels.nbytes
                    self._evict_oldest_results()
            assert entry.result is not None
            return entry.result

    def _evict_oldest_results(self) -> None:
        while self._byte_count > MAX_CACHED_BYTES:
            key, result = next((key, entry.result) for key, entry in self._entries.items() if entry.result is not None)
            self._byte_count -= result.pixels.nbytes
            del self._entries[key]
