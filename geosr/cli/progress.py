"""Progress on stderr: a bar on a terminal, and periodic log lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from .console import escape_unprintable, log

PROGRESS_LOG_INTERVAL_SECONDS = 15.0


class ProgressDisplay:
    def __init__(self) -> None:
        self.bar = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                "left",
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )

    def start_task(self, name: str, completed: int, total: int) -> Callable[[int], None]:
        """Show a task that is at `completed` of `total`, and return a thread-safe function that advances it."""
        if (bar := self.bar) is None:
            return ProgressLogger(name, completed, total).advance_progress
        bar.start()
        task_id = bar.add_task(escape_unprintable(name), total=total, completed=completed)
        return lambda amount: bar.advance(task_id, amount)

    def clear_tasks(self) -> None:
        if self.bar is not None:
            for task_id in self.bar.task_ids:
                self.bar.remove_task(task_id)
            self.bar.stop()


class ProgressLogger:
    """Logs a line at most every PROGRESS_LOG_INTERVAL_SECONDS. The QGIS script parses these lines."""

    def __init__(self, name: str, completed: int, total: int) -> None:
        self.name, self.total = name, total
        self.completed = self.initially_completed = completed
        self.start_time = self.last_log_time = time.monotonic()
        self.lock = threading.Lock()

    def advance_progress(self, amount: int) -> None:
        with self.lock:
            self.completed += amount
            now, completed_since_start = time.monotonic(), self.completed - self.initially_completed
            if now - self.last_log_time < PROGRESS_LOG_INTERVAL_SECONDS or completed_since_start <= 0:
                return
            self.last_log_time = now
            remaining_seconds = (now - self.start_time) * (self.total - self.completed) / completed_since_start
            percentage = 100 * self.completed // self.total
            log.info("%s: %d%%, %s left", self.name, percentage, timedelta(seconds=round(remaining_seconds)))
