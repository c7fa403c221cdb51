"""A job produces one output and its companion files. It is first requested, then planned once its source is open."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import OutputError
from ..io.file_status import FileStatuses, read_file_statuses
from ..models.registry import ModelSet
from ..options import Hardware, Options, OutputOptions
from ..output.base import Output, RasterRole
from ..output.checksum import compute_digest
from ..output.location import OutputLocation
from ..output.pam import PAM_SUFFIX
from ..output.provenance import Provenance
from ..plan.builder import make_plan
from ..plan.plan import Plan
from ..readers.opening import open_scene
from ..scene.bands import Scene
from ..version import __version__
from .chunks import Chunks
from .workspace import Workspace


class AoiFeature(NamedTuple):
    """A feature of `--aoi` that has its own output because of `--each`."""

    row: int  # in the vector file
    name: str  # unique, and safe in a file name
    identifier: str  # the vector file, the attribute and the name, as the output records them


@dataclass(frozen=True, eq=False)
class JobRequest:
    """What to compute and where to publish it. Creating a request opens no file."""

    sources: tuple[str, ...]  # paths or URLs, in order of priority
    location: OutputLocation
    options: Options
    hardware: Hardware
    output_options: OutputOptions
    models: ModelSet
    is_discovered: bool = False  # the source was found in a directory, not named by the user
    aoi_sha256: str = ""  # of the polygons in --aoi, or of the one feature
    feature: AoiFeature | None = None

    @property
    def source(self) -> str:
        """The first source, which identifies the job in messages and in the output's tags."""
        return self.sources[0]

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.location.path)

    def get_location(self, role: RasterRole) -> OutputLocation:
        return self.location if role == "data" else self.location.uncertainty_location


class SourcePlan(NamedTuple):
    plan: Plan
    source_statuses: FileStatuses  # when the plan was made


@dataclass(frozen=True)
class PlannedJob:
    request: JobRequest
    plan: Plan
    outputs: tuple[Output, ...]  # the data file is first
    source_statuses: FileStatuses  # of the files of all sources, when the plan was made

    @property
    def provenance(self) -> Provenance:
        return self.outputs[0].provenance

    @property
    def input_value_count(self) -> float:
        return self.plan.window.area * len(self.plan.bands) / float(self.plan.scale) ** 2

    def has_source_changed(self) -> bool:
        """Return True if the status of any source file has changed since the job was planned."""
        return read_file_statuses(self.source_statuses) != self.source_statuses

    def build_chunks(self, backend_signature: str = "") -> Chunks:
        """Return the job's chunks, in a directory whose name is a hash of everything that determines their bytes."""
        chunk_size = self.request.hardware.chunk
        key = compute_digest(
            (
                self.provenance.fingerprint,
                __version__,
                len(self.outputs),
                chunk_size,
                backend_signature,
                self.source_statuses,
            )
        )
        return Chunks(self.plan, self.outputs, chunk_size, self.request.workspace.directory / key, backend_signature)


def open_and_plan_source(source: str, options: Options, build_plan: Callable[[Scene], Plan]) -> SourcePlan:
    """Open `source`, plan it with `build_plan`, and record the status of its files."""
    source_path = os.path.abspath(source)
    status_before_opening = read_file_statuses([source_path] if os.path.isfile(source_path) else [])
    plan = build_plan(open_scene(source, **options.reader_arguments))
    # A viewer may write statistics and overviews at any time, so those sidecars are not monitored.
    paths = [path for path in sorted(set(plan.scene.files)) if not path.endswith((PAM_SUFFIX, ".ovr"))]
    return SourcePlan(plan, read_file_statuses(paths) | status_before_opening)


def plan_single_source(request: JobRequest) -> SourcePlan:
    """Plan a request that has exactly one source."""
    (source,) = request.sources
    options, has_uncertainty = request.options, request.output_options.uncertainty
    return open_and_plan_source(
        source, options, lambda scene: make_plan(scene, options, request.models, has_uncertainty)
    )


def plan_job(request: JobRequest, source_plan: SourcePlan) -> PlannedJob:
    """Return the job with its outputs.

    Raises UsageError if the format rejects `--co`, and OutputError if a sidecar would replace an input file.
    """
    plan, location, gdal_options = source_plan.plan, request.location, request.output_options.gdal_options
    file_format = location.format.with_creation_options(gdal_options)
    for sidecar_path in file_format.list_sidecars(location.path):
        if os.path.realpath(sidecar_path) in map(os.path.realpath, source_plan.source_statuses):
            raise OutputError(f"{sidecar_path} is part of the input, which is never overwritten.")
    provenance = Provenance.from_plan(plan, request.options, request.hardware.precision, gdal_options)
    outputs = [Output("data", location.path, file_format, provenance, plan, plan.bands)]
    if request.output_options.uncertainty:
        uncertainty_location = location.uncertainty_location
        outputs.append(outputs[0].derive_uncertainty(uncertainty_location.path, uncertainty_location.format))
    return PlannedJob(request, plan, tuple(outputs), source_plan.source_statuses)


class LazyJob:
    """A request that is planned on first use, because most up-to-date outputs are verified without opening a scene."""

    def __init__(
        self,
        request: JobRequest,
        related_files: list[str],
        plan_sources: Callable[[JobRequest], SourcePlan] = plan_single_source,
    ) -> None:
        """`related_files` are the files that may belong to the sources, judging by their names."""
        self.request = request
        self.related_files = related_files
        self._plan_sources = plan_sources
        self._planned_job: PlannedJob | None = None

    @property
    def is_planned(self) -> bool:
        return self._planned_job is not None

    def get_planned_job(self) -> PlannedJob:
        """Raises InputError or ModelError if the sources cannot be opened or planned."""
        if self._planned_job is None:
            self._planned_job = plan_job(self.request, self._plan_sources(self.request))
        return self._planned_job
