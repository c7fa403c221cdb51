"""Conversion of library exceptions to `ReadError`, which tells callers whether to retry.

GDAL reports HTTP statuses and most other causes only as text. This is the one module that parses such text, and it
first removes the URL, whose words say nothing about the failure.
"""

import re
from collections.abc import Iterator

from ..errors import ReadError, UnrecognizedFormatError
from .location import get_file_name, is_remote, redact_location, redact_message

RETRYABLE_CLIENT_STATUS_CODES = (408, 429)  # Request Timeout, Too Many Requests

_STATUS_CODE_PATTERN = re.compile(r"(?:\bHTTP [a-z ]*code\D{0,20}|response_code=)([45]\d\d)\b")
_PERMANENT_FAILURE_PATTERN = re.compile(
    r"does not exist|No such file|[Cc]ertificate|[Cc]redentials|AWS_|Denied|NoSuch|Invalid\w+Key|SignatureDoesNotMatch"
)
_PATH_OR_HOST_PATTERN = re.compile(r"\S*/\S*|host[ =]\S+")
_GDAL_UNRECOGNIZED_FORMAT_TEXT = "not recognized as"


def is_retryable_status(status_code: int) -> bool:
    """Return True if a request that failed with `status_code` may succeed when it is repeated."""
    return status_code >= 500 or status_code in RETRYABLE_CLIENT_STATUS_CODES


def convert_gdal_error(error: Exception, location: str) -> ReadError:
    """Return the `ReadError` for an exception that rasterio raised while it opened or read `location`."""
    cause = " ".join(redact_message(str(error.__cause__ or error), location).split()).rstrip(".")
    redacted_location = redact_location(location)
    # Without the file name, the message is about another file, such as a source of a VRT.
    if _GDAL_UNRECOGNIZED_FORMAT_TEXT in cause and (is_remote(location) or get_file_name(location).name in cause):
        hint = "; name a file in it as /vsizip/ARCHIVE/FILE" if location.lower().endswith(".zip") else ""
        # GDAL also reports this when the response with the first bytes is lost.
        return UnrecognizedFormatError(
            f"{redacted_location} is not a raster that GDAL can read{hint}.", is_retryable=is_remote(location)
        )
    if is_remote(location):
        return convert_library_error(error, location, f"{redacted_location} cannot be read ({cause}).")
    return ReadError(f"{redacted_location} cannot be read, and may be truncated or damaged ({cause}).")


def convert_library_error(error: Exception, location: str, message: str) -> ReadError:
    """Return a `ReadError` with `message` for an exception of GDAL, requests or fsspec about `location`.

    A remote failure is retryable unless its status code, class or text shows that it is permanent.
    """
    if not is_remote(location):
        return ReadError(message)
    text = _remove_location(str(error.__cause__ or error), location)
    status_code = _find_status_code(error, text)
    if status_code is not None:
        return ReadError(message, status_code=status_code, is_retryable=is_retryable_status(status_code))
    is_permanent = isinstance(error, FileNotFoundError | PermissionError) or _PERMANENT_FAILURE_PATTERN.search(text)
    return ReadError(message, is_retryable=not is_permanent)


def _remove_location(text: str, location: str) -> str:
    """Return `text` without paths, URLs, host names and the file name of `location`."""
    text = _PATH_OR_HOST_PATTERN.sub("", redact_message(text, location))
    file_name = re.escape(get_file_name(location).name)
    return re.sub(rf"(?<!\w){file_name}(?!\w)", "", text)


def _find_status_code(error: BaseException, text: str) -> int | None:
    """Return the HTTP error status from aiohttp's `status` attribute or from GDAL's `text`, if there is one."""
    for cause in _iterate_causes(error):
        status_code = getattr(cause, "status", None)
        if isinstance(status_code, int) and status_code >= 400:
            return status_code
    match = _STATUS_CODE_PATTERN.search(text)
    return int(match[1]) if match else None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
