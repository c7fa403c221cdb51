"""A cache of up-to-date outputs, which lets a later run verify them from file statuses alone."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..execution.job import JobRequest, LazyJob
from ..files import get_cache_directory, write_atomically
from ..io.file_status import read_file_status, read_file_statuses
from ..io.location import is_remote
from ..output.checksum import compute_digest
from ..output.source_manifest import REMOTE_KEY
from ..output.stac_file import find_item_path
from ..readers.product_files import SidecarIndex
from .update_plan import UpdatePlan


class CacheEntry(NamedTuple):
    output_path: str
    note: str
    is_from_earlier_release: bool
    input_files: list[str]
    output_files: list[str]  # includes the workspace, its lock and any sidecars, whether or not they exist
    status_digest: str


class StatusCache:
    """The up-to-date outputs of one command, by source. Deleting the cache only makes the next run slower."""

    def __init__(self, command_key: object, software_key: object, sidecar_index: SidecarIndex) -> None:
        """The `repr` of `command_key` selects the cache file. Entries of another `software_key` are discarded."""
        self._path = get_cache_directory("finished") / f"{compute_digest(command_key)}.json"
        self._software_digest = compute_digest(software_key)
        self._sidecar_index = sidecar_index
        self._stored_entries = self._load_entries()
        self._verified_entries: dict[str, CacheEntry | None] = {}
        self._sources_by_output = {
            path: source for source, entry in self._stored_entries.items() for path in entry.output_files
        }

    def get_entry(self, source: str | Path) -> CacheEntry | None:
        """Return the entry for `source` if none of its input and output files has changed since it was added."""
        source_path = os.path.abspath(source)
        if source_path not in self._verified_entries:
            entry = self._stored_entries.get(source_path)
            self._verified_entries[source_path] = entry if entry and self._is_current(source_path, entry) else None
        return self._verified_entries[source_path]

    def is_known_output(self, path: Path) -> bool:
        source = self._sources_by_output.get(os.path.abspath(path))
        return source is not None and self.get_entry(source) is not None

    def add_entry(self, job: LazyJob, update: UpdatePlan, start_time_ns: int) -> None:
        """Record a finished job, unless it has remote inputs or an input changed after `start_time_ns`."""
        request = job.request
        input_files = _list_input_files(job, update)
        if not job.related_files or any(path == REMOTE_KEY or is_remote(path) for path in input_files):
            return
        location, workspace = request.location, request.workspace
        required_outputs = _list_required_outputs(request)
        other_outputs = [workspace.directory, workspace.lock_path, *location.format.list_sidecars(location.path)]
        output_files = [str(path) for path in required_outputs + other_outputs]
        source_path = os.path.abspath(request.source)
        status_digest = _compute_status_digest(source_path, job.related_files, input_files + output_files)

        # These checks follow the digest, so that it cannot include a change that they missed.
        input_statuses = read_file_statuses(input_files).values()
        are_inputs_stable = all(status.ctime_ns < start_time_ns for status in input_statuses if status)
        if are_inputs_stable and all(map(os.path.exists, required_outputs)) and not workspace.exists():
            self._verified_entries[source_path] = CacheEntry(
                str(location), update.note, update.is_from_earlier_release, input_files, output_files, status_digest
            )

    def save_entries(self) -> None:
        """Write the entries that this run verified or added, and drop all others."""
        entries = {source: entry for source, entry in self._verified_entries.items() if entry}
        if entries != self._stored_entries:
            with suppress(OSError), write_atomically(self._path, durable=False) as temporary_path:
                temporary_path.write_text(json.dumps({self._software_digest: entries}))

    def _load_entries(self) -> dict[str, CacheEntry]:
        try:
            rows = json.loads(self._path.read_bytes())[self._software_digest]
            return {source: CacheEntry(*row) for source, row in rows.items()}
        except (OSError, ValueError, LookupError, TypeError):
            return {}

    def _is_current(self, source_path: str, entry: CacheEntry) -> bool:
        related_files = self._sidecar_index.find_files(source_path)
        paths = entry.input_files + entry.output_files
        return _compute_status_digest(source_path, related_files, paths) == entry.status_digest


def _list_input_files(job: LazyJob, update: UpdatePlan) -> list[str]:
    """Return every file whose change or appearance could make the output stale."""
    paths = set(job.related_files)
    if update.retained_output and update.retained_output.provenance.manifest:
        paths.update(update.retained_output.provenance.manifest.signatures)
    if job.is_planned:
        planned_job = job.get_planned_job()
        paths.update(planned_job.source_statuses)
        paths.update(filter(os.path.isabs, planned_job.plan.scene.missing_files.values()))
    option_values = vars(job.request.options).values()
    paths.update(str(value) for value in option_values if isinstance(value, str | Path) and os.path.isfile(value))
    return sorted(paths)


def _list_required_outputs(request: JobRequest) -> list[Path]:
    paths = [request.location.path]
    if request.output_options.uncertainty:
        paths.append(request.location.uncertainty_location.path)
    if request.output_options.stac:
        paths.append(find_item_path(request.location.path))
    return paths


def _compute_status_digest(source_path: str, related_files: list[str], paths: list[str]) -> str:
    # The names in a directory determine whether it is a product.
    names = sorted(os.listdir(source_path)) if related_files and os.path.isdir(source_path) else []
    return compute_digest([related_files, names, *map(read_file_status, paths)])
