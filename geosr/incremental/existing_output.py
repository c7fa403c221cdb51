"""A published output, and whether it was made by the same request as the current one."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from ..execution.job import JobRequest, LazyJob
from ..io.file_status import is_changed_since
from ..io.location import redact_location
from ..io.raster_metadata import open_raster
from ..models.model_files import SHIPPED_MODELS
from ..models.published import RELEASE_PATHS
from ..models.registry import BICUBIC_CARD
from ..output.location import OutputLocation
from ..output.provenance import MODEL_OPTIONS, NO_MODEL, REGION_OPTIONS, Provenance, serialize_options
from ..scene.bands import Scene
from ..version import __version__

BUILT_IN_MODEL_NAMES = (*SHIPPED_MODELS, *RELEASE_PATHS, BICUBIC_CARD.name, NO_MODEL)
METADATA_SUFFIXES = (".txt", ".xml", ".json")
APPROXIMATE_RESOLUTION_TOLERANCE = 2  # output pixels


@dataclass(frozen=True)
class ExistingOutput:
    location: OutputLocation
    provenance: Provenance
    mtime_ns: int

    @classmethod
    def from_location(cls, location: OutputLocation) -> ExistingOutput | None:
        """Return None if the output is missing, truncated or not written by geosr."""
        provenance = location.read_provenance()
        status = location.read_status() if provenance else None
        return cls(location, provenance, status.mtime_ns) if provenance and status else None

    def open_as_scene(self) -> Scene:
        if not self.location.format.has_array_per_band:
            return open_raster(str(self.location))
        import xarray

        from ..arrays.dates import open_array

        return open_array(xarray.open_zarr(str(self.location)).drop_vars("mask", errors="ignore"))

    def is_from_earlier_release(self, request: JobRequest) -> bool:
        """Return True if another geosr version wrote the output, or shipped weights that have since been replaced."""
        provenance = self.provenance
        current_hashes = {model.sha256 for model in request.models.all}
        return (
            provenance.geosr_version != __version__
            or provenance.manifest is None
            or not current_hashes.issuperset(provenance.model_hashes)
        )

    def matches_request(self, job: LazyJob) -> bool:
        """Return True if the output has the source, options, models and region of the job's request.

        The scene is opened only if the source, a model or the region is spelled differently.
        """
        request = job.request
        scale = 1 if request.options.features else request.options.scale_fraction or request.models.default_scale
        requested = serialize_options(
            request.options, scale, request.hardware.precision, request.output_options.gdal_options
        )
        return (
            self._matches_source(job)
            and self._matches_other_options(request, requested)
            and self._matches_models(job, requested)
            and self._matches_region(job, requested)
        )

    def _matches_source(self, job: LazyJob) -> bool:
        if is_same_source(self.provenance.source, redact_location(job.request.source)):
            return True
        return is_same_source(self.provenance.source, job.get_planned_job().plan.scene.location)

    def _matches_other_options(self, request: JobRequest, requested: dict[str, Any]) -> bool:
        recorded = self.provenance.options
        names = {*requested, *recorded} - {*MODEL_OPTIONS, *REGION_OPTIONS}
        if request.options.resolution or request.options.uses_guide_scale:
            names.discard("scale")  # it is derived from the scene
        return all(_is_same_value(requested.get(name), recorded.get(name)) for name in names)

    def _matches_models(self, job: LazyJob, requested: dict[str, Any]) -> bool:
        """Shipped models are identified by name, so that new weights still match. Other models are by hash."""
        provenance, models = self.provenance, job.request.models.all
        current_hashes = {model.sha256 for model in models}
        shipped_names = {model.source for model in models} & set(SHIPPED_MODELS)
        for name, sha256 in zip(provenance.model_names, provenance.model_hashes, strict=False):
            if sha256 not in current_hashes and name not in shipped_names:
                return False
        value_pairs = [(requested[name], provenance.options[name]) for name in MODEL_OPTIONS]
        changed_values = [value for pair in value_pairs if pair[0] != pair[1] for value in pair]
        if not any(value in BUILT_IN_MODEL_NAMES for value in changed_values):
            return True  # at most the path of a model file differs
        return sorted(job.get_planned_job().plan.models.values()) == sorted(provenance.model_hashes)

    def _matches_region(self, job: LazyJob, requested: dict[str, Any]) -> bool:
        if self._has_same_region_options(job.request, requested):
            return True
        if job.request.options.clip:
            return False
        height, width = self.open_as_scene().bands[0].grid.shape
        top, left = self.provenance.window.top, self.provenance.window.left
        tolerance = APPROXIMATE_RESOLUTION_TOLERANCE if self.provenance.has_approximate_resolution else 0
        edge_pairs = zip(job.get_planned_job().plan.window, (top, top + height, left, left + width), strict=True)
        return all(abs(planned_edge - recorded_edge) <= tolerance for planned_edge, recorded_edge in edge_pairs)

    def _has_same_region_options(self, request: JobRequest, requested: dict[str, Any]) -> bool:
        provenance, aoi_path = self.provenance, request.options.aoi
        if not aoi_path:
            return all(requested.get(name) == provenance.options.get(name) for name in REGION_OPTIONS)
        if provenance.manifest is None:  # format 1 recorded only the path
            return provenance.options.get("aoi") == requested["aoi"] and not is_changed_since(aoi_path, self.mtime_ns)
        is_same_feature = request.feature is not None and provenance.feature_id == request.feature.identifier
        return is_same_feature or provenance.aoi_sha256 == request.aoi_sha256


def is_same_source(first: str, second: str) -> bool:
    """Return True for equal locations, or for a product's directory and its metadata file, which may arrive later."""
    shorter, longer = sorted((first, second), key=len)
    return shorter == longer or (os.path.dirname(longer) == shorter and longer.lower().endswith(METADATA_SUFFIXES))


def _is_same_value(first: Any, second: Any) -> bool:
    are_both_nan = first != first and second != second
    return are_both_nan or first == second
