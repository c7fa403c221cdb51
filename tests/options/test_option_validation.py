"""Validation of option values."""

import pytest
from support import (
    load_pixels,
    write_raster,
)


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"--{name} nonsense" for name in ("sensor", "nodata", "units", "scale", "device", "co", "aoi")),
        "--tile 1",
        "--overlap -1",
        "--resolution 0",
        "--threads 0",
        "--chunk 0",
        "--altitude nan",
        "--bands ,",
        "--categorical --continuous",
        "--bounds 1 1 0 0",
        "--co COMPRESS=nonsense",
    ],
)
def test_invalid_value_is_usage_error(assert_upscale_fails, arguments):
    assert assert_upscale_fails(write_raster("in.tif", load_pixels()), *arguments.split(), exit_code=2)
