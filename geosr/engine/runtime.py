"""Selection of the device, the backend, the precision and the thread pool that run a plan."""

from __future__ import annotations

import ctypes
import logging
import math
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from ..errors import DeviceError
from ..models.base import InferenceSpec, Model, WrappedModel
from ..namespace import Array
from ..options import Hardware
from ..plan.plan import Plan
from .backends.base import Backend
from .tile_cache import TileCache

log = logging.getLogger(__name__)
# A network with more blocks than this takes longer to compile than eager torch takes over this many pixels.
MAX_SHALLOW_BLOCK_COUNT, MAX_EAGER_PIXEL_COUNT = 8, 2 * 128**2
GPU_DRIVER_LIBRARIES = ("libcuda.so.1", "nvcuda.dll", "libamdhip64.so")
_startup_lock = threading.Lock()


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    precision: str
    pool: ThreadPoolExecutor
    thread_count: int
    tile_cache: TileCache | None = None
    # Held while the tiles of a window are in memory, but not while its input is read.
    compute_slot: AbstractContextManager[object] = nullcontext()

    @property
    def lookahead(self) -> int:
        """How many subwindows ahead of their first use batches start: about one tile for each thread."""
        return math.ceil(self.thread_count / math.prod(self.backend.batch_shape))

    def select_precision(self, model: Model) -> str:
        if self.precision != "auto":
            return self.precision
        # Reduced precision can represent a correction to bicubic interpolation, but not a whole pixel value.
        return self.backend.get_fastest_precision(model) if model.card.predicts_residual else "float32"

    def run_model(self, spec: InferenceSpec, tiles: Array, value_ranges: Array) -> Array:
        return self.backend.run_model(spec, tiles, value_ranges, self.select_precision(spec.model))

    def prepare_models(self, plan: Plan) -> None:
        """Compile every model of `plan`. Raises DeviceError if the backend cannot."""
        for tiling in plan.tilings:
            for spec in tiling.specs:
                self.backend.prepare_model(spec, tiling.padded_shape, self.select_precision(spec.model))

    def get_backend_signature(self, plan: Plan) -> str:
        """Return the backend and the precisions, which determine the rounding errors in the pixels of `plan`."""
        precisions = {self.select_precision(tiling.spec.model) for tiling in plan.tilings}
        return " ".join([self.backend.name, *sorted(precisions)])


def start_runtime(hardware: Hardware, plan: Plan | None = None) -> Runtime:
    """Return the runtime for `plan`. Backends and thread pools last for the process, so each model loads once.

    With the backend "auto", a plan that OpenVINO cannot compile runs on torch, with a warning.
    Raises DeviceError if the requested device or backend is unavailable.
    """
    thread_count = hardware.threads or get_cpu_count()
    if plan and not plan.tilings and hardware.device in ("auto", "cpu"):
        return create_numpy_runtime(thread_count)

    def create_runtime(backend_name: str) -> Runtime:
        with _startup_lock:
            backend = _get_backend(resolve_device(hardware.device), backend_name, thread_count)
            runtime = Runtime(backend, hardware.precision, _get_thread_pool(thread_count), thread_count)
        if plan:
            runtime.prepare_models(plan)
        return runtime

    backend_name = _select_backend_name(hardware, plan)
    try:
        return create_runtime(backend_name)
    except DeviceError as error:
        if backend_name != "openvino" or hardware.backend == "openvino":
            raise
        with _startup_lock:  # concurrent jobs would otherwise both miss the cache
            _warn_once(f"{error} Running on torch instead, which is slower.")
        return create_runtime("torch")


def create_numpy_runtime(thread_count: int = 1) -> Runtime:
    """Return a runtime for plans that need no model."""
    return Runtime(Backend(), "auto", _get_thread_pool(thread_count), thread_count)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _select_backend_name(hardware: Hardware, plan: Plan | None) -> str:
    if plan and any(isinstance(tiling.spec.model, WrappedModel) for tiling in plan.tilings):
        if hardware.backend == "openvino":
            raise DeviceError("A wrapped module runs on torch; leave out --backend openvino.")
        return "torch"
    if hardware.backend != "auto":
        return hardware.backend
    can_use_openvino = resolve_device(hardware.device) == "cpu" and find_spec("openvino")
    return "openvino" if can_use_openvino and not (plan and _is_compilation_slower(plan)) else "torch"


def _is_compilation_slower(plan: Plan) -> bool:
    """Return True if `plan` applies a deep network to a scene so small that compiling it would dominate."""
    architectures = [tiling.spec.model.card.architecture for tiling in plan.tilings]
    is_deep = any(architecture and sum(architecture.depths) > MAX_SHALLOW_BLOCK_COUNT for architecture in architectures)
    return is_deep and sum(math.prod(tiling.source.shape) for tiling in plan.tilings) <= MAX_EAGER_PIXEL_COUNT


def get_cpu_count() -> int:
    from dask.system import CPU_COUNT  # respects affinity and container limits

    return CPU_COUNT


@cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "geosr")


def resolve_device(device: str) -> str:
    """Return the torch name of `device`, resolving "auto". Raises DeviceError if the device is absent."""
    if device == "cpu" or (device == "auto" and not may_have_gpu()):
        return "cpu"
    from .backends.torch_backend import resolve_torch_device

    return str(resolve_torch_device(device))


@cache
def may_have_gpu() -> bool:
    """Look for a GPU driver without importing torch, which takes longer than upscaling a small scene."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    for library_name in GPU_DRIVER_LIBRARIES:
        try:
            ctypes.CDLL(library_name)
        except OSError:
            continue
        return True
    return False


@cache
def _get_backend(device: str, backend_name: str, thread_count: int) -> Backend:
    if backend_name == "torch":
        from .backends.torch_backend import TorchBackend

        return TorchBackend(device, thread_count)
    if device != "cpu" or not find_spec("openvino"):
        raise DeviceError("--backend openvino needs --device cpu and `pip install openvino`.")
    try:
        from .backends.openvino_backend import OpenVinoBackend
    except ImportError as error:
        raise DeviceError(f"OpenVINO cannot be imported ({error}).") from error
    return OpenVinoBackend(thread_count)
