"""Search of a directory for rasters and products."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError, TruncatedFileError
from ..io.limits import MAX_METADATA_BYTES
from ..io.listing import ARCHIVE_SUFFIXES
from ..io.location import RASTER_SUFFIXES
from ..io.raster_metadata import open_raster
from .product_files import PARTIAL_DOWNLOAD_PATTERN, is_exclusive_directory, select_product_entries
from .registry import PRODUCT_READERS, find_local_opener

# A file with one of these suffixes is a scene without being opened.
UNAMBIGUOUS_SUFFIXES = (
    *RASTER_SUFFIXES,
    *(".ntf", ".nitf", ".j2k", ".jpx", ".webp", ".bmp", ".bil", ".bip", ".bsq", ".pix", ".ers", ".hgt"),
)
# A file with one of these is a scene if GDAL opens it as a raster. A GeoPackage may contain only polygons.
AMBIGUOUS_SUFFIXES = (
    *(".dat", ".bin", ".raw", ".gpkg", ".mbtiles", ".asc"),
    *(".grd", ".rst", ".dem", ".h5", ".hdf", ".nc4"),
)
JSON_HEADER_BYTES = 4096


def find_scenes(path: Path, recursive: bool = False) -> Iterator[Path]:
    """Yield the rasters and products in the directory `path`, or `path` itself if it is a file or a product."""
    return SceneFinder(recursive).find_scenes(path)


@dataclass
class SceneFinder:
    """A directory search that records the entries that it ignores.

    An unreadable or corrupt candidate counts as a scene, so that it is reported as a failure and not ignored.
    """

    recursive: bool = False
    in_product_directories: bool = False  # for other scenes that are stored next to a product's files
    is_known_scene: Callable[[Path], bool] = lambda path: False  # avoids opening the scenes of an earlier run
    ignored_paths: list[Path] = field(default_factory=list)  # neither scenes nor their sidecar files

    def find_scenes(self, path: Path) -> Iterator[Path]:
        """Yield the rasters and products in the directory `path`, or `path` itself if it is a file or a product."""
        if not path.is_dir() or _is_zarr_store(path):
            return iter([path])
        return self._search_product(path) if self._is_product(path) else self._search_directory(path)

    def _search_directory(self, directory: Path) -> Iterator[Path]:
        yield from self._search_entries(directory, sorted(os.listdir(directory)), is_product=False)

    def _search_product(self, directory: Path) -> Iterator[Path]:
        """Yield the product `directory`, and then the other scenes in it if `in_product_directories` is set."""
        yield directory
        if self.in_product_directories and os.access(directory, os.R_OK) and not is_exclusive_directory(directory):
            names = os.listdir(directory)
            other_names = sorted(set(names) - select_product_entries(directory, names))
            yield from self._search_entries(directory, other_names, is_product=True)

    def _search_subdirectory(self, directory: Path) -> Iterator[Path]:
        if self._is_product(directory):
            yield from self._search_product(directory) if self.recursive else [directory]
        elif self.recursive and not directory.is_symlink() and not _is_zarr_store(directory):
            yield from self._search_directory(directory)
        else:
            self.ignored_paths.append(directory)

    def _search_entries(self, directory: Path, names: Sequence[str], is_product: bool) -> Iterator[Path]:
        """Yield the scenes among the sorted `names` in `directory`, and record the ignored entries."""
        claimed_names: set[str] = set()
        for reader in PRODUCT_READERS:
            scan = reader.scan_directory(names)
            claimed_names.update(scan.claimed_names)
            yield from (directory / name for name in scan.scene_names)

        names_with_header = {name[: -len(".hdr")] for name in names if name.lower().endswith(".hdr")}
        sidecar_stems: set[str] = set()
        other_files = []
        for name in names:
            if name in claimed_names:
                continue
            path = directory / name
            is_product_item = is_product and name.endswith(".json")  # a STAC item that describes the product itself
            if name.startswith(".") or PARTIAL_DOWNLOAD_PATTERN.search(name):
                if ".geosr" not in name:  # a workspace or lock file
                    self.ignored_paths.append(path)
            elif path.is_dir():
                yield from self._search_subdirectory(path)
            elif not is_product_item and self._is_scene_file(path, has_header=name in names_with_header):
                sidecar_stems.update((name, path.stem))
                yield path
            else:
                other_files.append(path)
        self.ignored_paths += [path for path in other_files if not _is_sidecar(path, sidecar_stems)]

    def _is_scene_file(self, path: Path, has_header: bool) -> bool:
        suffix = path.suffix.lower()
        if suffix in UNAMBIGUOUS_SUFFIXES or self.is_known_scene(path):
            return True
        if suffix in ARCHIVE_SUFFIXES:
            return self._is_product(path)
        if suffix == ".json":
            return _is_stac_item(path)
        return (has_header or suffix in AMBIGUOUS_SUFFIXES) and _is_raster(path)

    def _is_product(self, path: Path) -> bool:
        try:
            return self.is_known_scene(path) or find_local_opener(path) is not None
        except (InputError, OSError):
            return True


def _is_zarr_store(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _is_sidecar(path: Path, scene_stems: set[str]) -> bool:
    return path.stem in scene_stems or path.name.removesuffix(".aux.xml") in scene_stems


def _is_raster(path: Path) -> bool:
    """Return True if GDAL opens `path` as a raster, or if it is truncated or access to it is denied."""
    try:
        return path.is_file() and bool(open_raster(str(path)))
    except (TruncatedFileError, PermissionError):
        return True
    except (InputError, OSError):
        return False


def _is_stac_item(path: Path) -> bool:
    """Return True if `path` is a STAC item, or appears to be a truncated one."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_METADATA_BYTES:
            return False
        with path.open("rb") as file:
            header = file.read(JSON_HEADER_BYTES)
            if b'"FeatureCollection"' in header:
                return False
            content = header + file.read()
        return b'"stac_version"' in content and json.loads(content)["type"] == "Feature"
    except (OSError, LookupError, TypeError):
        return False
    except ValueError:  # invalid JSON
        return b'"Feature"' in content
