"""Which sensor's band numbers a stack uses."""

import pytest
from support import (
    compute_max_difference,
    load_pixels,
    make_utm_transform,
    read_raster,
    write_raster,
)

from geosr import open_scene, upscale_file

NUMBERED_NAMES = [f"b{number}" for number in range(1, 9)]


@pytest.mark.parametrize(
    ("file_name", "band_names", "pixel_size", "expected_sensor"),
    [
        ("a.tif", NUMBERED_NAMES, 3, None),
        ("a.tif", [f"B{number:02}" for number in range(1, 9)], 10, None),
        ("a.tif", [f"B{number}" for number in range(1, 21)], 10, None),
        ("S2_stack.tif", ["b1", "b2", "b3", "b4"], 10, None),
        ("a.tif", ["b2", "b4", "b6", "b8"], 3, None),
        ("a.tif", ["B2", "B3", "B4", "B8"], 10, "Sentinel-2"),
        ("HLS.L30.T10SEG.stack.tif", ["B02", "B03", "B04", "B05"], 30, "Landsat 8/9"),
    ],
)
def test_sensor_is_inferred_only_from_unambiguous_names(file_name, band_names, pixel_size, expected_sensor):
    pixels = load_pixels(count=len(band_names))
    source = write_raster(file_name, pixels, band_names, transform=make_utm_transform(pixel_size))
    assert open_scene(source).sensor == expected_sensor


def test_error_suggests_sensor_option_for_ambiguous_numbers(assert_upscale_fails):
    source = write_raster("in.tif", load_pixels(count=8), NUMBERED_NAMES)
    assert "--sensor" in assert_upscale_fails(source, "--bands", "red")


@pytest.mark.parametrize(("sensor", "red_position"), [("Sentinel2", 3), ("landsat-7", 2), ("planetscope", 5)])
def test_sensor_option_resolves_band_numbers_of_stack(sensor, red_position):
    pixels = load_pixels(count=8)
    output = upscale_file(write_raster("in.tif", pixels, NUMBERED_NAMES), "red.tif", 1, bands=["red"], sensor=sensor)
    assert compute_max_difference(read_raster(output)[0], pixels[red_position]) == 0


def test_sensor_option_resolves_band_numbers_of_files():
    for number in (3, 4, 5):
        write_raster(f"bands/B0{number}.tif", load_pixels()[number - 2])
    output = upscale_file("bands", "nir.tif", 1, bands=["nir"], sensor="landsat-8")
    assert compute_max_difference(read_raster(output), load_pixels()[3:]) == 0
