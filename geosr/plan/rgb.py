"""`--rgb`: three bands as an 8-bit image that is ready for display."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..heuristics.units import resolve_reflectance_scaling, sample_valid_values
from ..scene import names
from ..scene.bands import Band, Scene
from ..scene.selection import find_bands
from .pipeline import Pipeline, concatenate_pipelines
from .steps import Convert, Step, UnaryStep, select_channels

RGB_ROLES = ("red", "green", "blue")
REFLECTANCE_KNEE = 0.18  # the tone curve flattens above this, so that soil is bright and snow keeps its contrast
CLIPPED_FRACTION = 0.005  # of a stretched band's pixels, at each end of the range
TARGET_MEDIAN = 0.35  # the brightness, from 0 to 1, to which a stretch raises a dark median


def select_rgb_bands(scene: Scene, requested_bands: list[Band] | None) -> list[Band]:
    """Return the bands to show as red, green and blue. Raises InputError if one is missing or not continuous."""
    continuous_bands = [band for band in scene.bands if band.kind == "continuous"]
    is_unlabelled_photo = len(continuous_bands) == 3 and all(
        band.dtype == "uint8" and not band.role for band in continuous_bands
    )
    if not requested_bands and is_unlabelled_photo:
        return continuous_bands
    try:
        bands = requested_bands or find_bands(scene, RGB_ROLES)
    except InputError as error:
        raise InputError(f"--rgb needs red, green and blue, or three --bands. {error}") from None
    for band in bands:
        if band not in continuous_bands:
            raise InputError(f"--rgb needs continuous bands, but {band.label} holds classes or a mask.")
    return bands


def build_rgb_pipeline(
    scene: Scene, pipelines: Sequence[Pipeline], bands: Sequence[Band], notes: list[str]
) -> Pipeline:
    """Return a pipeline that maps the three `bands` of `pipelines` to uint8. Appends to `notes`.

    8-bit values are kept, reflectance gets a fixed tone curve, and values in unknown units are stretched.
    Raises InputError if the units of a known sensor cannot be determined.
    """
    source = concatenate_pipelines(pipelines)
    pixels = UnifyNodata(select_channels(source.pixels, [source.bands.index(band) for band in bands]))
    rgb_bands = tuple(
        Band(band.source, band.index, band.grid, "uint8", band.name, role, colour=role)
        for band, role in zip(bands, RGB_ROLES, strict=True)
    )
    pipeline = Pipeline(rgb_bands, pixels, source.operations)
    if all(band.dtype == "uint8" and not band.reflectance for band in bands):
        return pipeline
    try:
        scale_offsets, unit_notes = resolve_reflectance_scaling(scene, bands)
    except InputError:
        if scene.sensor not in (None, names.PLANETSCOPE):  # a stretch would not match the sensor's other dates
            raise
        notes.append("The units are unknown, so the picture is stretched to this scene; --units makes scenes match.")
        return replace(pipeline, pixels=_build_stretch_step(pixels, bands))
    notes += unit_notes
    reflectance = Convert(pixels, tuple(scale_offsets[band] for band in bands))
    return replace(pipeline, pixels=ToneCurve(reflectance, REFLECTANCE_KNEE))


def _build_stretch_step(pixels: Step, bands: Sequence[Band]) -> Step:
    """Return a percentile stretch of `pixels`. It samples the whole scene, so that all regions of it match."""
    quantiles = [CLIPPED_FRACTION, 0.5, 1 - CLIPPED_FRACTION]
    band_samples = [next(iter(sample_valid_values([band])), [0]) for band in bands]
    low, median, high = np.transpose([np.quantile(values, quantiles) for values in band_samples])
    scale = 1 / np.where(high > low, high - low, 1)
    scale_offsets = tuple(zip(scale.tolist(), (-low * scale).tolist(), strict=True))
    stretched_median = float(np.clip(np.mean((median - low) * scale), 0.02, 0.99 * TARGET_MEDIAN))
    # This knee makes the tone curve map `stretched_median` to TARGET_MEDIAN.
    knee = stretched_median * (1 - TARGET_MEDIAN) / (TARGET_MEDIAN - stretched_median)
    return ToneCurve(Convert(pixels, scale_offsets), knee)


class UnifyNodata(UnaryStep):
    """Sets all channels to NaN where any is NaN, since two channels of three would show a false colour."""


@dataclass(frozen=True, eq=False)
class ToneCurve(UnaryStep):
    """Maps 0..1 to 0..255 with a curve that is steep below `knee` and flat above it."""

    knee: float
