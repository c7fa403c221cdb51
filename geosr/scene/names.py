"""Band names and sensor names.

A band number such as B5 means a different wavelength on each sensor, so every name is resolved to a role: a
sensor-independent identifier such as "red", "swir16" or "scl".
"""

import re
from collections.abc import Sequence

from ..options import SENSORS

SENTINEL2 = SENSORS["sentinel-2"]
LANDSAT_OLI = SENSORS["landsat-8"]
LANDSAT_TM = SENSORS["landsat-7"]
PLANETSCOPE = SENSORS["planetscope"]
NO_SENSOR = SENSORS["none"]

ROLES_BY_BAND_NUMBER = {
    SENTINEL2: {
        "1": "coastal",
        "2": "blue",
        "3": "green",
        "4": "red",
        "5": "rededge1",
        "6": "rededge2",
        "7": "rededge3",
        "8": "nir",
        "8a": "nir08",
        "9": "nir09",
        "10": "cirrus",
        "11": "swir16",
        "12": "swir22",
    },
    LANDSAT_OLI: {
        "1": "coastal",
        "2": "blue",
        "3": "green",
        "4": "red",
        "5": "nir",
        "6": "swir16",
        "7": "swir22",
        "8": "pan",
        "9": "cirrus",
        "10": "lwir11",
        "11": "lwir12",
    },
    LANDSAT_TM: {
        "1": "blue",
        "2": "green",
        "3": "red",
        "4": "nir",
        "5": "swir16",
        "6": "lwir",
        "7": "swir22",
        "8": "pan",
    },
}
PLANETSCOPE_BAND_NAMES = {  # by band count
    4: ("blue", "green", "red", "nir"),
    5: ("blue", "green", "red", "rededge", "nir"),
    8: ("coastal_blue", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
}
OPTICAL_ROLES = (  # in order of wavelength
    *("coastal", "blue", "green05", "green", "yellow", "red", "rededge1", "rededge", "rededge2", "rededge3"),
    *("nir", "nir08", "nir09", "cirrus", "swir16", "swir22", "pan"),
)
THERMAL_ROLES = ("lwir", "lwir11", "lwir12")
ROLE_ALIASES = {  # by normalized name
    "r": "red",
    "g": "green",
    "b": "blue",
    "n": "nir",
    "nearinfrared": "nir",
    "nearir": "nir",
    "narrownir": "nir08",
    "swir1": "swir16",
    "swir2": "swir22",
    "re1": "rededge1",
    "re2": "rededge2",
    "re3": "rededge3",
    "coastalaerosol": "coastal",
    "coastalblue": "coastal",
    "greeni": "green05",
    "b6vcid1": "lwir",
    "watervapour": "nir09",
    "watervapor": "nir09",
    "panchromatic": "pan",
    "sceneclassification": "scl",
    "sceneclassificationmap": "scl",
    "pixelqa": "qapixel",
}
CATEGORICAL_ROLE_PATTERN = re.compile(
    r"scl|(sr)?qa.*|.*qa|msk(?!cldprb|snwprb).*|clm|edg|sat|mg2|.*mask|udm.*|class(es|ification)?|labels?"
    r"|land(cover|use)(class(es)?|map)?\d*|lulc\d*"
)

# The roles of Sentinel-2's bands, by native resolution.
SENTINEL2_10M = ("blue", "green", "red", "nir")
SENTINEL2_20M = ("rededge1", "rededge2", "rededge3", "nir08", "swir16", "swir22")
SENTINEL2_60M = ("coastal", "nir09", "cirrus")


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without punctuation and without the description that GDAL appends after a comma."""
    return re.sub(r"[^a-z0-9]", "", name.lower().split(",")[0])


def parse_band_number(name: str) -> str | None:
    """Return the band number in `name`, or None: "8a" for B8A, and "4" for b04, SR_B4 or B04_10m."""
    match = re.fullmatch(r"(?:sr|st|fre|sre)?b0?(8a|1[0-2]|[1-9])(?:[126]0m)?", normalize_name(name))
    return match[1] if match else None


def resolve_role(name: str, sensor: str | None) -> str:
    """Return the role of the band `name` on `sensor`. The role of an unknown name is its normalized form."""
    if number := parse_band_number(name):
        return ROLES_BY_BAND_NUMBER.get(sensor or "", {}).get(number, f"b{number}")
    base_name = re.sub(r"(?<=[a-z])[126]0m$", "", normalize_name(name))  # without a resolution suffix
    if base_name == "nir08" and sensor in (LANDSAT_OLI, LANDSAT_TM):
        return "nir"
    return ROLE_ALIASES.get(base_name, base_name) or name


def is_categorical_role(role: str | None) -> bool:
    """Return whether `role` is that of a mask, a quality band or a classification."""
    return bool(CATEGORICAL_ROLE_PATTERN.fullmatch(role or ""))


def get_sentinel2_name(role: str) -> str:
    """Return Sentinel-2's band name for `role`: "B04" for "red", and "SCL" for "scl"."""
    for number, numbered_role in ROLES_BY_BAND_NUMBER[SENTINEL2].items():
        if numbered_role == role:
            return f"B{number.upper():0>2}"
    return role.upper()


def parse_landsat_sensor(name: str) -> str | None:
    """Return the sensor in a Landsat product or file name such as LC08_L2SP_016030, or None."""
    match = re.search(r"(?<![A-Z0-9])L[COTE]0([4-9])_", name.upper())
    if not match:
        return None
    return LANDSAT_OLI if match[1] in "89" else LANDSAT_TM


def parse_hls_sensor(name: str) -> str | None:
    """Return the sensor whose band numbers an HLS granule such as HLS.L30.T10SEG uses, or None."""
    match = re.search(r"(?<![A-Z0-9])HLS[._]([LS])30[._]", name.upper())
    if not match:
        return None
    return LANDSAT_OLI if match[1] == "L" else SENTINEL2


def guess_sensor(band_names: Sequence[str], file_stem: str, pixel_size_metres: float | None) -> str | None:
    """Return the sensor whose band numbers a stack uses, or None if its names and pixel size are ambiguous."""
    normalized_names = {normalize_name(name) for name in band_names}
    numbers = {number for name in band_names if (number := parse_band_number(name))}
    if "8a" in numbers or normalized_names & {"rededge1", "rededge3", "scl"}:
        return SENTINEL2
    if sensor := parse_landsat_sensor(file_stem) or parse_hls_sensor(file_stem):
        return sensor
    if any(re.fullmatch(r"s[rt]b\d+|qapixel", name) for name in normalized_names):  # Landsat Collection 2 names
        has_oli_bands = "srb6" in normalized_names or numbers & {"9", "10", "11"}
        return LANDSAT_OLI if has_oli_bands else None
    if len(numbers) > 1 and numbers == {str(number) for number in range(1, len(numbers) + 1)}:
        return None  # many programs name the bands of any raster B1, B2 and so on
    if re.search(r"(?<![a-z0-9])(s2[a-d]?|sentinel.?2[a-d]?)(?![a-z0-9])", file_stem.lower()):
        return SENTINEL2

    has_landsat_resolution = pixel_size_metres is not None and 25 < pixel_size_metres < 35
    if any(re.match(r"b0\d", name) for name in normalized_names):  # only Sentinel-2 and HLS pad numbers with a zero
        return SENTINEL2 if not has_landsat_resolution or numbers & {"8", "12"} else None
    if pixel_size_metres is not None and pixel_size_metres < 7:
        return None
    may_be_landsat = has_landsat_resolution or numbers >= {"10", "11"}
    return SENTINEL2 if "12" in numbers or ("8" in numbers and not may_be_landsat) else None
