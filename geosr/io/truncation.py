"""Detection of truncated files in the formats whose missing bytes GDAL reads as zeros: ENVI, NetCDF and Erdas."""

import math
import os
import struct
import warnings
from typing import BinaryIO

import numpy as np
from rasterio.io import DatasetReader

from ..errors import TruncatedFileError
from .file_headers import ERDAS_SIGNATURE, NETCDF_CLASSIC_SIGNATURES, read_header
from .location import is_remote

ERDAS_HEADER_POINTER_OFFSET = 16


def may_be_silently_truncated(path: str) -> bool:
    """Return True if `path` appears to have one of the formats that `check_file_length` checks."""
    has_envi_header = any(os.path.isfile(f"{stem}.hdr") for stem in (path, os.path.splitext(path)[0]))
    return has_envi_header or read_header(path, 4) in (*NETCDF_CLASSIC_SIGNATURES, ERDAS_SIGNATURE)


def check_file_length(dataset: DatasetReader) -> None:
    """Raise `TruncatedFileError` if the local file of `dataset` is shorter than its header specifies."""
    path = next(iter(dataset.files), "")
    if is_remote(path) or not os.path.isfile(path):
        return
    if _is_truncated_envi(dataset, path) or _is_truncated_netcdf(path) or _is_truncated_erdas(path):
        raise TruncatedFileError(f"{path} is truncated: it is shorter than its header specifies.")


def _is_truncated_envi(dataset: DatasetReader, path: str) -> bool:
    if dataset.driver != "ENVI":
        return False
    header = dataset.tags(ns="ENVI")
    if header.get("file_compression", "0") != "0":
        return False
    pixel_bytes = dataset.count * math.prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
    return os.path.getsize(path) < int(header.get("header_offset", 0)) + pixel_bytes


def _is_truncated_netcdf(path: str) -> bool:
    """Check the classic formats only: NetCDF-4 is HDF5, whose library checks the file length."""
    if read_header(path, 4) not in NETCDF_CLASSIC_SIGNATURES:
        return False
    from scipy.io import netcdf_file

    try:
        # Memory-maps each variable without reading it.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning), netcdf_file(path, mmap=True):
            return False
    except (ValueError, TypeError, IndexError):
        return True


def _is_truncated_erdas(path: str) -> bool:
    """Traverse the file's tree of entries, the last of which are stored after the pixels."""
    if read_header(path, 4) != ERDAS_SIGNATURE:
        return False
    with open(path, "rb") as file:
        try:
            (header_offset,) = _read_uint32_values(file, ERDAS_HEADER_POINTER_OFFSET, 1)
            _, _, root_offset = _read_uint32_values(file, header_offset, 3)
            pending_offsets = {root_offset}
            visited_offsets = {0}  # the null pointer
            while pending_offsets := pending_offsets - visited_offsets:
                entry_offset = pending_offsets.pop()
                visited_offsets.add(entry_offset)
                sibling_offset, _, _, child_offset = _read_uint32_values(file, entry_offset, 4)
                pending_offsets |= {sibling_offset, child_offset}
        except struct.error:
            return True
    return False


def _read_uint32_values(file: BinaryIO, offset: int, count: int) -> tuple[int, ...]:
    """Return `count` little-endian integers at `offset`. Raises `struct.error` past the end of `file`."""
    file.seek(offset)
    return struct.unpack(f"<{count}I", file.read(4 * count))
