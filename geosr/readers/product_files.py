"""Identification of the files that belong to a scene, by their names and without opening the scene."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path

from .registry import PRODUCT_READERS

# A scene with one of these suffixes references files that may be in any directory.
REFERENCING_SUFFIXES = (".vrt", ".json", ".geojson")
PARTIAL_DOWNLOAD_PATTERN = re.compile(r"\.(part|partial|filepart|crdownload|download|aria2|tmp)$", re.IGNORECASE)
# Entries whose names have no product ID, in the Sentinel-2 layouts of ESA, AWS and Theia.
_GENERIC_ENTRY_PATTERN = re.compile(
    r"(R[126]0m|GRANULE|DATASTRIP|AUX_DATA|HTML|rep_info|MASKS|DATA|qi|auxiliary|MSK_.*|MTD_.*"
    r"|(L2A_)?(TCI|PVI|CLD|SNW|visual|thumbnail|(rendered_)?preview)(_[126]0m)?\..*)",
    re.IGNORECASE,
)


def is_exclusive_directory(product_directory: Path) -> bool:
    """Return True if everything in `product_directory` is part of its product."""
    return any(reader.owns_directory(product_directory) for reader in PRODUCT_READERS)


def select_product_entries(product_directory: Path, names: Sequence[str]) -> set[str]:
    """Return the `names` in `product_directory` that are part of its product, including partial downloads."""
    prefixes = {f"{product_directory.name}.json"}  # its STAC item
    for name in names:
        final_name = PARTIAL_DOWNLOAD_PATTERN.sub("", name)
        if prefix := _get_first_prefix(reader.get_product_prefix(final_name) for reader in PRODUCT_READERS):
            prefixes.add(prefix)
    prefix_tuple = tuple(prefixes)
    return {name for name in names if name.startswith(prefix_tuple) or _GENERIC_ENTRY_PATTERN.fullmatch(name)}


class SidecarIndex:
    """Finds the files that may be part of a scene. It caches the listing of each directory of input files."""

    def __init__(self) -> None:
        self._names_by_directory: dict[str, list[str]] = {}

    def find_files(self, source: str) -> list[str]:
        """Return the sorted absolute paths of the files of `source`, including sidecars and partial downloads.

        The result is empty if `source` is not a readable local path.
        """
        source = os.path.abspath(source)
        if not os.access(source, os.R_OK):
            return []
        if os.path.isdir(source):
            return _list_product_files(Path(source))
        directory, file_name = os.path.split(source)
        if any(reader.represents_directory(file_name) for reader in PRODUCT_READERS):
            return self.find_files(directory)
        names = {file_name}
        for prefix in _get_sidecar_prefixes(file_name):
            names.update(self._find_names(directory, prefix))
        return [os.path.join(directory, name) for name in sorted(names)]

    def _find_names(self, directory: str, prefix: str) -> list[str]:
        """Return the names in `directory` that start with `prefix`, by binary search."""
        if directory not in self._names_by_directory:
            is_readable = os.access(directory, os.R_OK)
            self._names_by_directory[directory] = sorted(os.listdir(directory)) if is_readable else []
        names = self._names_by_directory[directory]
        return names[bisect_left(names, prefix) : bisect_left(names, prefix + "\uffff")]


def _get_first_prefix(prefixes: Iterable[str | None]) -> str | None:
    return next(filter(None, prefixes), None)


def _get_sidecar_prefixes(file_name: str) -> list[str]:
    if prefix := _get_first_prefix(reader.get_sidecar_prefix(file_name) for reader in PRODUCT_READERS):
        return [prefix]
    stem = os.path.splitext(file_name)[0]
    return [f"{stem}.", f"{stem}_rpc.", f"{stem}_RPC."]


def _list_product_files(product_directory: Path) -> list[str]:
    """Return the sorted paths of the product's files at any depth."""
    names = [name for name in os.listdir(product_directory) if not name.startswith(".")]
    if not is_exclusive_directory(product_directory):
        names = list(select_product_entries(product_directory, names))
    paths: list[str] = []
    for name in names:
        path = os.path.join(product_directory, name)
        if os.path.isdir(path):
            paths.extend(os.path.join(parent, file) for parent, _, files in os.walk(path) for file in files)
        else:
            paths.append(path)
    return sorted(paths)
