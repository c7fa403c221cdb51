"""Values from the XMP metadata of a drone photo."""

import re

from .bands import Scene


def parse_photo_altitude(scene: Scene) -> float | None:
    """Return the altitude above the take-off point in metres from DJI's XMP, or None unless it is positive."""
    match = re.search(r'RelativeAltitude(?:="|>)\s*([+-]?\d+\.?\d*)', scene.xmp)
    return float(match[1]) if match and float(match[1]) > 0 else None
