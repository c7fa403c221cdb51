"""Conversion of single values to the data type of an output."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from geosr.engine.rounding import convert_stored_values, convert_to_dtype, truncate_mantissa

parametrize_namespace = pytest.mark.parametrize("create_array", [np.array, torch.tensor], ids=["numpy", "torch"])


@parametrize_namespace
@pytest.mark.parametrize(
    ("dtype", "nodata", "expected"),
    [
        ("uint8", None, [0, 0, 0, 0, 2, 255, 0]),
        ("uint8", 0, [1, 1, 1, 1, 2, 255, 0]),
        ("uint8", 255, [0, 0, 0, 0, 2, 254, 255]),
        ("int8", -128, [-127, 0, 0, 0, 2, 127, -128]),
        ("int16", 0, [-300, -1, 1, 1, 2, 300, 0]),
        ("int16", 300, [-300, 0, 0, 0, 2, 299, 300]),
        ("int32", 2**31 - 1, [-300, 0, 0, 0, 2, 300, 2**31 - 1]),
    ],
)
def test_values_round_to_nearest_integer_other_than_nodata(create_array, dtype, nodata, expected):
    result = convert_to_dtype(create_array(np.float32([-300, -0.2, 0, 0.2, 1.6, 299.8, np.nan])), dtype, nodata)
    assert np.asarray(result).astype(dtype).tolist() == expected
    if dtype != "int32":
        assert dtype in str(result.dtype)  # narrow types reduce the transfer from a device


@parametrize_namespace
@given(nodata=st.floats(-1e4, 1e4, width=32))
@example(nodata=0.0)
def test_only_floats_equal_to_nodata_are_changed(create_array, nodata):
    values = np.float32([nodata, nodata + 0.25, 0.5 - nodata - 2e4, np.nan])
    result = np.asarray(convert_to_dtype(create_array(values), "float32", nodata))
    adjusted_value, *other_values, missing_value = result.tolist()
    assert 0 < abs(adjusted_value - nodata) <= 2e-6 * abs(nodata) + 2e-37
    assert other_values == values[1:3].tolist()
    assert missing_value == nodata


def test_nan_is_preserved_without_nodata():
    np.testing.assert_equal(convert_to_dtype(np.float32([0.4, np.nan]), "float32", None), np.float32([0.4, np.nan]))


@pytest.mark.parametrize(
    ("dtype", "nodata", "avoid_nodata", "expected"),
    [
        ("uint16", 0, True, [1, 7, 0]),
        ("uint16", 0, False, [0, 7, 0]),  # categorical values must not change
        ("uint16", None, True, [0, 7, 0]),
        ("float32", None, True, [0, 7, np.nan]),
    ],
)
def test_stored_values_change_only_where_they_equal_nodata(dtype, nodata, avoid_nodata, expected):
    is_missing = np.array([False, False, True])
    result = convert_stored_values(np.uint8([0, 7, 9]), is_missing, dtype, nodata, avoid_nodata)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@given(st.floats(2**-20, 2**20, width=32))
def test_truncated_mantissa_has_relative_error_below_half_a_percent(value):
    truncated_value, missing_value = truncate_mantissa(np.float32([value, np.nan]))
    assert truncated_value == pytest.approx(value, rel=2**-8)
    assert truncated_value.view("int32") & 0xFFFF == 0
    assert np.isnan(missing_value)
