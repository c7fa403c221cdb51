"""Expanding the user's inputs to a job request for each scene."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..execution.job import JobRequest
from ..incremental.status_cache import StatusCache
from ..io.location import is_remote, redact_location, redact_urls, split_location
from ..output.format_registry import FORMATS, has_output_suffix, read_output_tags
from ..output.stac_file import read_item_subject
from ..readers.discovery import SceneFinder
from .output_names import DirectoryLayout, format_output_name

log = logging.getLogger(__name__)

MAX_LOGGED_PATHS = 3
MAX_ITEM_BYTES = 1 << 22  # a larger JSON file is not one of geosr's STAC items


@dataclass(frozen=True)
class RejectedInput:
    """An input for which there is no job."""

    source: str
    reason: str
    is_error: bool = False  # reported as failed instead of skipped


BatchItem = JobRequest | RejectedInput
RequestFactory = Callable[[str, Path, bool], JobRequest]  # takes the source, the output path and `is_discovered`


def format_source(source: str) -> str:
    """Return `source` as the user wrote it, without credentials."""
    return redact_location(source) if is_remote(source) else redact_urls(source)


def is_directory_output(output: str | None) -> bool:
    """Return True if the value of `-o` is absent or names a directory, and False if it names one output.

    Raises UsageError if it has no supported suffix and is not a directory.
    """
    if output is None or output.endswith(("/", os.sep)):
        return True
    if has_output_suffix(output):
        return False
    if os.path.isdir(output):
        return True
    raise UsageError(f"-o must end in {', '.join(FORMATS)}, or in / for a directory.")


class InputResolver:
    def __init__(
        self,
        output: str | None,
        label: str,
        recursive: bool,
        in_product_directories: bool,
        status_cache: StatusCache,
        create_request: RequestFactory,
    ) -> None:
        """`output` is the value of `-o`. With `in_product_directories`, rasters beside a product are scenes too."""
        self.searched_layouts: list[DirectoryLayout] = []
        self._output = output
        self._is_directory_output = is_directory_output(output)
        self._label = label
        self._recursive = recursive
        self._beside_products = in_product_directories and self._is_directory_output
        self._status_cache = status_cache
        self._create_request = create_request

    def resolve_inputs(self, inputs: Sequence[str], is_listed: bool) -> list[BatchItem]:
        """Return an item for each distinct scene. `is_listed` says that the inputs were read from a list.

        Raises UsageError if two scenes would share an output, or an output would replace another input.
        """
        is_only_input = len(inputs) == 1 and not is_listed
        items: dict[str, BatchItem] = {}
        for source in inputs:
            try:
                expanded_items = self._expand_input(source, is_only_input)
            except OSError as error:
                reason = f"{error.filename} cannot be read ({error.strerror})."
                expanded_items = [RejectedInput(source, reason, is_error=True)]
            for item in expanded_items:
                items.setdefault(item.source if is_remote(item.source) else redact_location(item.source), item)
        self._reject_collisions([item for item in items.values() if isinstance(item, JobRequest)])
        return list(items.values())

    def _expand_input(self, source: str, is_only_input: bool) -> Sequence[BatchItem]:
        path = Path(source)
        if is_remote(source) or not source or not path.exists():
            return [self._create_named_request(source)]
        if self._is_geosr_file(path):  # a shell pattern such as *.tif also matches the outputs of earlier runs
            reason = f"{source} was made by geosr, and is not upscaled again."
            return [RejectedInput(source, reason, is_error=is_only_input)]

        finder = SceneFinder(self._recursive, self._beside_products, self._is_cached_source)
        scene_paths = list(finder.find_scenes(path))
        _log_ignored_paths(source, [ignored for ignored in finder.ignored_paths if not self._is_geosr_file(ignored)])
        if scene_paths == [path] and not (self._recursive and path.is_dir()):
            return [self._create_named_request(source)]
        sources = [str(scene_path) for scene_path in scene_paths if not self._is_geosr_file(scene_path)]
        if scene_paths and not self._is_directory_output:
            return [self._create_named_request(scene_source) for scene_source in sources]

        output_directory = Path(self._output).absolute() if self._output else None
        layout = DirectoryLayout(Path(os.path.abspath(path)), output_directory, self._label)
        self.searched_layouts.append(layout)
        if not scene_paths:
            hint = "" if self._recursive else "; --recursive searches its subdirectories"
            return [RejectedInput(source, f"{source} holds no rasters or products{hint}.")]
        return self._create_discovered_requests(sources, layout)

    def _create_named_request(self, source: str) -> JobRequest:
        if self._output is None or self._is_directory_output:
            scene_directory, scene_name = split_location(source)
            output_path = Path(self._output or scene_directory, format_output_name(scene_name, self._label))
        else:
            output_path = Path(self._output)
        return self._create_request(source, output_path.absolute(), False)

    def _create_discovered_requests(self, sources: list[str], layout: DirectoryLayout) -> list[JobRequest]:
        output_paths = {
            source: Path(entry.output_path) for source in sources if (entry := self._status_cache.get_entry(source))
        }
        default_paths = {source: layout.get_default_path(source) for source in sources if source not in output_paths}
        path_counts = Counter(default_paths.values())
        for source, default_path in default_paths.items():
            output_paths[source] = layout.resolve_path(source, is_name_shared=path_counts[default_path] > 1)
        return [self._create_request(source, output_paths[source], True) for source in sources]

    def _is_cached_source(self, path: Path) -> bool:
        return self._status_cache.get_entry(path) is not None

    def _is_geosr_file(self, path: Path) -> bool:
        """Return True for an output, a STAC item or a workspace file that geosr wrote."""
        if self._is_cached_source(path):
            return False
        if self._status_cache.is_known_output(path):
            return True
        if path.suffix == ".json":
            return path.is_file() and path.stat().st_size < MAX_ITEM_BYTES and read_item_subject(path) is not None
        is_in_workspace = any(part.startswith(".") and ".geosr" in part[1:] for part in path.absolute().parts)
        return is_in_workspace or (has_output_suffix(path.name) and bool(read_output_tags(path)))

    def _reject_collisions(self, requests: list[JobRequest]) -> None:
        if not self._is_directory_output and len(requests) > 1:
            raise UsageError(
                f"-o names one file but there are {len(requests)} inputs; end it with / to name a directory."
            )
        requests_by_source = {os.path.realpath(source): request for request in requests for source in request.sources}
        requests_by_output: dict[str, JobRequest] = {}
        for request in requests:
            output_path = os.path.realpath(request.location.path)
            first_request = requests_by_output.setdefault(output_path, request)
            if first_request is not request:
                raise UsageError(
                    f"{format_source(first_request.source)} and {format_source(request.source)} would both be written "
                    f"to {request.location}; run them separately."
                )
            if requests_by_source.get(output_path, request) is not request:
                raise UsageError(
                    f"The output of {format_source(request.source)} would be {request.location}, "
                    "which is another input."
                )


def _log_ignored_paths(directory: str, paths: list[Path]) -> None:
    if not paths:
        return
    logged_paths = paths if log.isEnabledFor(logging.DEBUG) else paths[:MAX_LOGGED_PATHS]
    names = ", ".join(os.path.relpath(path, directory) + ("/" if path.is_dir() else "") for path in logged_paths)
    remainder = "" if logged_paths == paths else " and others, which --verbose lists"
    log.info("%s: ignored %d: %s%s.", directory, len(paths), names, remainder)
