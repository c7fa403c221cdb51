"""The lock file and the hidden working directory beside an output."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from ..errors import OutputError
from ..files import remove_path

WORKSPACE_NAME_PATTERN = re.compile(r"\.(?P<output_name>.+)\.geosr(\.lock)?")
CHUNK_SUFFIX = ".chunk"
LOCK_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Workspace:
    output_path: Path

    @cached_property
    def directory(self) -> Path:
        return self.output_path.with_name(f".{self.output_path.name}.geosr")

    @property
    def lock_path(self) -> Path:
        return Path(f"{self.directory}.lock")

    @property
    def backup_directory(self) -> Path:
        """Holds the previous store while a new one is published."""
        return self.directory / "replaced"

    @property
    def _source_record_path(self) -> Path:
        return self.directory / "source"

    def exists(self) -> bool:
        return os.path.exists(self.directory) or os.path.exists(self.lock_path)

    @contextmanager
    def acquire_lock(self, blocking: bool) -> Iterator[None]:
        """Hold the output's lock. The operating system releases it if the process dies.

        Raises `filelock.Timeout` if another process holds it and `blocking` is False, and OutputError if the
        filesystem does not support locks.
        """
        path = self.lock_path
        while True:
            path.touch()  # fails in a read-only directory, where filelock would retry forever
            descriptors: list[int] = []
            with _acquire_file_lock(path, blocking, descriptors):
                # Each holder unlinks the file on release, so the file that was locked may no longer be at `path`.
                if not _is_same_file(descriptors[0], path):
                    continue
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return

    def prepare_chunk_directory(self, chunk_directory: Path, source: str) -> None:
        """Create `chunk_directory`, remove everything in the workspace except its chunks, and record `source`."""
        is_new = not self.directory.exists()
        chunk_directory.mkdir(parents=True, exist_ok=True)
        if not is_new:
            for path in [*self.directory.iterdir(), *chunk_directory.iterdir()]:
                if path != chunk_directory and path.suffix != CHUNK_SUFFIX:
                    remove_path(path)
        self._source_record_path.write_bytes(os.fsencode(source))

    def read_source(self) -> str | None:
        """Return the source that the chunks were computed from, or None if none is recorded."""
        try:
            return os.fsdecode(self._source_record_path.read_bytes())
        except FileNotFoundError:
            return None

    def restore_backups(self) -> None:
        """Move back a store whose replacement was interrupted before the new one was published."""
        if not self.backup_directory.is_dir():
            return
        for backup_path in self.backup_directory.iterdir():
            original_path = self.output_path.with_name(backup_path.name)
            if backup_path.suffix == self.output_path.suffix and not original_path.exists():
                backup_path.rename(original_path)

    def clear_except_chunks(self) -> None:
        """Remove everything that a later run cannot reuse, including the directory if it has no chunks."""
        self.restore_backups()
        for path in self.directory.glob("*/*"):
            if path.suffix != CHUNK_SUFFIX:
                remove_path(path)
        if not any(self.directory.glob(f"*/*{CHUNK_SUFFIX}")):
            self.clear()

    def clear(self) -> None:
        self.restore_backups()
        remove_path(self.directory)


def _acquire_file_lock(path: Path, blocking: bool, descriptors: list[int]) -> AbstractContextManager[object]:
    """Lock `path` with `flock`, and append its file descriptor to `descriptors`.

    filelock's fallback to a marker file is disabled, because that does not exclude other machines.
    """
    try:
        lock = FileLock(path, fallback_to_soft=False, on_acquired=descriptors.append)
        return lock.acquire(poll_interval=LOCK_POLL_SECONDS, blocking=blocking)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        path.unlink(missing_ok=True)
        raise OutputError(
            f"{path.parent} is on a filesystem without locks, where concurrent runs could corrupt an output; "
            "write elsewhere, or mount it with flock support."
        ) from None


def _is_same_file(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
