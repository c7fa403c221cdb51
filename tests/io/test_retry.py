"""Classification of read errors, and the retry loop that uses it. No test here makes a request."""

import pickle

import pytest
from rasterio.errors import RasterioIOError

from geosr.errors import InputError, ReadError, UnrecognizedFormatError
from geosr.io import retry
from geosr.io.read_errors import convert_gdal_error

# Every part of this URL resembles the text of a permanent failure.
URL = "http://127.0.0.1:9/SignatureDoesNotMatch/AccessDenied.tif"


@pytest.fixture(autouse=True)
def disable_delays(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0,) * 6)


def record_attempts(error):
    """Return the `bypass_cache` argument of each attempt at an operation that always raises `error`."""
    attempts = []

    def raise_error(bypass_cache):
        attempts.append(bypass_cache)
        raise error

    with pytest.raises(type(error)):
        retry.call_with_retries(raise_error)
    return attempts


@pytest.mark.parametrize(
    ("gdal_message", "status_code", "is_retryable"),
    [
        ("HTTP response code: 503", 503, True),
        ("HTTP response code: 404", 404, False),
        (f"HTTP response code on {URL}: 503", 503, True),
        (f"HTTP error code: 429 - {URL}", 429, True),
        ("Request for 0-16383 failed with response_code=403", 403, False),
        ("Request for 0-16383 failed with response_code=206", None, True),
        ("AccessDenied.tif, band 1: IReadBlock failed at X offset 0, Y offset 404", None, True),
        (f"/vsicurl/{URL}: Cannot read TIFF header", None, True),
        ("CURL error: Empty reply from server", None, True),
        ("CURL error: SSL certificate problem: self-signed certificate", None, False),
        ("Access Denied", None, False),
        ("The specified key does not exist.", None, False),
        ("SignatureDoesNotMatch: The request signature we calculated does not match", None, False),
        ("No valid AWS credentials found", None, False),
    ],
)
def test_gdal_error_is_classified_without_url(gdal_message, status_code, is_retryable):
    error = convert_gdal_error(RasterioIOError(gdal_message), f"{URL}?Signature=SECRET")
    assert (error.status_code, error.is_retryable) == (status_code, is_retryable)


def test_local_error_is_not_retryable():
    assert not convert_gdal_error(RasterioIOError("Read failed"), "a.tif").is_retryable


def test_read_error_keeps_attributes_when_pickled():
    error = pickle.loads(pickle.dumps(ReadError("Message.", status_code=503, is_retryable=True)))
    assert (str(error), error.status_code, error.is_retryable) == ("Message.", 503, True)


def test_retries_bypass_cache():
    assert record_attempts(ReadError("HTTP 404", is_retryable=True)) == [False, *[True] * 6]


@pytest.mark.parametrize("error", [ReadError("HTTP 503"), InputError("HTTP 503")])
def test_permanent_error_is_not_retried(error):
    assert len(record_attempts(error)) == 1


def test_unrecognized_format_is_retried_twice():
    assert len(record_attempts(UnrecognizedFormatError("Message.", is_retryable=True))) == 3


def test_no_retry_starts_after_timeout(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0, retry.RETRY_TIMEOUT_SECONDS + 1))
    assert len(record_attempts(ReadError("Message.", is_retryable=True))) == 2
