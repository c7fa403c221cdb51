"""The options that describe an input, parsed into the arguments of `open_scene`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..errors import UsageError

Bounds = tuple[float, float, float, float]  # west, south, east, north

# For each named value of --units, the scale and offset that convert pixel values to reflectance.
SCALING_BY_UNITS = {"reflectance": (1.0, 0.0), "dn": (1e-4, 0.0), "dn+1000": (1e-4, -0.1)}
# For each value of --sensor, the family of sensors that share its band numbers.
SENSORS = {
    "sentinel-2": "Sentinel-2",
    **dict.fromkeys(("landsat-4", "landsat-5", "landsat-7"), "Landsat 4-7"),
    **dict.fromkeys(("landsat-8", "landsat-9"), "Landsat 8/9"),
    "planetscope": "PlanetScope",
    "none": "none",
}


class RegionSpec(NamedTuple):
    """A region as the user specified it: either `bounds` or the vector file `aoi`."""

    bounds: Bounds | None
    geographic: bool  # whether `bounds` is in longitude and latitude
    aoi: str | Path | None


class ReaderArguments(TypedDict):
    """The keyword arguments of `open_scene`. None means that the value is read from metadata or inferred."""

    band_names: Sequence[str] | None
    units: tuple[float, float] | None  # the scale and offset to reflectance
    sensor: str | None  # a value of SENSORS
    nodata: float | str | None  # a number or "none"
    categorical: bool | None
    area: RegionSpec | None


def parse_units(units: str) -> tuple[float, float]:
    """Return the scale and offset to reflectance for a value of --units, or raise `UsageError`."""
    if units.lower() in SCALING_BY_UNITS:
        return SCALING_BY_UNITS[units.lower()]
    try:
        scale, offset = map(float, units.split(","))
    except ValueError:
        scale = offset = math.nan
    if not (scale > 0 and math.isfinite(scale + offset)):
        raise UsageError(f"--units must be {', '.join(SCALING_BY_UNITS)} or SCALE,OFFSET, not {units!r}.")
    return scale, offset


def parse_sensor(sensor: str) -> str:
    """Return the sensor family for a value of --sensor such as "Sentinel2", or raise `UsageError`."""
    key = re.sub(r"[-_ ]?(\d)$", r"-\1", sensor.lower())
    if key not in SENSORS:
        raise UsageError(f"--sensor must be one of {', '.join(SENSORS)}, not {sensor!r}.")
    return SENSORS[key]


def parse_nodata(nodata: float | str) -> float | str:
    """Return a value of --nodata as a float or as "none", or raise `UsageError`."""
    if str(nodata).lower() == "none":
        return "none"
    try:
        return float(nodata)
    except ValueError:
        raise UsageError(f"--nodata must be a number, nan or none, not {nodata!r}.") from None
