"""The identity of an output's source: a signature of each of its files."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..io.file_status import FileStatus, list_member_files, read_file_status
from ..io.location import is_remote
from ..scene.bands import Scene
from ..scene.pixels import sample_windows
from .checksum import DIGEST_LENGTH, compute_checksum, compute_digest, list_file_ranges
from .pam import PAM_SUFFIX, read_pam_entries

REMOTE_KEY = "elsewhere"  # the stored key of the one signature that represents all remote files
SAMPLE_SIZE = 1 << 16  # bytes read at the start, middle and end of a file
HASH_CACHE_SIZE = 256  # with --each, every feature of a scene needs the same hashes


class FileSignature(NamedTuple):
    size: int
    mtime_ns: int
    sample_hash: str  # a hash of a few byte ranges; for a directory, its number of files in decimal
    checksum: str = ""  # of all bytes; empty if reading them would have cost far more than the job

    @property
    def member_count(self) -> int:
        """The number of files in a directory, or 1 for a file."""
        return int(self.sample_hash) if len(self.sample_hash) < DIGEST_LENGTH else 1

    def has_same_content(self, current: FileSignature) -> bool:
        """Compare with the file's `current` signature. The mtime decides only if no checksum was recorded."""
        if (self.size, self.sample_hash) != (current.size, current.sample_hash):
            return False
        return self.checksum == current.checksum if self.checksum else self.mtime_ns == current.mtime_ns


@dataclass(frozen=True)
class SourceManifest:
    """The files from which an output is computed. It is stored in the `GEOSR_FILES` tag."""

    signatures: Mapping[str, FileSignature]  # by absolute path, or REMOTE_KEY

    @classmethod
    def from_scene(cls, scene: Scene, include_checksums: bool = False) -> SourceManifest:
        signatures = {
            os.path.abspath(path): signature
            for path in sorted(set(scene.files))
            if (signature := compute_file_signature(path, include_checksums))
        }
        if not signatures or any(map(is_remote, scene.files)):
            signatures[REMOTE_KEY] = _compute_remote_signature(scene)
        return cls(signatures)

    @classmethod
    def from_json(cls, text: str) -> SourceManifest:
        return cls({path: FileSignature(*values) for path, values in json.loads(text).items()})

    def to_json(self) -> str:
        return json.dumps(self.signatures)

    @property
    def local_paths(self) -> list[str]:
        return [path for path in self.signatures if path != REMOTE_KEY]

    @property
    def has_remote_files(self) -> bool:
        return REMOTE_KEY in self.signatures

    def rescan_local_files(self, verified_time_ns: int) -> SourceManifest:
        """Return the current signatures of the same files, without those that no longer exist.

        A checksum is recomputed only if the timestamps allow that the file was written after `verified_time_ns`.
        The remote signature is copied, because computing it needs an open scene.
        """
        signatures = {
            path: recorded if path == REMOTE_KEY else _rescan_file(path, recorded, verified_time_ns)
            for path, recorded in self.signatures.items()
        }
        return SourceManifest({path: signature for path, signature in signatures.items() if signature})

    def list_missing_files(self, current: SourceManifest) -> list[str]:
        return [path for path in self.local_paths if path not in current.signatures]

    def list_added_files(self, current: SourceManifest) -> list[str]:
        return [path for path in current.signatures if path not in self.signatures]

    def list_modified_files(self, current: SourceManifest) -> list[str]:
        return [
            path
            for path, recorded in self.signatures.items()
            if path in current.signatures and not recorded.has_same_content(current.signatures[path])
        ]

    def list_truncated_stores(self, current: SourceManifest) -> list[str]:
        """Return the directories that have fewer files in `current`."""
        return [
            path
            for path, recorded in self.signatures.items()
            if path in current.signatures and current.signatures[path].member_count < recorded.member_count
        ]


def compute_file_signature(path: str, include_checksum: bool = False) -> FileSignature | None:
    """Return the signature of a file or directory, or None if it is missing or cannot affect the pixels."""
    status = read_file_status(path)
    if status is None or path.endswith(".ovr"):
        return None
    if path.endswith(PAM_SUFFIX):
        entries = [tuple(entry) for entry in read_pam_entries(path)]
        return FileSignature(0, 0, compute_digest(entries)) if entries else None
    is_directory = os.path.isdir(path)
    sample_hash = str(len(list_member_files(path))) if is_directory else _hash_samples(path, status)[:DIGEST_LENGTH]
    checksum = _compute_file_checksum(path, status) if include_checksum else ""
    return FileSignature(status.size, status.mtime_ns, sample_hash, checksum)


def list_local_files(scene: Scene) -> list[Path]:
    """Return the scene's regular local files, except PAM sidecars, whose effect is already in the bands."""
    return [Path(path) for path in sorted(set(scene.files)) if not path.endswith(PAM_SUFFIX) and os.path.isfile(path)]


def list_fingerprint_values(scene: Scene) -> list[object]:
    """Return the source's part of an output's fingerprint: file signatures without checksums, and band metadata."""
    values: list[object] = [scene.location]
    local_files = list_local_files(scene)
    for path in local_files:
        if status := read_file_status(path):
            values.append([path.name, status.size, status.mtime_ns, _hash_samples(str(path), status)])
    for band in scene.bands:
        grid = band.grid
        georeferencing = [grid.shape, grid.transform and grid.transform[:6], grid.crs, grid.gcps, grid.rpcs]
        values.append([band.name, band.dtype, band.nodata, band.scale, band.offset, georeferencing])
    if not local_files or any(map(is_remote, scene.files)):  # there is no mtime, so a sample of pixels replaces it
        samples = sample_windows(scene.bands[:1], max_count=1)
        values += [hashlib.sha256(pixels.tobytes()).hexdigest() for _, pixels in samples]
    return values


def _rescan_file(path: str, recorded: FileSignature, verified_time_ns: int) -> FileSignature | None:
    current = compute_file_signature(path)
    if current is None or not recorded.checksum:
        return current
    if (current.size, current.sample_hash) != (recorded.size, recorded.sample_hash):
        return current  # it differs whatever its checksum is
    status = read_file_status(path)
    if status is None:
        return None
    if status.mtime_ns == recorded.mtime_ns and max(status.mtime_ns, status.ctime_ns) <= verified_time_ns:
        return recorded
    return current._replace(checksum=_compute_file_checksum(path, status))


def _compute_remote_signature(scene: Scene) -> FileSignature:
    """Hash the first band's grid and a sample of its raw pixels, which do not depend on any inferred metadata."""
    band = replace(scene.bands[0], nodata=None, saturated=None, mask="none", collar=None)
    pixel_digests = [compute_digest(pixels.tobytes()) for _, pixels in sample_windows([band], max_count=1)]
    grid = band.grid
    return FileSignature(0, 0, compute_digest([grid.shape, grid.transform and grid.transform[:6], pixel_digests]))


@lru_cache(HASH_CACHE_SIZE)
def _hash_samples(path: str, status: FileStatus) -> str:
    sha256 = hashlib.sha256()
    with open(path, "rb") as file:
        for offset in (0, status.size // 2, max(status.size - SAMPLE_SIZE, 0)):
            file.seek(offset)
            sha256.update(file.read(SAMPLE_SIZE))
    return sha256.hexdigest()


@lru_cache(HASH_CACHE_SIZE)
def _compute_file_checksum(path: str, status: FileStatus) -> str:
    """Return the checksum of all bytes. `status` is only part of the cache key."""
    return compute_checksum(list_file_ranges(path))
