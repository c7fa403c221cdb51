"""Finding artifacts: pixels of a result that deviate from what the neighbouring input pixels support."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter, uniform_filter

from ..grid import Shape, Window
from ..scene.bands import Band
from .comparison import LOCAL_MEAN_SIZE, Comparison
from .crop_selection import Overview

NEIGHBOURHOOD_SIZE = 5  # input pixels a side whose range a result should stay within


@dataclass(frozen=True, order=True)
class Artifact:
    severity: float  # relative to the local brightness, so that a rim on water outranks the same rim on snow
    kind: str = field(compare=False)
    band: Band = field(compare=False)
    position: Shape = field(compare=False)  # row and column in the output
    magnitude: float = field(compare=False)  # in the band's units

    def __str__(self) -> str:
        row, column = self.position
        return f"{self.kind} of {self.magnitude:.4g} in {self.band.label}, at row {row}, column {column}"


def find_worst_artifacts(comparison: Comparison, overview: Overview, windows: list[Window]) -> list[Artifact]:
    """Return the most severe artifact of each kind that occurs in `windows`, most severe first."""
    candidates = (artifact for window in windows for artifact in _find_artifacts(comparison, overview, window))
    ascending = sorted(artifact for artifact in candidates if artifact.severity > 0)
    worst_by_kind = {artifact.kind: artifact for artifact in ascending}
    return sorted(worst_by_kind.values(), reverse=True)


def _find_artifacts(comparison: Comparison, overview: Overview, window: Window) -> Iterator[Artifact]:
    """Yield the largest deviation of each kind in each band of `window`."""
    padded_window, inputs, results = _read_with_margin(comparison, window)
    inner = window.to_slices(padded_window)
    for index, band in enumerate(comparison.bands):
        deviations = _measure_deviations(
            inputs[index],
            results[index],
            neighbourhood_size=comparison.scale_length(NEIGHBOURHOOD_SIZE, band),
            mean_size=comparison.scale_length(LOCAL_MEAN_SIZE, band),
            dark_level=overview.dark_levels[index],
            value_range=overview.value_ranges[index],
        )
        is_valid = np.isfinite(results[index] - inputs[index])[inner]
        band_scale, _ = comparison.bicubic_plan.get_scale_offset(band)
        for kind, (deviation, reference) in deviations.items():
            severity = np.where(is_valid, deviation[inner] / reference[inner], 0)
            row, column = divmod(int(severity.argmax()), severity.shape[1])
            magnitude = float(deviation[inner][row, column]) * abs(band_scale)
            yield Artifact(
                float(severity[row, column]), kind, band, (window.top + row, window.left + column), magnitude
            )


def _read_with_margin(comparison: Comparison, window: Window) -> tuple[Window, np.ndarray, np.ndarray]:
    """Return `window` with a margin for the filters, and the input and the result in it.

    Where the output is a region of the scene, the input extends beyond it, and the result is NaN there.
    """
    margin = max(comparison.scale_length(LOCAL_MEAN_SIZE // 2, band) for band in comparison.bands)
    row_offset, column_offset = comparison.offset
    scene_window = Window.from_shape(comparison.bicubic_plan.grid.shape).translate_window(-row_offset, -column_offset)
    padded_window = Window(window.top - margin, window.bottom + margin, window.left - margin, window.right + margin)
    result_window = padded_window.intersect_window(Window.from_shape(comparison.shape))
    padded_window = padded_window.intersect_window(scene_window)
    inputs = comparison.read_input(padded_window)
    results = np.full_like(inputs, np.nan)
    results[result_window.to_slices(padded_window)] = comparison.read_result(result_window)
    return padded_window, inputs, results


def _measure_deviations(
    source: np.ndarray,
    result: np.ndarray,
    *,
    neighbourhood_size: int,
    mean_size: int,
    dark_level: float,
    value_range: float,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, by kind of artifact, each pixel's deviation and the reference that its severity is relative to."""
    local_min = minimum_filter(np.nan_to_num(source, nan=np.inf), neighbourhood_size)
    local_max = maximum_filter(np.nan_to_num(source, nan=-np.inf), neighbourhood_size)
    min_brightness, max_brightness = (
        np.maximum(level - dark_level, 0) + 0.1 * value_range for level in (local_min, local_max)
    )
    difference, local_range = np.nan_to_num(result - source), local_max - local_min
    added_texture = uniform_filter(np.abs(difference), mean_size // 4) - local_range / 2
    return {
        "Dark rim": (local_min - result, min_brightness),
        "Overshoot": (result - local_max, max_brightness),
        "Shifted mean": (np.abs(uniform_filter(difference, mean_size)), max_brightness),
        "Pattern in a flat area": (added_texture, local_range + 0.05 * value_range),
    }
