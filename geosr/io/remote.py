"""HTTP and object storage: GDAL's network options and response cache, and downloads of metadata files."""

import re
import threading
from uuid import UUID

import rasterio
import rasterio.cache
from rasterio.session import DummySession

from ..errors import InputError, ReadError
from .limits import check_metadata_size
from .location import REMOTE_PREFIX_PATTERN, get_file_name, redact_location, redact_message
from .read_errors import convert_library_error, is_retryable_status
from .retry import call_with_retries

STALL_TIMEOUT_SECONDS = 20
DOWNLOAD_CHUNK_BYTES = 1 << 16

# Ends the URL in a GDAL dataset name: an archive member, a closing delimiter or a subdataset name may follow it.
_URL_END_PATTERN = re.compile(r"""(?<=\.zip)/|(?<=\.tar)/|(?<=\.tgz)/|(?<=\.gz)/|["!}]|:\w+$""", re.IGNORECASE)
_invalidation_lock = threading.Lock()
_invalidated_tokens: set[UUID] = set()


def build_gdal_options(url: str, sidecar_suffixes: tuple[str, ...], bypass_cache: bool) -> dict[str, str]:
    """Return the GDAL configuration options for reading `url` and its sidecar files with `sidecar_suffixes`."""
    options = {
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if sidecar_suffixes else "EMPTY_DIR",
        "GDAL_HTTP_CONNECTTIMEOUT": str(STALL_TIMEOUT_SECONDS),
        "GDAL_HTTP_LOW_SPEED_TIME": str(STALL_TIMEOUT_SECONDS),
        "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
        "GDAL_INGESTED_BYTES_AT_OPEN": "65536",
    }
    if sidecar_suffixes:
        # GDAL ignores a sidecar that it fails to read, so `call_with_retries` would see no error.
        options["GDAL_HTTP_MAX_RETRY"] = "3"
        options["GDAL_HTTP_RETRY_DELAY"] = "0.5"
        requested_suffix = get_file_name(extract_url(url)).suffix  # for an archive member, that of the archive
        options["CPL_VSIL_CURL_ALLOWED_EXTENSIONS"] = ",".join((requested_suffix, *sidecar_suffixes))
    if bypass_cache:
        options["CPL_VSIL_CURL_NON_CACHED"] = "/vsi"
        # GDAL reports the status only of the request for the file size. A server may accept HEAD and reject GET.
        options["CPL_VSIL_CURL_USE_HEAD"] = "NO"
    return options


def invalidate_cached_responses(location: str, token: UUID) -> None:
    """Discard the responses that GDAL has cached for `location`, once per process for each `token`.

    GDAL caches them for the life of the process, although the remote file may be replaced between two scenes.
    """
    with _invalidation_lock:
        if token not in _invalidated_tokens:
            with rasterio.Env(session=DummySession()):  # which routes GDAL's messages to the logger
                rasterio.cache.invalidate(extract_url(location))
            _invalidated_tokens.add(token)


def extract_url(location: str) -> str:
    """Return the URL or the GDAL network path in a remote `location`, such as that of the archive in a /vsizip name."""
    prefix = REMOTE_PREFIX_PATTERN.search(location)
    if prefix is None or prefix.start() == 0:
        return location
    return _URL_END_PATTERN.split(location[prefix.start() :], maxsplit=1)[0]


def fetch_metadata(url: str) -> bytes:
    """Return the content of the metadata file at `url`, retrying transient failures.

    Raises `InputError` if `url` is not HTTP(S) or the file is too large, and `ReadError` if the download fails.
    """
    if not url.startswith("http"):
        raise InputError(f"{redact_location(url)} cannot be read: metadata is fetched only from http(s) URLs.")
    return call_with_retries(lambda bypass_cache: _download_metadata(url))


def _download_metadata(url: str) -> bytes:
    import requests
    from urllib3.exceptions import HTTPError

    redacted_url = redact_location(url)
    try:
        with requests.get(url, timeout=STALL_TIMEOUT_SECONDS, stream=True) as response:
            if not response.ok:
                raise ReadError(
                    f"{redacted_url} cannot be read (HTTP {response.status_code}).",
                    status_code=response.status_code,
                    is_retryable=is_retryable_status(response.status_code),
                )
            content = bytearray()
            for chunk in response.iter_content(DOWNLOAD_CHUNK_BYTES):
                content += chunk
                check_metadata_size(redacted_url, len(content))
            return bytes(content)
    except (OSError, HTTPError) as error:
        message = f"{redacted_url} cannot be read ({redact_message(str(error), url)})."
        raise convert_library_error(error, url, message) from None
