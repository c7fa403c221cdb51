"""Local file utilities: atomic writes, removal, checksums and the cache directory."""

import atexit
import hashlib
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs

SECONDS_PER_DAY = 86_400


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and is deleted otherwise.

    If `durable` is True, the data is flushed to disk before the rename.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield temporary_path
        if durable:
            sync_file(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush `path` to disk. Without this, a later rename can reach the disk before the data does."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_unused_files(files: Iterable[Path], days: float) -> None:
    """Delete each of `files` that was last modified more than `days` days ago."""
    for file in files:
        with suppress(OSError):  # a concurrent run may have deleted it
            age_seconds = time.time() - file.stat().st_mtime
            if age_seconds > days * SECONDS_PER_DAY:
                file.unlink()


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_cache_directory(name: str) -> Path:
    """Create and return the subdirectory `name` of $GEOSR_CACHE, or of the user's cache directory.

    If that is not writable, return a temporary directory that is deleted when the process exits.
    """
    directory = Path(os.environ.get("GEOSR_CACHE") or platformdirs.user_cache_dir("geosr"), name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return _get_temporary_directory()
    return directory if os.access(directory, os.W_OK) else _get_temporary_directory()


@cache
def _get_temporary_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="geosr-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
