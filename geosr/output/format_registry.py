"""The output formats by file suffix."""

from pathlib import Path

from .base import Format
from .cog import CogFormat
from .rgb_image import RgbImageFormat
from .zarr_store import ZarrFormat

FORMATS: dict[str, Format] = {
    ".tif": CogFormat(),
    ".tiff": CogFormat(),
    ".zarr": ZarrFormat(),
    ".png": RgbImageFormat("PNG"),
    ".jpg": RgbImageFormat("JPEG"),
    ".jpeg": RgbImageFormat("JPEG"),
}


def has_output_suffix(name: str) -> bool:
    return name.lower().endswith(tuple(FORMATS))


def get_format(path: Path) -> Format:
    """Return the format for the suffix of `path` with its default options, or COG for an unknown suffix."""
    return FORMATS.get(path.suffix.lower(), FORMATS[".tif"])


def read_output_tags(path: Path) -> dict[str, str]:
    """Return the `GEOSR_*` tags of a file or store. The result is empty if it is missing, truncated or not geosr's."""
    try:
        tags = get_format(path).read_tags(path)
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    return {name: value for name, value in tags.items() if name.startswith("GEOSR_")}
