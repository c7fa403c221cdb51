"""Conversion from floats with NaN to the data type and the nodata value of the output."""

import math

import numpy as np

from ..namespace import Array, cast_array, get_array_namespace, may_have_nan

PORTABLE_DTYPES = ("uint8", "int8", "uint16", "int16", "float32")  # every device supports these


def convert_to_dtype(values: Array, dtype: str, nodata: float | None) -> Array:
    """Round and clip `values`, which are overwritten, and replace NaN with `nodata`.

    A valid value that would equal `nodata` moves to the next value on its own side. On a device, a `dtype` that is
    not portable is returned as floats, for the host to cast.
    """
    xp, is_float = get_array_namespace(values), np.dtype(dtype).kind == "f"
    if dtype not in PORTABLE_DTYPES and (xp is np or values.device.type != "mps"):
        values = cast_array(values, "float64")  # float32 cannot represent every nodata value of a wider type
    minimum, maximum = (-math.inf, math.inf) if is_float else _get_valid_range(dtype, nodata)
    if nodata is not None and minimum < nodata < maximum:
        min_distance = max(abs(nodata) * 1e-6, 1e-37) if is_float else 1  # GDAL compares floats with a tolerance
        with np.errstate(over="ignore"):
            distance = values - nodata
            nearest_valid = xp.copysign(xp.full_like(values, min_distance), distance) + nodata
            values = xp.where(xp.abs(distance) < min_distance, nearest_valid, values)
    if not is_float:
        xp.round(xp.clip(values, minimum, maximum, out=values), out=values)
    fill_value = 0 if nodata is None and not is_float else nodata
    if fill_value is not None and may_have_nan(values):
        values = xp.where(xp.isnan(values), fill_value, values)
    return cast_array(values, dtype) if dtype in PORTABLE_DTYPES or xp is np else values


def _get_valid_range(dtype: str, nodata: float | None) -> tuple[float, float]:
    """Return the range of an integer type, excluding a `nodata` value at either end."""
    limits = np.iinfo(dtype)

    def round_inwards(limit: int) -> float:
        """A 64-bit limit may round outwards as a float, and would then wrap around."""
        return float(limit) if int(float(limit)) == limit else math.nextafter(limit, 0)

    return round_inwards(limits.min + (nodata == limits.min)), round_inwards(limits.max - (nodata == limits.max))


def convert_stored_values(
    values: np.ndarray, is_nodata: np.ndarray, dtype: str, nodata: float | None, avoid_nodata: bool
) -> np.ndarray:
    """Cast `values` without rounding. With `avoid_nodata`, a valid value equal to `nodata` moves to the next one."""
    with np.errstate(invalid="ignore", over="ignore"):  # the input's nodata value may not fit, and is replaced below
        values = values.astype(dtype, copy=False)
    if avoid_nodata and nodata is not None and (collisions := (values == nodata) & ~is_nodata).any():
        values[collisions] = convert_to_dtype(np.full(1, nodata, float), dtype, nodata)
    default_fill = math.nan if values.dtype.kind == "f" else 0
    values[is_nodata] = default_fill if nodata is None else nodata
    return values


def truncate_mantissa(errors: Array) -> Array:
    """Round float32 `errors` to 8 significant bits, which suffices for an estimate and compresses to a third."""
    xp = get_array_namespace(errors)
    return xp.where(xp.isnan(errors), errors, ((errors.view(xp.int32) + 0x8000) & -0x10000).view(xp.float32))
