"""Super-resolution for satellite and drone rasters."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .api import upscale, upscale_file
from .errors import DeviceError, GeosrError, InputError, ModelError, OutputError, UsageError
from .version import __version__

if TYPE_CHECKING:
    from .models.registry import load_model
    from .models.wrapped import wrap_model
    from .readers.opening import open_scene

__all__ = [
    "DeviceError",
    "GeosrError",
    "InputError",
    "ModelError",
    "OutputError",
    "UsageError",
    "__version__",
    "load_model",
    "open_scene",
    "upscale",
    "upscale_file",
    "wrap_model",
]
# These are imported on first use, because their modules import rasterio or torch.
_MODULES_BY_LAZY_NAME = {
    "load_model": ".models.registry",
    "open_scene": ".readers.opening",
    "wrap_model": ".models.wrapped",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_LAZY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_LAZY_NAME[name], __name__), name)
