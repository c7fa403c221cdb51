"""Determining nodata values and saturation flags that no tag declares."""

import math
from dataclasses import replace

import numpy as np

from ..errors import UsageError
from ..scene import names
from ..scene.bands import Band, Scene
from ..scene.pixels import MAX_VALID_MAGNITUDE
from .sampling import SourceSample

DEFAULT_SIGNED_FILL = -9999
UINT16_SATURATION_FLAG = 65535
KNOWN_SENTINELS = (-9999, -32768, -32767, -28672, -10000, -999, -99999, -(2**31), 9999, 32767, 65535, 2**32 - 1)
MIN_UNKNOWN_SENTINEL_COUNT = 4  # how often an outlier must occur if it is not one of `KNOWN_SENTINELS`
NODATA_OVERRIDE_HINT = "--nodata none keeps it as data"


def can_represent(dtype: str, value: float) -> bool:
    """Return whether `value` is within the range of `dtype`, and is an integer if `dtype` is an integer type."""
    if np.dtype(dtype).kind == "f":
        return math.isnan(value) or abs(value) <= float(np.finfo(dtype).max)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def set_nodata(scene: Scene, value: float | None) -> Scene:
    """Apply --nodata, overriding any tag. Categorical bands keep their own value if the scene has continuous bands.

    Raise `UsageError` if the data type of a band cannot represent `value`.
    """
    data_bands = [band for band in scene.bands if band.kind != "alpha"]
    targets = [band for band in data_bands if band.kind == "continuous"] or data_bands
    for band in targets:
        if value is not None and not can_represent(band.dtype, value):
            raise UsageError(f"--nodata {value:g} cannot occur in {band.label}, whose data type is {band.dtype}.")
    return scene.replace_bands({band: replace(band, nodata=value) for band in targets})


def apply_sensor_conventions(scene: Scene, infer_nodata: bool) -> Scene:
    """Set the saturation flag that the sensor's products use and, if `infer_nodata` is True, their nodata value.

    No pixel is read.
    """
    is_landsat = scene.sensor in (names.LANDSAT_OLI, names.LANDSAT_TM)
    has_saturation_flag = is_landsat or scene.sensor == names.SENTINEL2
    replacements, notes = {}, []
    for band in scene.bands:
        if band.kind != "continuous":
            continue
        updated_band = band
        is_uint16 = band.dtype == "uint16"
        # Copernicus Browser scales a reflectance of 1 to 65535, so in its exports that value is data.
        is_flag_value_taken = UINT16_SATURATION_FLAG in (band.nodata, 1 / (band.scale or 1))
        if has_saturation_flag and is_uint16 and not is_flag_value_taken:
            updated_band = replace(updated_band, saturated=UINT16_SATURATION_FLAG)
        has_landsat_dtype = is_uint16 or (band.dtype == "uint8" and names.parse_band_number(band.name or ""))
        if infer_nodata and is_landsat and has_landsat_dtype and band.nodata is None:
            updated_band = replace(updated_band, nodata=0)
            notes = [f"Zero is taken as nodata, as in {scene.sensor} products."]
        replacements[band] = updated_band
    return scene.replace_bands(replacements, *notes)


def detect_sentinel_values(scene: Scene, sample: SourceSample) -> Scene:
    """Return `scene` with an extreme outlier in `sample`, such as -9999, declared as nodata or as a saturation flag."""
    candidates = (_find_sentinel(_get_valid_values(band, sample)) for band in sample.sampled_bands)
    sentinel = next((value for value in candidates if value is not None), None)
    replacements, notes = {}, []
    for band in map(scene.get_current_band, sample.bands):
        if sentinel is None or not can_represent(band.dtype, sentinel):
            replacements[band] = replace(band, saturated=band.saturated or _get_default_flag(band, sample))
        elif sentinel == UINT16_SATURATION_FLAG or band.nodata is not None:
            replacements[band] = replace(band, saturated=sentinel)
            notes.append(f"{sentinel:g} is taken as a flag: it is copied to the output, and is not interpolated.")
        else:
            replacements[band] = replace(band, nodata=sentinel)
            notes.append(f"{sentinel:g} is taken as nodata, though no tag declares it; {NODATA_OVERRIDE_HINT}.")
    return scene.replace_bands(replacements, *dict.fromkeys(notes))


def _get_valid_values(band: Band, sample: SourceSample) -> np.ndarray:
    """Return the sampled values of `band` that are finite and are not its declared nodata value."""
    values = sample.get_values(band)
    nodata = math.nan if band.nodata is None else band.nodata
    return values[np.isfinite(values) & (values != nodata)]


def _find_sentinel(values: np.ndarray) -> float | None:
    """Return the minimum or maximum of `values` if it is too far from the other values to be a measurement."""
    if values.dtype == np.uint8 or not len(values):
        return None
    for extreme in (values.min(), values.max()):
        candidate, other_values = float(extreme), values[values != extreme]
        if abs(candidate) >= MAX_VALID_MAGNITUDE:
            return candidate
        is_known = candidate in KNOWN_SENTINELS
        if not len(other_values) or (candidate >= 0 and not is_known):
            continue
        minimum, maximum = float(other_values.min()), float(other_values.max())
        gap, value_range = max(minimum - candidate, candidate - maximum), maximum - minimum
        if is_known and candidate < 0 and gap > min(value_range / 4, -candidate / 2):
            return candidate
        # A range of 0 means that the band has only two values, so it is a binary image and not data with gaps.
        is_frequent = len(values) - len(other_values) >= MIN_UNKNOWN_SENTINEL_COUNT
        if 0 < value_range < gap and (is_known or is_frequent):
            return candidate
    return None


def _get_default_flag(band: Band, sample: SourceSample) -> float | None:
    """Return the usual flag value for the data type of `band`, in case it occurs outside the sampled windows.

    Return None if the sample is complete, or if the sampled values come within a factor of two of the flag.
    """
    flag = UINT16_SATURATION_FLAG if np.dtype(band.dtype).kind == "u" else DEFAULT_SIGNED_FILL
    if sample.is_complete or band.nodata == flag or not can_represent(band.dtype, flag):
        return None
    return flag if (_get_valid_values(band, sample) / flag < 0.5).all() else None
