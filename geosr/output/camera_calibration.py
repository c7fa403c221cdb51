"""Rescaling the camera metadata that is measured in pixels."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import count

from ..plan.plan import Plan

NUMBER_PATTERN = re.compile(  # an integer, fraction or decimal that is not part of a date or a word
    r"(?<![\w.-])[-+]?\d+(?:/[1-9]\d*|\.?\d*(?:[eE][-+]?\d+)?)(?![\w.-])"
)
Rescaler = Callable[[float, int], float]  # maps a value and its index in a list to the output's value


def build_rescalers(plan: Plan) -> dict[str, Rescaler]:
    """Return a rescaler for each EXIF or XMP field name, including DJI's and MicaSense's calibration fields."""
    height, width = plan.window.shape
    full_height, full_width = plan.output_grid.grid.shape
    input_height, input_width = plan.input_grid.shape
    x_scale, y_scale = scales = full_width / input_width, full_height / input_height
    left, top = origin = plan.window.left, plan.window.top
    center_offsets = (full_width - width) / 2 - left, (full_height - height) / 2 - top
    # A region is equivalent to a smaller sensor behind the same lens.
    full_diagonal, diagonal = math.hypot(full_height, full_width), math.hypot(height, width)

    def rescale_dewarp_data(value: float, index: int) -> float:
        """The list holds two focal lengths, the optical centre relative to the image centre, and unitless terms."""
        if index > 3:
            return value
        return value * scales[index % 2] + (center_offsets[index % 2] if index > 1 else 0)

    def rescale_vignetting_polynomial(value: float, index: int) -> float:
        return value / x_scale ** (index + 1)

    return {
        "PixelXDimension": lambda value, _: width,
        "ImageWidth": lambda value, _: width,
        "PixelYDimension": lambda value, _: height,
        "ImageLength": lambda value, _: height,
        "FocalPlaneXResolution": lambda value, _: value * x_scale,
        "FocalPlaneYResolution": lambda value, _: value * y_scale,
        "CalibratedFocalLength": lambda value, _: value * x_scale,
        "FocalLengthIn35mmFilm": lambda value, _: round(value * full_diagonal / diagonal),
        "CalibratedOpticalCenterX": lambda value, _: value * x_scale - left,
        "CalibratedOpticalCenterY": lambda value, _: value * y_scale - top,
        "DewarpData": rescale_dewarp_data,
        "VignettingCenter": lambda value, index: value * scales[index % 2] - origin[index % 2],
        "VignettingPolynomial": rescale_vignetting_polynomial,
        "VignettingData": rescale_vignetting_polynomial,
    }


def rescale_exif_tags(plan: Plan) -> dict[str, str]:
    """Return the new values of the `EXIF_*` tags, which are GDAL's text copies of EXIF fields."""
    tags = plan.scene.tags
    return {
        f"EXIF_{name}": _rescale_numbers(rescaler, tags[f"EXIF_{name}"])
        for name, rescaler in build_rescalers(plan).items()
        if f"EXIF_{name}" in tags
    }


def rescale_xmp(plan: Plan) -> str:
    """Return the scene's XMP packet with its calibration fields rescaled, or an empty string if it has none."""
    xmp = plan.scene.xmp
    if not xmp:
        return ""
    for name, rescaler in build_rescalers(plan).items():
        element_or_attribute = rf"""(<([\w-]+:{name})>).*?</\2>|(\s[\w-]+:{name}=(["'])).*?\4"""
        xmp = re.sub(element_or_attribute, partial(_rescale_match, rescaler), xmp, flags=re.DOTALL)
    return xmp


def _rescale_match(rescaler: Rescaler, match: re.Match[str]) -> str:
    return _rescale_numbers(rescaler, match[0])


def _rescale_numbers(rescaler: Rescaler, text: str) -> str:
    """Return `text` with every number rescaled. A fraction keeps its denominator."""
    indexes = count()

    def rescale_number(match: re.Match[str]) -> str:
        numerator, _, denominator = match[0].partition("/")
        value = rescaler(float(numerator) / float(denominator or 1), next(indexes))
        return f"{round(value * int(denominator))}/{denominator}" if denominator else f"{value:.12g}"

    return NUMBER_PATTERN.sub(rescale_number, text)
