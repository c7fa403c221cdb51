"""Replay of a training step as a CUDA graph. The networks are small, so kernel launches would dominate otherwise."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from .batches import Batch, ScaleGroup

WARMUP_STEP_COUNT = 2  # eager steps that create the optimizer state, cached constants and cuDNN plans
StepFunction = Callable[[Batch], Tensor]


def move_batch(batch: Batch, device: torch.device) -> Batch:
    return [ScaleGroup(scale, *(tensor.to(device, non_blocking=True) for tensor in rest)) for scale, *rest in batch]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    loss: Tensor


class CapturedStep:
    """Runs `step_function` on host batches, capturing one graph for each combination of shapes."""

    def __init__(self, step_function: StepFunction, device: torch.device) -> None:
        self.step_function, self.device = step_function, device
        self.stream, self.memory_pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.captures: dict[Hashable, _Capture] = {}
        self.warmup_counts: Counter[Hashable] = Counter()

    def __call__(self, batch: Batch) -> Tensor:
        # Warm-up and capture need a stream other than the default one.
        self.stream.wait_stream(caller_stream := torch.cuda.current_stream(self.device))
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            loss = self._run_step(batch)
        caller_stream.wait_stream(self.stream)
        return loss

    def _run_step(self, batch: Batch) -> Tensor:
        signature = tuple((group.scale, group.pixels.shape, group.target.shape) for group in batch)
        if self.warmup_counts[signature] < WARMUP_STEP_COUNT:
            self.warmup_counts[signature] += 1
            return self.step_function(move_batch(batch, self.device))
        if signature not in self.captures:
            graph, static_batch = torch.cuda.CUDAGraph(), move_batch(batch, self.device)
            # With thread_local, the loader thread may pin memory during the capture.
            with torch.cuda.graph(graph, self.memory_pool, self.stream, capture_error_mode="thread_local"):
                loss = self.step_function(static_batch)
            self.captures[signature] = _Capture(graph, static_batch, loss)
        capture = self.captures[signature]
        for static_group, group in zip(capture.batch, batch, strict=True):
            for static_tensor, tensor in zip(static_group[1:], group[1:], strict=True):
                static_tensor.copy_(tensor, non_blocking=True)
        capture.graph.replay()
        return capture.loss.clone()
