"""Identification of local files by their first bytes."""

import os
import re

ERDAS_SIGNATURE = b"EHFA"
NETCDF_CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")

_XML_DATASET_PATTERN = re.compile(rb"<(VRTDataset|GDAL_WMT?S|WCS_GDAL|GDALTileIndexDataset)")


def read_header(path: str, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes from the start of `path`, or no bytes if it is not a regular file."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(byte_count)


def is_xml_dataset(path: str) -> bool:
    """Return True if `path` is a VRT or a similar XML dataset. Like GDAL, this ignores the file's suffix."""
    return _XML_DATASET_PATTERN.search(read_header(path, 1024)) is not None
