"""Reading bands with their saturation flags."""

from dataclasses import replace

import numpy as np

from geosr.arrays.numpy_source import create_array_scene
from geosr.grid import Window
from geosr.scene.pixels import find_saturated_pixels, read_unsaturated


def test_only_flag_of_own_band_is_saturated():
    pixels = np.array([[[1, 65535]], [[2, 3]], [[65535, 4]]], "uint16")
    first, second, unflagged = create_array_scene("in", pixels).bands
    bands = [replace(first, saturated=65535), replace(second, saturated=65535), unflagged]

    masks = find_saturated_pixels(bands, pixels)
    assert {position: mask.tolist() for position, mask in masks.items()} == {0: [[False, True]]}
    result = read_unsaturated(bands, Window.from_shape((1, 2)))
    np.testing.assert_array_equal(result, [[[1, np.nan]], [[2, 3]], [[65535, 4]]])
