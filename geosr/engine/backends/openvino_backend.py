"""Inference on the CPU with OpenVINO. A model runs as three graphs: normalization, network and postprocessing."""

import logging
import platform
import threading
from functools import lru_cache
from io import BytesIO
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from ...errors import DeviceError, GeosrError
from ...grid import Shape
from ...models.base import InferenceSpec, Model
from .base import Backend
from .graph_cache import load_or_build_graphs
from .openvino_import import openvino

log = logging.getLogger(__name__)
OPENVINO_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
INT8_SUFFIX = "+int8"  # on a precision: dense layers run in int8, and the rest of the network in that precision
MAX_LOADED_MODELS = 32
MAX_ERROR_LENGTH = 200


class CompiledModel:
    """The graphs of one spec, tile shape and precision. Each concurrent caller gets its own inference requests."""

    def __init__(self, graphs: list[Any]) -> None:
        self.graphs, self.output_shape = graphs, list(graphs[-1].output().shape)
        self.idle_requests: SimpleQueue[list[Any]] = SimpleQueue()
        # OpenVINO's bindings deadlock if two threads make the first request of a process at once.
        requests = self._create_requests()
        requests[0].infer([np.zeros(list(graphs[0].input().shape), np.float32)])
        self.idle_requests.put(requests)

    def _create_requests(self) -> list[Any]:
        return [graph.create_infer_request() for graph in self.graphs]

    def run_tile(self, tile: np.ndarray, value_ranges: np.ndarray) -> np.ndarray:
        try:
            requests = self.idle_requests.get_nowait()
        except Empty:
            requests = self._create_requests()
        normalization, network, postprocessing = requests
        result = np.empty(self.output_shape, np.float32)
        postprocessing.set_output_tensor(openvino.Tensor(result, shared_memory=True))
        network_input, context = _run_request(normalization, [tile])
        (network_output,) = _run_request(network, [network_input])
        _run_request(postprocessing, [tile, value_ranges, context, network_output])
        self.idle_requests.put(requests)
        return result


def _run_request(request: Any, inputs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    return request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, thread_count: int) -> None:
        self.core, self.thread_count = openvino.Core(), thread_count
        capabilities = self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.half_precision = "bfloat16" if "BF16" in capabilities else "float32"
        self._platform_key = openvino.__version__, self.core.get_property("CPU", "FULL_DEVICE_NAME"), capabilities
        self._lock = threading.Lock()
        self._load_model_once = lru_cache(MAX_LOADED_MODELS)(self._load_model)

    def get_fastest_precision(self, model: Model) -> str:
        is_calibrated = model.card.architecture and model.card.architecture.peaks
        supports_int8 = is_calibrated and platform.machine() in ("x86_64", "AMD64")
        return self.half_precision + INT8_SUFFIX if supports_int8 else self.half_precision

    def get_compiled_model(self, spec: InferenceSpec, tile_shape: Shape, precision: str) -> CompiledModel:
        """Return the compiled model. Raises DeviceError, naming the cause, if OpenVINO cannot compile it."""
        with self._lock:
            compiled_model = self._load_model_once(spec, tile_shape, precision)
        if isinstance(compiled_model, Exception):
            cause = " ".join(f"{type(compiled_model).__name__}: {compiled_model}".split())[:MAX_ERROR_LENGTH]
            raise DeviceError(f"OpenVINO cannot compile {spec.model.card.name} ({cause}).") from compiled_model
        return compiled_model

    def prepare_model(self, spec: InferenceSpec, tile_shape: Shape, precision: str) -> None:
        self.get_compiled_model(spec, tile_shape, precision)

    def run_model(self, spec: InferenceSpec, tiles: np.ndarray, value_ranges: np.ndarray, precision: str) -> np.ndarray:
        return self.get_compiled_model(spec, tiles.shape[2:], precision).run_tile(tiles, value_ranges)

    def _load_model(self, spec: InferenceSpec, tile_shape: Shape, precision: str) -> CompiledModel | Exception:
        """Return a failure instead of raising it, so that it is cached and a batch does not retry for every scene.

        The model is always imported from its serialized form, so the first run gives the same pixels as later ones.
        """
        network_type = OPENVINO_TYPES[precision.removesuffix(INT8_SUFFIX)]
        configs = [{"INFERENCE_PRECISION_HINT": type_name} for type_name in ("f32", network_type, "f32")]

        def build_graphs() -> list[bytes]:
            log.info("Compiling %s for tiles of %d x %d on this CPU, once.", spec, *tile_shape)
            from .openvino_export import compile_graphs

            return compile_graphs(spec, tile_shape, precision.endswith(INT8_SUFFIX), configs)

        model_key = spec.model.sha256, spec.output_kind, spec.scale, spec.input_channel_count
        # With one stream for each thread, a tile stays on one core, and its pixels do not depend on the core count.
        streams = {
            "NUM_STREAMS": self.thread_count,
            "INFERENCE_NUM_THREADS": self.thread_count,
            "ENABLE_CPU_PINNING": False,
        }
        try:
            blobs = load_or_build_graphs((self._platform_key, model_key, tile_shape, precision), build_graphs)
            pairs = zip(blobs, configs, strict=True)
            return CompiledModel(
                [self.core.import_model(BytesIO(blob), "CPU", config | streams) for blob, config in pairs]
            )
        except GeosrError:
            raise
        except Exception as error:
            return error
