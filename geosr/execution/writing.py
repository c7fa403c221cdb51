"""Rendering and publishing a job's rasters: atomically, resumably, and only if the source did not change meanwhile."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import InputError, ModelError, OutputError
from ..io.file_status import read_file_statuses
from ..output.base import Output
from ..output.checksum import CHECKSUM_PLACEHOLDER
from ..output.source_manifest import SourceManifest
from ..plan.plan import Plan
from .chunk_file import is_chunk_file_intact
from .chunks import Chunks, ProgressCallback
from .estimate import check_disk_space
from .graph import Scheduler
from .job import PlannedJob

log = logging.getLogger(__name__)

SOURCE_CHECK_INTERVAL_SECONDS = 2.0
# Source files are checksummed only up to this size, so that a small region of a huge mosaic does not read all of it.
CHECKSUM_BASE_BYTES = 256 << 20
CHECKSUM_BYTES_PER_OUTPUT_VALUE = 8

# Called when rendering starts, with the output's name and its finished and total numbers of values.
ProgressFactory = Callable[[str, int, int], ProgressCallback]


class SourceChangedError(InputError):
    """A source changed while it was being read, so the result could mix two versions of it."""


def write_outputs(
    job: PlannedJob, outputs: Sequence[Output], scheduler: Scheduler, start_progress: ProgressFactory
) -> None:
    """Render and publish `outputs`, which are some or all of the job's. The caller holds the workspace's lock.

    After a failure, the chunks that a later run can reuse stay in the workspace.

    Raises SourceChangedError if a source changed, and OutputError if another program wrote an output meanwhile.
    """
    request, scene = job.request, job.plan.scene
    workspace = request.workspace
    locations = [request.get_location(output.role) for output in job.outputs]
    initial_statuses = [location.read_status() for location in locations]
    for note in job.plan.notes:
        log.info("%s: %s", scene.name, note)
    try:
        outputs = _record_sources(job, outputs)
        chunks = job.build_chunks(scheduler.get_backend_signature(job.plan))
        workspace.prepare_chunk_directory(chunks.directory, scene.location)
        _render_and_assemble(job, chunks, outputs, scheduler, start_progress)
        for output in outputs:
            output.format.write_checksum(chunks.get_assembly_path(output))
        if job.has_source_changed():
            raise SourceChangedError
        has_other_writer = [location.read_status() for location in locations] != initial_statuses
        if has_other_writer and not request.output_options.overwrite:
            raise OutputError(
                f"{request.location} was written by another program meanwhile; add --overwrite to replace it."
            )
        for output in reversed(outputs):  # the data file is last, so that a crash in between leaves the job unfinished
            request.get_location(output.role).publish_file(chunks.get_assembly_path(output), workspace.backup_directory)
    except BaseException as error:
        has_source_changed = isinstance(error, Exception) and job.has_source_changed()
        if has_source_changed or isinstance(error, ModelError):  # the finished chunks may be wrong too
            workspace.clear()
        else:
            workspace.clear_except_chunks()
        if has_source_changed:
            raise SourceChangedError(f"{scene.location} changed while it was being read.") from None
        raise


def _record_sources(job: PlannedJob, outputs: Sequence[Output]) -> list[Output]:
    """Return `outputs` with the provenance fields that a later run needs to detect changes."""
    request = job.request
    manifest = SourceManifest.from_scene(job.plan.scene, include_checksums=_is_source_checksummed(job.plan))
    return [
        replace(
            output,
            provenance=replace(
                output.provenance,
                manifest=manifest,
                aoi_sha256=request.aoi_sha256,
                feature_id=request.feature.identifier if request.feature else "",
                is_discovered=request.is_discovered,
                checksum=CHECKSUM_PLACEHOLDER,
            ),
        )
        for output in outputs
    ]


def _is_source_checksummed(plan: Plan) -> bool:
    source_bytes = sum(status.size for status in read_file_statuses(plan.scene.files).values() if status)
    return source_bytes <= CHECKSUM_BASE_BYTES + CHECKSUM_BYTES_PER_OUTPUT_VALUE * plan.window.area * len(plan.bands)


def _render_and_assemble(
    job: PlannedJob, chunks: Chunks, outputs: Sequence[Output], scheduler: Scheduler, start_progress: ProgressFactory
) -> None:
    """Render the chunks that are missing or corrupt, and assemble each output in the workspace."""
    pending_chunks = [chunk for chunk in chunks if not is_chunk_file_intact(chunks.get_path(chunk))]
    for chunk in pending_chunks:
        chunks.get_path(chunk).unlink(missing_ok=True)
    check_disk_space(chunks, job.request.hardware)
    total_count = sum(map(chunks.count_values, chunks))
    finished_count = total_count - sum(map(chunks.count_values, pending_chunks))
    if finished_count:
        log.info("%s: resuming at %d%%.", job.plan.scene.name, 100 * finished_count // total_count)
    report_progress = start_progress(job.request.location.path.name, finished_count, total_count)
    scheduler.run_job(chunks, pending_chunks, outputs, _add_source_check(job, report_progress))


def _add_source_check(job: PlannedJob, report_progress: ProgressCallback) -> ProgressCallback:
    """Wrap `report_progress` to raise SourceChangedError early, instead of finishing a long job in vain."""
    last_check_time = time.monotonic()

    def check_and_report(value_count: int) -> None:
        nonlocal last_check_time
        if time.monotonic() - last_check_time >= SOURCE_CHECK_INTERVAL_SECONDS:
            if job.has_source_changed():
                raise SourceChangedError
            last_check_time = time.monotonic()
        report_progress(value_count)

    return check_and_report
