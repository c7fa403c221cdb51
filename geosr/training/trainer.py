"""The optimization loop: seeded, resumable, and the same on a CPU and a GPU."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import ModelError
from ..files import write_atomically
from .batches import Batch, BatchSource, load_batches
from .cuda_graphs import CapturedStep, StepFunction, move_batch
from .optimizer import Optimizer
from .recipe import Schedule

log = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_SECONDS = 30.0


class Trainer:
    """Minimizes `compute_loss` over the parameters of `module`, on the device that holds them."""

    def __init__(self, module: nn.Module, compute_loss: StepFunction, schedule: Schedule) -> None:
        self.module, self.compute_loss, self.optimizer = module, compute_loss, Optimizer(module, schedule)
        self.device = next(module.parameters()).device
        self.step, self.elapsed_seconds = 0, 0.0

    def run_step(self, batch: Batch) -> Tensor:
        """Update the parameters and return the loss."""
        loss = self.compute_loss(move_batch(batch, self.device))
        self.optimizer.apply_step(loss)
        return loss.detach()

    def run_schedule(
        self,
        source: BatchSource,
        worker_count: int,
        step_count: int,
        minutes: float | None = None,
        on_interval: Callable[[float, float], None] = lambda progress, mean_loss: None,
    ) -> None:
        """Train until `step_count` or `minutes` is reached, calling `on_interval` every CHECKPOINT_INTERVAL_SECONDS.

        Raises ModelError if no loss of an interval is finite.
        """
        is_cuda = self.device.type == "cuda"
        run_step = CapturedStep(self.run_step, self.device) if is_cuda else self.run_step
        max_seconds = 60 * minutes if minutes else math.inf
        interval_start, losses = self.elapsed_seconds, []
        with closing(load_batches(source, self.step, worker_count, pin_memory=is_cuda)) as batches:
            while self.step < step_count and self.elapsed_seconds < max_seconds:
                start_time = time.monotonic()
                progress = max(self.step / step_count, self.elapsed_seconds / max_seconds)
                self.optimizer.set_progress(progress)
                losses.append(run_step(next(batches)))
                self.step += 1
                self.elapsed_seconds += time.monotonic() - start_time
                if self.elapsed_seconds - interval_start > CHECKPOINT_INTERVAL_SECONDS:
                    interval_losses = torch.stack(losses)
                    if math.isnan(mean_loss := float(interval_losses[interval_losses.isfinite()].mean())):
                        raise ModelError(f"The loss is not finite at step {self.step}; lower `rate` in the recipe.")
                    on_interval(progress, mean_loss)
                    interval_start, losses = self.elapsed_seconds, []

    def save_checkpoint(self, path: Path) -> None:
        state = {"weights": self.module.state_dict(), "optimizer": self.optimizer.state_dict()}
        with write_atomically(path) as temporary_path:
            torch.save(state | {"step": self.step, "seconds": self.elapsed_seconds}, temporary_path)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state from `path`, which any device may have written."""
        state = torch.load(path, "cpu", weights_only=True)
        self.module.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, self.elapsed_seconds = state["step"], state["seconds"]
        log.info("Resuming from step %d.", self.step)
