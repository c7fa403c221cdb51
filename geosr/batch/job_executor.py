"""Executing one request of a batch. Every error becomes a result, so that the other requests still run."""

import logging
import math
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import Timeout

from ..errors import GeosrError, InputError, OutputError
from ..execution.cluster import connect_to_cluster
from ..execution.graph import LocalScheduler, Scheduler
from ..execution.job import JobRequest, LazyJob
from ..execution.writing import ProgressFactory, SourceChangedError
from ..incremental.status_cache import StatusCache
from ..incremental.update_plan import UpdatePlan, plan_update
from ..incremental.updater import apply_update
from ..io.file_status import FileStatuses, read_file_statuses
from ..io.location import is_remote, redact_message
from ..options import Hardware
from ..readers.product_files import PARTIAL_DOWNLOAD_PATTERN, SidecarIndex
from .aoi_plans import FeatureOutsideSceneError, FeaturePlanner
from .inputs import format_source, is_directory_output

log = logging.getLogger(__name__)

MIN_SOURCE_AGE_SECONDS = 2.0  # a discovered file that is younger may still be being written


@dataclass(frozen=True)
class JobResult:
    input: str  # without credentials
    output: Path | None
    status: Literal["done", "skipped", "failed"]
    error: Exception | None = None
    seconds: float = 0.0
    note: str = ""  # the reason for skipping, unless the output is simply up to date
    is_from_earlier_release: bool = False  # skipped, although an earlier release or earlier weights made the output
    feature_name: str | None = None  # with --each
    is_outside_scene: bool = False  # skipped, because the feature does not intersect the scene


