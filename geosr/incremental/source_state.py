"""Reading the current state of an output's source with as little I/O as the update policy allows."""

import os
from dataclasses import replace

from ..errors import InputError, ModelError
from ..execution.job import LazyJob
from ..io.file_status import is_changed_since
from ..io.location import is_remote
from ..output.source_manifest import REMOTE_KEY, SourceManifest
from ..readers.product_files import REFERENCING_SUFFIXES
from ..scene.bands import Band, Scene
from ..scene.pixels import sample_windows
from .existing_output import ExistingOutput
from .update_policy import SceneSummary, SourceState, has_source_changed


def read_source_state(job: LazyJob, existing: ExistingOutput) -> SourceState:
    """Return the state of the job's source for `decide_update`.

    The scene is opened only if the recorded files cannot prove that it is unchanged.

    Raises InputError or ModelError if the scene cannot be planned, unless that is explained by deleted source files
    or by a newer release rejecting an unchanged source.
    """
    request, provenance = job.request, existing.provenance
    recorded = provenance.manifest
    if recorded is None:
        return SourceState(SourceManifest({}))
    rescanned = recorded.rescan_local_files(existing.mtime_ns)
    state = SourceState(
        manifest=rescanned,
        feature_sha256=request.aoi_sha256 if request.feature else "",
        has_url_query=any(is_remote(source) and "?" in source for source in request.sources),
    )
    try:
        if not has_source_changed(provenance, state) and _may_have_unrecorded_files(job, recorded):
            state = replace(state, manifest=_add_scene_files(rescanned, job, existing))
        if has_source_changed(provenance, state):
            state = replace(state, scene=_summarize_scene(job, existing))
    except (InputError, ModelError):
        is_rejected_by_newer_release = (
            existing.is_from_earlier_release(request)
            and not recorded.list_modified_files(rescanned)
            and not any(map(is_remote, request.sources))
        )
        if not is_rejected_by_newer_release and not recorded.list_missing_files(rescanned):
            raise
        return SourceState(rescanned, is_readable=False)
    return state


def _may_have_unrecorded_files(job: LazyJob, recorded: SourceManifest) -> bool:
    references_other_files = any(
        source.lower().endswith(REFERENCING_SUFFIXES) or not os.path.exists(source) for source in job.request.sources
    )
    has_unrecorded_neighbor = not recorded.signatures.keys() >= set(job.related_files)
    return references_other_files or recorded.has_remote_files or has_unrecorded_neighbor


def _add_scene_files(rescanned: SourceManifest, job: LazyJob, existing: ExistingOutput) -> SourceManifest:
    """Return `rescanned` with the open scene's additional files and its current remote signature."""
    signatures = {path: rescanned.signatures[path] for path in rescanned.local_paths}
    # A newer release may read files that the earlier one ignored. Those count only if they changed after the output.
    is_from_earlier_release = existing.is_from_earlier_release(job.request)
    for path, signature in SourceManifest.from_scene(job.get_planned_job().plan.scene).signatures.items():
        if path == REMOTE_KEY or not is_from_earlier_release or is_changed_since(path, existing.mtime_ns):
            signatures.setdefault(path, signature)
    return SourceManifest(signatures)


def _summarize_scene(job: LazyJob, existing: ExistingOutput) -> SceneSummary:
    plan = job.get_planned_job().plan
    is_vrt = job.request.source.lower().endswith(".vrt")
    return SceneSummary(
        band_labels=tuple(band.label for band in plan.bands),
        file_count=None if is_vrt else len(SourceManifest.from_scene(plan.scene).signatures),
        has_newly_blank_band=_has_newly_blank_band(plan.scene, existing),
    )


def _has_newly_blank_band(scene: Scene, existing: ExistingOutput) -> bool:
    """A band is blank if, for example, a download has preallocated its file and not yet filled it."""
    bands = [band for band in scene.bands if band.kind == "continuous" and not band.is_auxiliary]
    blank_labels = {band.label for band in bands if _is_blank(band)}
    if not blank_labels:
        return False
    output_bands = existing.open_as_scene().bands
    # An index or an RGB image has other labels than its source, so it is checked only if all source bands are blank.
    is_scene_blank = len(blank_labels) == len(bands)
    return any(not _is_blank(band) for band in output_bands if is_scene_blank or band.label in blank_labels)


def _is_blank(band: Band) -> bool:
    return next(sample_windows([band]), None) is None
