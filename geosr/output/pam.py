"""GDAL's `.aux.xml` sidecars (persistent auxiliary metadata, PAM)."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

PAM_SUFFIX = ".aux.xml"


class PamEntry(NamedTuple):
    element: str
    key: str
    text: str


def get_pam_path(raster_path: Path) -> Path:
    return Path(f"{raster_path}{PAM_SUFFIX}")


def read_pam_entries(path: str | Path) -> list[PamEntry]:
    """Return the sorted entries of a sidecar, or an empty list if it is missing or malformed.

    Statistics and histograms are excluded, because a viewer may write them at any time.
    """
    try:
        root = ElementTree.parse(path).getroot()
    except (FileNotFoundError, ElementTree.ParseError):
        return []
    for element in list(root.iter()):
        if element.tag == "Histograms" or element.get("key", "").startswith("STATISTICS_"):
            element.clear()
    entries = (PamEntry(element.tag, element.get("key", ""), (element.text or "").strip()) for element in root.iter())
    return sorted(entry for entry in entries if entry.text)


def has_pam_overrides(raster_path: Path) -> bool:
    """Return True if a raster's sidecar overrides its metadata.

    Band descriptions do not count, because GDAL repeats them whenever it stores statistics.
    """
    return any(entry.element != "Description" for entry in read_pam_entries(get_pam_path(raster_path)))
