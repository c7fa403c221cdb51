"""File sizes and timestamps, which detect a change without reading the file."""

import os
from collections.abc import Iterable
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple


class FileStatus(NamedTuple):
    size: int
    mtime_ns: int
    ctime_ns: int  # unlike the mtime, it cannot be set to an earlier value


FileStatuses = dict[str, FileStatus | None]  # by path; None for a missing file


def list_member_files(path: str | Path) -> list[str]:
    """Return the sorted paths of all files under a directory such as a Zarr store, or `[path]` for a file."""
    if not os.path.isdir(path):
        return [os.fspath(path)]
    return sorted(os.path.join(directory, name) for directory, _, names in os.walk(path) for name in names)


def read_file_status(path: str | Path) -> FileStatus | None:
    """Return the status of a file, or None if it is missing.

    A directory counts as one file, with the total size and the latest timestamps of its members.
    """
    try:
        stat = os.stat(path)
        if not S_ISDIR(stat.st_mode):
            return FileStatus(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        member_stats = [os.stat(member) for member in list_member_files(path)]
    except (OSError, ValueError):
        return None
    if not member_stats:
        return None
    return FileStatus(
        size=sum(stat.st_size for stat in member_stats),
        mtime_ns=max(stat.st_mtime_ns for stat in member_stats),
        ctime_ns=max(stat.st_ctime_ns for stat in member_stats),
    )


def read_file_statuses(paths: Iterable[str | Path]) -> FileStatuses:
    return {os.fspath(path): read_file_status(path) for path in paths}


def is_changed_since(path: str | Path, time_ns: int) -> bool:
    """Return True if `path` exists and its mtime or ctime is later than `time_ns`."""
    status = read_file_status(path)
    return status is not None and max(status.mtime_ns, status.ctime_ns) > time_ns
