"""Functions that take NumPy arrays and torch tensors alike, so that a CPU run need not import torch."""

import sys
from typing import Any

import numpy as np

Array = Any  # a NumPy array, or a torch tensor on any device


def get_array_namespace(array: Array) -> Any:
    """Return `numpy` or `torch`, whichever `array` belongs to. Call only functions that the two have in common."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def cast_array(array: Array, dtype: str) -> Array:
    """Return `array` converted to `dtype` on the same device, without a copy if it already has that type."""
    xp = get_array_namespace(array)
    return xp.asarray(array, dtype=getattr(xp, dtype), device=array.device)


def copy_array(array: Array) -> Array:
    """Return a copy of `array` on the same device."""
    return get_array_namespace(array).asarray(array, copy=True, device=array.device)


def may_have_nan(array: Array) -> bool:
    """Return whether a NumPy array contains NaN. Always return True for a tensor, to avoid synchronizing its device."""
    return get_array_namespace(array) is not np or bool(np.isnan(array.max()))
