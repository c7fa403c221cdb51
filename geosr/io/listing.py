"""Uniform access to the files of a directory, a zip archive or a tar archive. Archives are not extracted."""

import os
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import ReadError
from .limits import check_metadata_size

ARCHIVE_SUFFIXES = (".zip", ".tar")

_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)


@dataclass(frozen=True)
class FileListing:
    """The files in `root`, which is a directory or an archive. File names are POSIX paths relative to `root`."""

    root: Path

    @cached_property
    def is_archive(self) -> bool:
        return not self.root.is_dir()

    @property
    def is_zip(self) -> bool:
        return self.is_archive and self.root.suffix.lower() == ".zip"

    @property
    def location(self) -> str:
        """The absolute path of `root`."""
        return str(self.root.absolute())

    @cached_property
    def archive_members(self) -> dict[str, str]:
        """The stored name of each file in an archive, by its normalized name. Raises `ReadError` if it is corrupt."""
        try:
            if self.is_zip:
                with zipfile.ZipFile(self.root) as zip_file:
                    stored_names = [name for name in zip_file.namelist() if not name.endswith("/")]
            else:
                with tarfile.open(self.root) as tar_file:
                    stored_names = [member.name for member in tar_file if member.isfile()]
        except _ARCHIVE_ERRORS as error:
            raise ReadError(f"{self.root} cannot be read, and may be truncated or damaged ({error}).") from None
        return {str(PurePosixPath(name)): name for name in stored_names if not name.startswith("__MACOSX")}

    @cached_property
    def top_level_names(self) -> list[str]:
        """The sorted names of a directory's files, or of an archive's shallowest files, without hidden files."""
        if self.is_archive:
            min_depth = min((name.count("/") for name in self.archive_members), default=0)
            names = [name for name in self.archive_members if name.count("/") == min_depth]
        else:
            names = [entry.name for entry in os.scandir(self.root) if entry.is_file()]
        return sorted(name for name in names if not PurePosixPath(name).name.startswith("."))

    def has_file(self, name: str) -> bool:
        return name in self.archive_members if self.is_archive else (self.root / name).is_file()

    def get_gdal_path(self, name: str) -> str:
        """Return the path by which GDAL opens the file `name`."""
        if not self.is_archive:
            return str(self.root.absolute() / name)
        file_system = "vsizip" if self.is_zip else "vsitar"
        return f"/{file_system}/{self.location}/{name}"

    def get_disk_paths(self, *names: str) -> tuple[str, ...]:
        """Return the paths on disk that store the files `names`. For an archive, that is always the archive itself."""
        return (self.location,) if self.is_archive else tuple(map(self.get_gdal_path, names))

    def read_metadata(self, name: str) -> bytes:
        """Return the content of the metadata file `name`. Raises `InputError` if it is too large or corrupt."""
        if not self.is_archive:
            return read_metadata_file(self.root / name)
        try:
            return self._read_zip_member(name) if self.is_zip else self._read_tar_member(name)
        except _ARCHIVE_ERRORS as error:
            raise ReadError(f"{name} in {self.root} is damaged ({error}).") from None

    def _read_zip_member(self, name: str) -> bytes:
        with zipfile.ZipFile(self.root) as zip_file:
            member = zip_file.getinfo(self.archive_members[name])
            check_metadata_size(name, member.file_size)
            return zip_file.read(member)

    def _read_tar_member(self, name: str) -> bytes:
        with tarfile.open(self.root) as tar_file:
            member = tar_file.getmember(self.archive_members[name])
            check_metadata_size(name, member.size)
            file = tar_file.extractfile(member)
            return file.read() if file else b""


def read_metadata_file(path: Path) -> bytes:
    """Return the content of the local metadata file `path`. Raises `InputError` if it is too large."""
    check_metadata_size(path.name, path.stat().st_size)
    return path.read_bytes()