class JobExecutor:
    """Holds what the jobs of a batch share. Call `close` when the batch ends."""

    def __init__(self, hardware: Hardware, sidecar_index: SidecarIndex) -> None:
        self.status_cache: StatusCache | None = None
        self.feature_planner: FeaturePlanner | None = None
        self._hardware = hardware
        self._sidecar_index = sidecar_index
        self._resources = ExitStack()
        self._cluster: Scheduler | GeosrError | None = None
        self._created_directories: set[Path] = set()

    def close(self) -> None:
        """Disconnect from the cluster, and remove the directories that were created and are still empty."""
        self._resources.close()
        for directory in sorted(self._created_directories, reverse=True):
            with suppress(OSError):
                directory.rmdir()

    def create_job(self, request: JobRequest) -> LazyJob:
        related_files = self._find_related_files(request)
        if request.feature and self.feature_planner:
            return LazyJob(request, related_files, self.feature_planner.plan_feature)
        return LazyJob(request, related_files)

    def execute_request(
        self,
        request: JobRequest,
        start_progress: ProgressFactory,
        wait_for_lock: bool = False,
        max_input_values: float = math.inf,
    ) -> JobResult | None:
        """Bring the request's output up to date.

        Returns None, having written nothing, if the input is larger than `max_input_values`, or if another run holds
        the output's lock and `wait_for_lock` is False.
        """
        source, start_time = format_source(request.source), time.monotonic()
        initial_statuses = read_file_statuses(self._find_related_files(request))
        try:
            if request.is_discovered and not self._wait_until_stable(request, initial_statuses):
                return _build_deferred_result(source)
            try:
                update = self._update_output(request, start_progress, wait_for_lock, max_input_values)
            except SourceChangedError:
                if request.is_discovered:
                    raise
                log.info("%s changed while it was being read; starting again.", source)
                update = self._update_output(request, start_progress, wait_for_lock, max_input_values)
        except Timeout:
            return None
        except FeatureOutsideSceneError:
            return JobResult(source, None, "skipped", is_outside_scene=True)
        except Exception as error:
            if request.is_discovered and self._is_caused_by_incomplete_source(error, request, initial_statuses):
                return _build_deferred_result(source)
            return JobResult(source, None, "failed", _convert_error(error, request), time.monotonic() - start_time)
        if update is None:
            return None
        return JobResult(
            input=source,
            output=request.location.path,
            status="done" if update.raster_roles else "skipped",
            seconds=time.monotonic() - start_time,
            note=update.note,
            is_from_earlier_release=update.is_from_earlier_release,
        )

    def _update_output(
        self, request: JobRequest, start_progress: ProgressFactory, wait_for_lock: bool, max_input_values: float
    ) -> UpdatePlan | None:
        start_time_ns = time.time_ns()
        job = self.create_job(request)
        update = plan_update(job)
        if not update.is_up_to_date and job.get_planned_job().input_value_count > max_input_values:
            return None
        self._create_output_directory(request)
        update = apply_update(job, update, self._get_scheduler, start_progress, wait_for_lock)
        if self.status_cache and not request.feature:  # the cache holds one output per source
            self.status_cache.add_entry(job, update, start_time_ns)
        return update

    def _find_related_files(self, request: JobRequest) -> list[str]:
        return [path for source in request.sources for path in self._sidecar_index.find_files(source)]

    def _wait_until_stable(self, request: JobRequest, statuses: FileStatuses) -> bool:
        """Wait until the newest file has the minimum age. Returns False if the source changed or is missing."""
        ages = [abs(time.time() - status.mtime_ns / 1e9) for status in statuses.values() if status]
        delay = MIN_SOURCE_AGE_SECONDS - min(ages, default=math.inf)
        if delay > 0:
            time.sleep(delay)
        return not self._is_source_changing(request, statuses)

    def _is_source_changing(self, request: JobRequest, previous_statuses: FileStatuses) -> bool:
        """Return True if a source was deleted or its file statuses differ from `previous_statuses`."""
        if not all(map(os.path.lexists, request.sources)):
            return True
        return read_file_statuses(self._find_related_files(request)) != previous_statuses

    def _is_caused_by_incomplete_source(
        self, error: Exception, request: JobRequest, previous_statuses: FileStatuses
    ) -> bool:
        if isinstance(error, SourceChangedError):
            return True
        if isinstance(error, InputError) and any(map(PARTIAL_DOWNLOAD_PATTERN.search, previous_statuses)):
            return True
        return self._is_source_changing(request, previous_statuses)

    def _create_output_directory(self, request: JobRequest) -> None:
        """Create the output's directory. Raises OutputError if it is missing and `-o` names a file."""
        output_path = request.location.path
        if output_path.parent.is_dir():
            return
        missing_directories = [directory for directory in output_path.parents if not directory.exists()]
        if missing_directories and not is_directory_output(request.output_options.output):
            raise OutputError(f"{output_path} cannot be written: its directory does not exist.")
        self._created_directories.update(missing_directories)
        try:
            output_path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"{output_path.parent} cannot be created ({error.strerror}).") from None

    def _get_scheduler(self) -> Scheduler:
        if not self._hardware.is_distributed:
            return LocalScheduler(self._hardware, self.feature_planner.tile_cache if self.feature_planner else None)
        if self._cluster is None:
            try:
                self._cluster = self._resources.enter_context(connect_to_cluster(self._hardware))
            except GeosrError as error:
                self._cluster = error  # later jobs fail at once instead of waiting for the same timeout
        if isinstance(self._cluster, GeosrError):
            raise self._cluster
        return self._cluster


def _build_deferred_result(source: str) -> JobResult:
    return JobResult(source, None, "skipped", note=f"{source} is still changing, and is left for the next run.")


def _convert_error(error: Exception, request: JobRequest) -> GeosrError:
    """Log the exception that is being handled, and return it as a GeosrError without credentials."""
    source = format_source(request.source)
    has_remote_source = any(map(is_remote, request.sources))
    log.debug("%s failed.", source, exc_info=not has_remote_source)  # a traceback could contain a token
    if isinstance(error, GeosrError):
        return error
    cause = " ".join(str(error).split())
    for location in request.sources:
        cause = redact_message(cause, location)
    return GeosrError(f"{source} failed unexpectedly ({type(error).__name__}: {cause}).")
