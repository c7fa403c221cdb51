"""Selecting the files that a job must write, and protecting the files that it must not replace."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import OutputError
from ..execution.job import LazyJob
from ..output.base import RasterRole
from ..output.location import OutputLocation
from ..output.source_manifest import list_local_files
from ..output.stac_file import has_current_item
from .existing_output import ExistingOutput
from .source_state import read_source_state
from .update_policy import UpdateDecision, decide_update

ZARR_METADATA_NAMES = ("zarr.json", ".zgroup", ".zarray")


@dataclass(frozen=True)
class UpdatePlan:
    raster_roles: tuple[RasterRole, ...] = ()  # the rasters to write
    writes_item: bool = False
    retained_output: ExistingOutput | None = None  # the data file, if it is not rewritten
    is_from_earlier_release: bool = False  # of the retained output
    note: str = ""  # why the output is retained although its source has changed

    @property
    def is_up_to_date(self) -> bool:
        return not self.raster_roles and not self.writes_item


def plan_update(job: LazyJob) -> UpdatePlan:
    """Return the files to write for `job`.

    Raises OutputError if that would replace an input, or, without `--overwrite`, an edited output or a file that
    another request or program wrote.
    """
    request = job.request
    if request.output_options.overwrite or not request.location.exists():
        return _plan_regeneration(job)
    existing = _require_matching_output(job, request.location)
    decision = decide_update(existing.provenance, read_source_state(job, existing))
    if decision is UpdateDecision.REFUSE:
        raise _build_conflict_error(request.location, " and was made from another source")
    if decision is UpdateDecision.REGENERATE:
        return _plan_regeneration(job)
    update = UpdatePlan(retained_output=existing, is_from_earlier_release=existing.is_from_earlier_release(request))
    if decision is UpdateDecision.KEEP:
        update = replace(update, note=f"{request.location} is kept, since its source has lost pixels, bands or files.")
    return _add_missing_companions(job, existing, update)


def _plan_regeneration(job: LazyJob) -> UpdatePlan:
    request = job.request
    roles = tuple(output.role for output in job.get_planned_job().outputs)
    for location in map(request.get_location, roles):
        if location.exists():
            _protect_inputs(job, location.path)
            if not request.output_options.overwrite:
                _require_unmodified_output(job, location)
    return UpdatePlan(raster_roles=roles, writes_item=request.output_options.stac)


def _add_missing_companions(job: LazyJob, existing: ExistingOutput, update: UpdatePlan) -> UpdatePlan:
    """Add the requested uncertainty file and STAC item to `update` if they are missing or describe another output."""
    request, fingerprint = job.request, existing.provenance.fingerprint
    if request.output_options.uncertainty:
        location = request.location.uncertainty_location
        provenance = location.read_provenance()
        if provenance is None or not provenance.belongs_to(fingerprint):
            if location.exists():
                _require_unmodified_output(job, location)
            update = replace(update, raster_roles=("uncertainty",))
    if request.output_options.stac and (
        update.raster_roles or not has_current_item(request.location.path, fingerprint)
    ):
        update = replace(update, writes_item=True)
    if not update.is_up_to_date:
        _require_reproducible_output(job, existing, update)
    return update


def _require_reproducible_output(job: LazyJob, existing: ExistingOutput, update: UpdatePlan) -> None:
    """Raise OutputError unless a companion computed now would describe the retained output."""
    if update.note:
        reason = "its source has lost pixels, bands or files"
    elif update.is_from_earlier_release and (update.raster_roles or not _has_planned_layout(job, existing)):
        reason = f"it was written by geosr {existing.provenance.geosr_version} with other code or weights"
    else:
        return
    companion = "uncertainty file" if update.raster_roles else "STAC item"
    raise OutputError(
        f"Cannot add the {companion} to {existing.location}: {reason}. Use --overwrite to regenerate both files."
    )


def _has_planned_layout(job: LazyJob, existing: ExistingOutput) -> bool:
    planned_labels = [band.label for band in job.get_planned_job().plan.bands]
    return not existing.provenance.has_approximate_resolution and existing.provenance.band_labels == planned_labels


def _require_matching_output(job: LazyJob, location: OutputLocation) -> ExistingOutput:
    """Return the file at `location`. Raises OutputError unless geosr wrote it for the same source and options."""
    existing = ExistingOutput.from_location(location)
    if existing and existing.matches_request(job):
        return existing
    _protect_inputs(job, location.path)
    raise _build_conflict_error(location, " and was made from another source, model or options" if existing else "")


def _require_unmodified_output(job: LazyJob, location: OutputLocation) -> None:
    provenance = _require_matching_output(job, location).provenance
    if not provenance.checksum:
        raise _build_conflict_error(location, " and is out of date, but has no checksum to show that it is unedited")
    if not location.is_unmodified(provenance):
        raise _build_conflict_error(location, " and is out of date, but has been edited")


def _protect_inputs(job: LazyJob, path: Path) -> None:
    """Raise OutputError if the existing `path` must not be replaced even with `--overwrite`."""
    scene, resolved_path = job.get_planned_job().plan.scene, path.resolve()
    is_or_contains_input = any(
        path.samefile(file) or resolved_path in file.resolve().parents for file in list_local_files(scene)
    )
    is_inside_input_store = any(
        resolved_path.is_relative_to(os.path.realpath(file)) for file in scene.files if os.path.isdir(file)
    )
    if is_or_contains_input or is_inside_input_store:
        raise OutputError(f"{path} is part of the input, which is never overwritten.")
    if path.is_dir() and not any((path / name).exists() for name in ZARR_METADATA_NAMES):
        raise OutputError(f"{path} is a directory that is not a Zarr store, so it is never overwritten.")


def _build_conflict_error(location: OutputLocation, detail: str) -> OutputError:
    return OutputError(f"{location} already exists{detail}; add --overwrite to replace it.")
