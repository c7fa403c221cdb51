"""Filling missing pixels before they reach a network, in both training and inference."""

from .namespace import Array, copy_array, get_array_namespace, may_have_nan


def fill_gaps(pixels: Array) -> Array:
    """Return `pixels`, of shape (..., rows, columns), with each NaN replaced by a nearby valid value.

    A constant fill would create an edge for the network to sharpen. A plane without valid pixels becomes zero.
    `pixels` is not modified, and may be returned itself if it has no NaN.
    """
    if not may_have_nan(pixels):
        return pixels
    xp = get_array_namespace(pixels)
    filled = copy_array(pixels)
    doubling_count = (max(pixels.shape[-2:]) - 1).bit_length()
    # Each distance is at most the width of the border already filled, so it propagates the value at the gap's edge.
    distances = (1, 1, *(1 << exponent for exponent in range(doubling_count)))
    for distance in distances:
        for view in (filled, filled.swapaxes(-1, -2)):
            leading, trailing = view[..., :-distance], view[..., distance:]
            trailing[...] = xp.where(xp.isnan(trailing), leading, trailing)
            leading[...] = xp.where(xp.isnan(leading), trailing, leading)
        if not may_have_nan(filled):
            return filled
    return xp.nan_to_num(filled)
