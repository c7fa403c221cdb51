"""Running a batch with terminal output: progress, one line per result, a summary and the exit code."""

from __future__ import annotations

import json
import os
from collections import Counter
from typing import TYPE_CHECKING

from ..errors import UsageError
from .console import log, suppress_duplicate_messages
from .progress import ProgressDisplay

if TYPE_CHECKING:
    from ..batch.inputs import BatchItem
    from ..batch.job_executor import JobResult
    from ..batch.runner import BatchRunner


def run_batch(runner: BatchRunner, items: list[BatchItem], as_json: bool) -> int:
    """Run `items` and return the exit code: 0, 1 if a job failed, or 2 if one failed with a UsageError."""
    progress, results = ProgressDisplay(), []
    if runner.output_options.each:  # every feature would otherwise repeat its scene's notes and errors
        suppress_duplicate_messages()
    try:
        with runner:
            for result in runner.run(items, progress.start_task):
                progress.clear_tasks()
                _log_result(result)
                if as_json:
                    print(_format_json_record(result), flush=True)
                results.append(result)
    finally:
        progress.clear_tasks()
    _log_summary(results)
    failures = [result for result in results if result.status == "failed"]
    return max((2 if isinstance(failure.error, UsageError) else 1 for failure in failures), default=0)


def _log_result(result: JobResult) -> None:
    if result.error:
        message = str(result.error)
        names_input = os.path.basename(result.input.rstrip("/")) in message
        log.error("Error: %s", message if names_input else f"{result.input}: {message}")
    elif result.status == "done":
        log.info("Wrote %s in %.1f s.", result.output, result.seconds)
    elif not result.is_outside_scene:
        state = "finished" if result.is_from_earlier_release else "up to date"
        log.info("Skipped: %s", result.note or f"{result.output} is {state}.")


def _format_json_record(result: JobResult) -> str:
    record = {
        "input": result.input,
        "output": result.output and str(result.output),
        "status": result.status,
        **({"feature": result.feature_name} if result.feature_name else {}),
        "error": result.error and str(result.error),
        "seconds": round(result.seconds, 3),
    }
    return json.dumps(record)


def _log_summary(results: list[JobResult]) -> None:
    if outside_count := sum(result.is_outside_scene for result in results):
        log.info("Features off the scene: %d.", outside_count)
    if earlier_count := sum(result.is_from_earlier_release for result in results):
        log.info("%d made by an earlier release or earlier weights, and kept; --overwrite redoes them.", earlier_count)
    if len(results) <= 1:
        return
    counts = Counter(result.status for result in results if not result.is_outside_scene)
    failed_inputs = [result.input for result in results if result.status == "failed"]
    summary = f"{counts['done']} done, {counts['skipped']} skipped, {len(failed_inputs)} failed"
    if failed_inputs:
        log.error("%s: %s", summary, ", ".join(dict.fromkeys(failed_inputs)))
    else:
        log.info("%s.", summary)
