"""Carrying out an update plan under the output's lock."""

import errno
from collections.abc import Callable
from dataclasses import replace

from ..errors import GeosrError, OutputError
from ..execution.graph import Scheduler
from ..execution.job import LazyJob, PlannedJob
from ..execution.writing import ProgressFactory, write_outputs
from ..output.base import Output
from ..output.stac_file import find_item_path, remove_stale_item, validate_item_destination, write_item
from ..output.stac_item import build_item
from .update_plan import UpdatePlan, plan_update


def apply_update(
    job: LazyJob,
    update: UpdatePlan,
    get_scheduler: Callable[[], Scheduler],
    start_progress: ProgressFactory,
    wait_for_lock: bool,
) -> UpdatePlan:
    """Write the files in `update`, restore missing sidecars and remove the workspace.

    Returns the plan that was carried out, which differs from `update` if another run finished the output meanwhile.

    Raises `filelock.Timeout` if another run holds the lock and `wait_for_lock` is False, and OutputError if a file
    cannot be written.
    """
    request = job.request
    location, workspace = request.location, request.workspace
    if update.writes_item:
        validate_item_destination(location.path, request.output_options.overwrite)
    if not update.is_up_to_date:
        for output in job.get_planned_job().outputs:
            output.format.validate_plan(output.plan, output.tags)
    elif not location.has_missing_sidecars() and not workspace.exists():
        return update
    try:
        with workspace.acquire_lock(blocking=wait_for_lock):
            workspace.restore_backups()
            update = plan_update(job)
            if update.raster_roles:
                planned_job = job.get_planned_job()
                write_outputs(planned_job, _select_outputs(planned_job, update), get_scheduler(), start_progress)
            location.write_missing_sidecars()
            if update.writes_item:
                _write_stac_item(job.get_planned_job(), update)
            if "data" in update.raster_roles:
                _remove_stale_companions(job.get_planned_job())
            workspace.clear()
    except (GeosrError, TimeoutError):
        raise
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "; free some space and run again to resume" if is_disk_full else ""
        raise OutputError(f"{location} cannot be written ({error.strerror or error}){advice}.") from None
    return update


def _select_outputs(job: PlannedJob, update: UpdatePlan) -> list[Output]:
    """Return the outputs to write. An uncertainty file that is added later takes the retained output's fingerprint."""
    outputs = [output for output in job.outputs if output.role in update.raster_roles]
    if update.retained_output is None:
        return outputs
    fingerprint = update.retained_output.provenance.fingerprint
    return [replace(output, provenance=output.provenance.derive_uncertainty(fingerprint)) for output in outputs]


def _write_stac_item(job: PlannedJob, update: UpdatePlan) -> None:
    location = job.request.location
    provenance = update.retained_output.provenance if update.retained_output else job.provenance
    status = location.read_status()
    if status is None:
        raise OutputError(f"{location} was removed before its STAC item was written.")
    item_path = find_item_path(location.path)
    write_item(item_path, build_item(item_path.stem, job.outputs, provenance, status.mtime_ns))


def _remove_stale_companions(job: PlannedJob) -> None:
    """Remove the STAC item and uncertainty file of the output that was replaced. Edited ones need `--overwrite`."""
    fingerprint, overwrite = job.provenance.fingerprint, job.request.output_options.overwrite
    remove_stale_item(job.request.location.path, fingerprint, overwrite)
    location = job.request.location.uncertainty_location
    provenance = location.read_provenance()
    if provenance is None or not provenance.is_uncertainty or provenance.belongs_to(fingerprint):
        return
    if overwrite or location.is_unmodified(provenance):
        location.remove()
