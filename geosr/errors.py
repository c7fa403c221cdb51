"""The exceptions that geosr raises.

Messages are written for users. Code selects on the exception class and its attributes, never on the message.
"""

from importlib.util import find_spec


class GeosrError(Exception):
    """Base class of all errors that geosr raises."""


class UsageError(GeosrError, ValueError):
    """An option, or a combination of options, is invalid for every input."""


class InputError(GeosrError, ValueError):
    """An input cannot be read, or lacks the bands, region or units that were requested."""


class ReadError(InputError):
    """Reading a file or URL failed.

    Parameters
    ----------
    message : str
        Description of the failure. It must not contain credentials.
    status_code : int, optional
        HTTP status code of the error response, if there was one.
    is_retryable : bool, default False
        Whether the failure may be transient, as a dropped connection or a status of 503 is.
    """

    def __init__(self, message: str, *, status_code: int | None = None, is_retryable: bool = False) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.is_retryable = is_retryable


class UnrecognizedFormatError(ReadError):
    """A file exists, but no GDAL driver recognizes its content."""


class TruncatedFileError(ReadError):
    """A file is shorter than its header specifies."""


class ModelError(GeosrError, ValueError):
    """A model cannot be found, loaded or applied."""


class UnknownModelError(ModelError, UsageError):
    """The value of --model or --guide is neither a model name nor a model file."""


class OutputError(GeosrError, OSError):
    """An output cannot be written."""


class DeviceError(GeosrError, RuntimeError):
    """A device or cluster is unavailable, or has too little memory."""


def require_extra(module: str, extra: str) -> None:
    """Raise `UsageError` if `module`, which the package extra `extra` installs, cannot be imported."""
    if find_spec(module) is None:
        raise UsageError(
            f"The {module} package is required: run `pip install '.[{extra}]'` in the geosr source directory."
        )
