"""The destination of an output."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..files import remove_path, sync_file, write_atomically
from ..io.file_status import FileStatus, read_file_status
from .base import Format
from .format_registry import get_format, read_output_tags
from .pam import PAM_SUFFIX
from .provenance import Provenance

GDAL_SIDECAR_SUFFIXES = (PAM_SUFFIX, ".ovr", ".msk")


@dataclass(frozen=True)
class OutputLocation:
    """Where a raster output is published.

    Outputs are assembled in a local workspace beside `path`. Jobs inspect, verify and replace the published raster
    through these methods, so another kind of storage overrides them and uses `path` for staging only.
    """

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def format(self) -> Format:
        return get_format(self.path)

    @property
    def uncertainty_location(self) -> OutputLocation:
        return OutputLocation(self.path.with_stem(f"{self.path.stem}_uncertainty"))

    def exists(self) -> bool:
        return self.path.exists()

    def read_status(self) -> FileStatus | None:
        return read_file_status(self.path)

    def read_provenance(self) -> Provenance | None:
        """Return None if the output is missing, truncated or not written by geosr."""
        return Provenance.from_tags(read_output_tags(self.path))

    def is_unmodified(self, provenance: Provenance) -> bool:
        """Return True if the output matches the checksum in `provenance` and no sidecar overrides its content."""
        if not provenance.checksum or self.format.has_modified_sidecars(self.path):
            return False
        if os.path.exists(f"{self.path}.msk"):
            return False
        return self.format.locate_checksum(self.path).compute_value() == provenance.checksum

    def has_missing_sidecars(self) -> bool:
        return bool(self.format.build_missing_sidecars(self.path))

    def write_missing_sidecars(self) -> None:
        for sidecar_path, text in self.format.build_missing_sidecars(self.path).items():
            with write_atomically(sidecar_path) as temporary_path:
                temporary_path.write_text(text, "utf-8")

    def publish_file(self, assembled_path: Path, backup_directory: Path) -> None:
        """Flush a finished output to disk and move it to this location.

        One directory cannot replace another atomically, so an existing store is first moved to `backup_directory`.
        """
        if assembled_path.is_dir():
            if hasattr(os, "sync"):
                os.sync()
            if self.path.exists():
                backup_directory.mkdir(exist_ok=True)
                self.path.rename(backup_directory / self.path.name)
        else:
            sync_file(assembled_path)
            self._remove_sidecars()
        assembled_path.replace(self.path)

    def remove(self) -> None:
        remove_path(self.path)

    def _remove_sidecars(self) -> None:
        """GDAL would apply the previous file's overviews, mask, statistics and georeferencing to the new file."""
        gdal_sidecars = [Path(f"{self.path}{suffix}") for suffix in GDAL_SIDECAR_SUFFIXES]
        for sidecar_path in {*gdal_sidecars, *self.format.list_sidecars(self.path)}:
            sidecar_path.unlink(missing_ok=True)
