"""Parsing of input locations, and removal of credentials from them.

A location is a path, a URL, or a GDAL dataset name such as `/vsizip/a.zip/b.tif` or `NETCDF:a.nc:variable`.
"""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt", ".png", ".jpg", ".jpeg", ".img", ".nc")
REMOTE_PREFIX_PATTERN = re.compile(r"(?:https?|s3|gs|az)://|/vsi(?:curl|s3|gs|az)")
PAGE_PATTERN = re.compile(r"(?:GTIFF_DIR|NITF_IM):(?P<page_number>\d+):(?P<file>.+)")
SUBDATASET_PATTERN = re.compile(r'\w{2,}:"?(?P<file>.+?)"?:(?P<variable>[^:]+)')

# The dots in an ID such as HLS.S30.T10SEG.2023153T184919.v2.0 do not start a suffix.
_URL_SUFFIX_PATTERN = re.compile(r"\.([a-z]\w{1,3}|geojson)")
# A scene that is opened through one of these metadata files is named after their directory.
_DIRECTORY_METADATA_PATTERN = re.compile(r"MTD_MSIL..\.xml|.*_MTD_ALL\.xml")
_PRODUCT_SUFFIX_PATTERN = re.compile(r"(\.SAFE|\.zarr|_MTL)$")
_USER_INFO_PATTERN = re.compile(r"(?<=://)[^/\s]*@")
# The lookahead preserves punctuation that follows a URL in a sentence.
_URL_WITH_QUERY_PATTERN = re.compile(r"(?P<url>(?:://|/vsi)[^\s?]*)\?[^\s\"]*?(?=['\",.:;)]*(?:\s|$))")
_QUERY_PATTERN = re.compile(r"\?[^\s'\"]+")


def is_remote(location: str) -> bool:
    """Return True if `location` is or contains an HTTP or object storage URL."""
    return REMOTE_PREFIX_PATTERN.search(location) is not None


def redact_urls(text: str) -> str:
    """Return `text` without the user name, password and query of any URL in it."""
    return _URL_WITH_QUERY_PATTERN.sub(r"\g<url>", _USER_INFO_PATTERN.sub("", text))


def redact_location(location: str) -> str:
    """Return the form of `location` that is logged and stored: an absolute path, or a URL without credentials."""
    if is_remote(location):
        return redact_urls(location.partition("?")[0])
    return os.path.abspath(location) if os.path.exists(location) else location


def redact_message(message: str, location: str) -> str:
    """Return a library's error `message` about `location` without credentials.

    Every query is removed, because libraries quote partial URLs and re-encode their queries.
    """
    if not is_remote(location):
        return message
    return _QUERY_PATTERN.sub("", redact_urls(message))


def get_file_name(location: str) -> PurePosixPath:
    """Return the last path component of `location`. That of a URL is percent-decoded and has no query."""
    path = redact_location(location).replace(os.sep, "/")
    if is_remote(location):
        path = unquote(path)
    return PurePosixPath(PurePosixPath(path).name)


def get_scene_name(location: str) -> str:
    """Return the name of the scene at `location`, which is the stem of its output names."""
    return split_location(location)[1]


def split_location(location: str) -> tuple[Path, str]:
    """Return the parent directory and the name of the scene at `location`, without opening it.

    The directory is the working directory for a URL or a GDAL virtual path.
    """
    if page := PAGE_PATTERN.fullmatch(location):
        directory, name = split_location(page["file"])
        return directory, f"{name}_{page['page_number']}"
    if is_remote(location):
        file_name = get_file_name(location)
        has_suffix = _URL_SUFFIX_PATTERN.fullmatch(file_name.suffix.lower())
        return Path.cwd(), file_name.stem if has_suffix else file_name.name
    if not os.path.exists(location) and (subdataset := SUBDATASET_PATTERN.fullmatch(location)):
        directory, name = split_location(subdataset["file"])
        variable = re.sub(r"\W+", "_", subdataset["variable"]).strip("_")
        return directory, f"{name}_{variable}"

    path = Path(os.path.abspath(location))
    if _DIRECTORY_METADATA_PATTERN.fullmatch(path.name):
        path = path.parent
    directory = Path.cwd() if location.startswith("/vsi") else path.parent
    name = path.name if path.is_dir() else path.stem
    return directory, _PRODUCT_SUFFIX_PATTERN.sub("", name)
