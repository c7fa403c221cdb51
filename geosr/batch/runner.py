"""Running many jobs with the same options and models."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

from ..engine.runtime import get_cpu_count
from ..errors import GeosrError, UsageError
from ..execution.chunks import ProgressCallback, ignore_progress
from ..execution.job import JobRequest
from ..execution.writing import ProgressFactory
from ..incremental.cleanup import remove_abandoned_workspaces
from ..incremental.status_cache import StatusCache
from ..models.registry import ModelSet
from ..options import Hardware, Options, OutputOptions
from ..output.cog import CogFormat
from ..output.format_registry import get_format
from ..output.location import OutputLocation
from ..readers.product_files import SidecarIndex
from ..scene.vectors import VectorFeatures, read_features
from ..version import __version__
from .aoi_features import get_feature_output_path, list_aoi_features
from .aoi_plans import FeatureOutsideSceneError, FeaturePlanner
from .describe import describe_job
from .inputs import BatchItem, InputResolver, RejectedInput, format_source
from .job_executor import JobExecutor, JobResult
from .output_names import DirectoryLayout, format_output_label

log = logging.getLogger(__name__)

MAX_SMALL_JOB_VALUES = 4 * 256**2  # such a job cannot keep the cores busy, so several run concurrently
MAX_CONCURRENT_JOBS = 8
GROUP_SIZE = 32  # results are reported in order, after each group of this many items


def start_no_progress(name: str, finished_count: int, total_count: int) -> ProgressCallback:
    return ignore_progress


class BatchRunner:
    """Resolves inputs to requests and runs them. Use it as a context manager, which stops any cluster it started."""

    def __init__(self, options: Options, hardware: Hardware, output_options: OutputOptions) -> None:
        """Raises UsageError if the options conflict, and InputError if `--aoi` cannot be read."""
        CogFormat().with_creation_options(output_options.gdal_options)  # rejects invalid values before any job
        if output_options.each and not options.aoi:
            raise UsageError("--each names an attribute of --aoi, which is missing.")
        self.options = _adapt_options_to_format(options, output_options.output)
        self.hardware = hardware
        self.output_options = output_options
        self._aoi = read_features(options.aoi) if options.aoi else None
        self._sidecar_index = SidecarIndex()
        self._executor = JobExecutor(hardware, self._sidecar_index)
        self._searched_layouts: list[DirectoryLayout] = []
        self._recursive = False
        self._small_job_pool: ThreadPoolExecutor | None = None  # created on demand: counting CPUs imports dask

    def __enter__(self) -> BatchRunner:
        return self

    def __exit__(self, *_: object) -> None:
        if self._small_job_pool:
            self._small_job_pool.shutdown(cancel_futures=True)
        self._executor.close()
        if self._executor.status_cache and not self.output_options.overwrite:
            self._executor.status_cache.save_entries()

    @cached_property
    def models(self) -> ModelSet:
        return ModelSet.from_options(self.options)

    def resolve_inputs(
        self,
        inputs: Sequence[str],
        recursive: bool = False,
        is_listed: bool = False,
        in_product_directories: bool = False,
    ) -> list[BatchItem]:
        """Return a request for each output, and a `RejectedInput` for each input that has none.

        `is_listed` says that the inputs were read from a list. With `in_product_directories`, other rasters
        in a product's directory are scenes too. Raises UsageError if outputs would collide.
        """
        try:
            label = format_output_label(self.options, self.models.default_scale)
        except UsageError:
            raise
        except GeosrError as error:  # the model cannot be loaded
            return [RejectedInput(source, str(error), is_error=True) for source in inputs]
        status_cache = self._executor.status_cache = self._open_status_cache(inputs, recursive)
        resolver = InputResolver(
            self.output_options.output, label, recursive, in_product_directories, status_cache, self._create_request
        )
        items = resolver.resolve_inputs(inputs, is_listed)
        self._searched_layouts, self._recursive = resolver.searched_layouts, recursive
        if self._aoi is not None and self.output_options.each:
            return self._split_by_feature(items, self._aoi, self.output_options.each)
        return items

    def describe(self, item: BatchItem) -> dict[str, Any] | None:
        """Return the `--dry-run` description of `item`, or None if it has no output. Raises GeosrError."""
        if isinstance(item, RejectedInput):
            if item.is_error:
                raise GeosrError(item.reason)
            return None
        try:
            return describe_job(self._executor.create_job(item))
        except FeatureOutsideSceneError:
            return None

    def run(
        self, items: Sequence[BatchItem], start_progress: ProgressFactory = start_no_progress
    ) -> Iterator[JobResult]:
        """Yield a result for each item, in order. Outputs that another run has locked are awaited at the end."""
        self._remove_abandoned_workspaces(items)
        locked_requests = []
        for group in batched(items, GROUP_SIZE):
            results = {item: self._get_known_result(item) for item in group}
            pending_requests = [item for item in group if isinstance(item, JobRequest) and not results[item]]
            results |= zip(pending_requests, self._run_small_jobs(pending_requests), strict=True)
            for item in group:
                result = results[item]
                if isinstance(item, JobRequest):
                    result = result or self._executor.execute_request(item, start_progress)
                    if result is None:
                        locked_requests.append(item)
                if result:
                    yield _add_feature_name(result, item)
        for request in locked_requests:
            log.info("Waiting for the run that is writing %s.", request.location)
            if result := self._executor.execute_request(request, start_progress, wait_for_lock=True):
                yield _add_feature_name(result, request)

    @cached_property
    def _aoi_sha256(self) -> str:
        return "" if self._aoi is None else self._aoi.sha256

    def _create_request(self, source: str, output_path: Path, is_discovered: bool) -> JobRequest:
        return JobRequest(
            sources=(source,),
            location=OutputLocation(output_path),
            options=self.options,
            hardware=self.hardware,
            output_options=self.output_options,
            models=self.models,
            is_discovered=is_discovered,
            aoi_sha256=self._aoi_sha256,
        )

    def _open_status_cache(self, inputs: Sequence[str], recursive: bool) -> StatusCache:
        input_directories = [os.path.abspath(source) for source in inputs if os.path.isdir(source)]
        command_key = (
            self.options,
            self._aoi_sha256,
            self.hardware.precision,
            self.output_options,
            input_directories,
            recursive,
            os.getcwd(),
        )
        software_key = __version__, [model.sha256 for model in self.models.all]
        return StatusCache(command_key, software_key, self._sidecar_index)

    def _split_by_feature(self, items: list[BatchItem], aoi: VectorFeatures, attribute: str) -> list[BatchItem]:
        """Replace each scene's request with one for each feature of `aoi`."""
        features = list_aoi_features(aoi, self.options.aoi or "", attribute)
        feature_hashes = [aoi.select_feature(feature.row).sha256 for feature in features]
        self._executor.feature_planner = FeaturePlanner(aoi, self.options, self.models, self.output_options.uncertainty)
        split_items: list[BatchItem] = []
        for item in items:
            if isinstance(item, RejectedInput):
                split_items.append(item)
                continue
            for feature, sha256 in zip(features, feature_hashes, strict=True):
                location = replace(item.location, path=get_feature_output_path(item.location.path, feature))
                split_items.append(replace(item, location=location, aoi_sha256=sha256, feature=feature))
        return split_items

    def _remove_abandoned_workspaces(self, items: Sequence[BatchItem]) -> None:
        requested_outputs = {item.location.path for item in items if isinstance(item, JobRequest)}
        for layout in self._searched_layouts:
            output_directory = layout.output_directory or layout.input_directory
            remove_abandoned_workspaces(layout.input_directory, output_directory, self._recursive, requested_outputs)

    def _get_known_result(self, item: BatchItem) -> JobResult | None:
        """Return the result of a rejected input, or of a request that the status cache shows to be up to date."""
        source = format_source(item.source)
        if isinstance(item, RejectedInput):
            if item.is_error:
                return JobResult(source, None, "failed", GeosrError(item.reason), note=item.reason)
            return JobResult(source, None, "skipped", note=item.reason)
        status_cache = self._executor.status_cache
        entry = status_cache.get_entry(item.source) if status_cache else None
        if entry is None or entry.output_path != str(item.location):
            return None
        return JobResult(
            source,
            item.location.path,
            "skipped",
            note=entry.note,
            is_from_earlier_release=entry.is_from_earlier_release,
        )

    def _run_small_jobs(self, requests: Sequence[JobRequest]) -> Sequence[JobResult | None]:
        """Run the small and the up-to-date jobs concurrently. The result of every other request is None."""
        if len(requests) <= 1 or self.hardware.is_distributed:
            return [None] * len(requests)
        if self._small_job_pool is None:
            # One extra thread keeps the cores busy while a job waits for I/O.
            thread_count = min(self.hardware.threads or get_cpu_count(), MAX_CONCURRENT_JOBS) + 1
            self._small_job_pool = ThreadPoolExecutor(thread_count, "geosr-job")
        execute_if_small = partial(
            self._executor.execute_request, start_progress=start_no_progress, max_input_values=MAX_SMALL_JOB_VALUES
        )
        return list(self._small_job_pool.map(execute_if_small, requests))


def _adapt_options_to_format(options: Options, output: str | None) -> Options:
    """Return `options` with `rgb` set if `output` names a PNG or JPEG file."""
    if not output or output.endswith(("/", os.sep)) or not get_format(Path(output)).is_rgb_only:
        return options
    if options.index or options.reflectance or options.features:
        raise UsageError("A .png or .jpg holds only an RGB image; write indices, reflectance or features to a .tif.")
    return replace(options, rgb=True)


def _add_feature_name(result: JobResult, item: BatchItem) -> JobResult:
    feature = item.feature if isinstance(item, JobRequest) else None
    return replace(result, feature_name=feature.name) if feature else result
