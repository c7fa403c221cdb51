"""Detecting categorical bands, such as land cover maps and masks, that have no palette and no known name."""

from dataclasses import dataclass, replace

import numpy as np

from ..scene import names
from ..scene.bands import Band, Scene
from .sampling import SourceSample

MIN_PIXEL_COUNT = 256
MAX_CLASS_COUNT = 256
MAX_SPECKLED_CLASS_COUNT = 32
MAX_ORDINAL_CLASS_COUNT = 10
MIN_EQUAL_NEIGHBOUR_FRACTION = 0.5  # of a map that consists of uniform regions
MIN_EXCESS_EQUAL_FRACTION = 0.1  # by which equal neighbours exceed chance in a speckled map
MIN_STEP_EDGE_FRACTION = 0.08  # of all value changes; optical blur leaves almost no step edges in imagery
MIN_DISORDER = 0.7  # see `_compute_disorder`


def is_known_measurement(band: Band) -> bool:
    """Return whether the name or the units of `band` show that it is continuous, whatever its values are."""
    has_measurement_role = band.role in (*names.OPTICAL_ROLES, *names.THERMAL_ROLES, "aot", "wvp")
    return has_measurement_role or band.reflectance or bool(band.unit) or band.has_scaling


def mark_categorical(scene: Scene) -> Scene:
    """Apply --categorical to the bands that are not known measurements, or to all bands if there are no others."""
    continuous_bands = [band for band in scene.bands if band.kind == "continuous"]
    targets = [band for band in continuous_bands if not is_known_measurement(band)] or continuous_bands
    return scene.replace_bands({band: _to_categorical(band) for band in targets})


def detect_categorical_bands(scene: Scene, sample: SourceSample) -> Scene:
    """Return `scene` with each band of `sample` marked as categorical if its values look like class codes."""
    is_only_band = sum(band.kind == "continuous" for band in scene.bands) == 1
    maxima = [np.nanmax(sample.get_values(band), initial=0) for band in sample.sampled_bands]
    # In a stack of such small values, a band of only 0 and 1 is the darkest band and not a mask.
    is_dark_stack = any(1 < maximum < 16 for maximum in maxima) and max(maxima) < 16
    is_categorical = {
        band: _has_class_codes(sample.get_planes(band), scene.get_current_band(band), is_only_band, is_dark_stack)
        for band in sample.sampled_bands
        if not is_known_measurement(band)
    }
    # The bands of a long stack that were not read are categorical only if all the sampled ones are.
    default = bool(is_categorical) and all(is_categorical.values())
    detected_bands = [
        scene.get_current_band(band)
        for band in sample.bands
        if is_categorical.get(band, default) and not is_known_measurement(band)
    ]
    if not detected_bands:
        return scene
    labels = ", ".join(band.label for band in detected_bands)
    note = f"{labels}: the values look like classes, so they are not interpolated; --continuous overrides this."
    return scene.replace_bands({band: _to_categorical(band) for band in detected_bands}, note)


def _to_categorical(band: Band) -> Band:
    return replace(band, kind="class", saturated=None)


@dataclass(frozen=True)
class _CodeStatistics:
    """The histogram of a band's values, and the differences between adjacent valid pixels."""

    codes: np.ndarray  # the distinct values, sorted
    counts: np.ndarray  # the number of pixels with each code
    rank_distances: np.ndarray  # for each pair of adjacent pixels, how far apart their codes are in `codes`
    is_between_flat_runs: np.ndarray  # for each pair, whether both pixels equal their outer neighbours

    @property
    def is_change(self) -> np.ndarray:
        return self.rank_distances > 0

    @property
    def has_uniform_regions(self) -> bool:
        return bool((~self.is_change).sum() >= MIN_EQUAL_NEIGHBOUR_FRACTION * len(self.rank_distances))


def _has_class_codes(planes: list[np.ndarray], band: Band, is_only_band: bool, is_dark_stack: bool) -> bool:
    flag_values = [value for value in (band.nodata, band.saturated) if value is not None]
    valid_masks = [np.isfinite(plane) & ~np.isin(plane, flag_values) for plane in planes]
    values = np.concatenate([plane[is_valid] for plane, is_valid in zip(planes, valid_masks, strict=True)])
    subsample = values[:: 1 + len(values) // 4096]  # rejects most imagery without sorting all of its values
    if len(values) < MIN_PIXEL_COUNT or len(np.unique(subsample)) > MAX_CLASS_COUNT:
        return False
    codes, counts = np.unique(values, return_counts=True)
    if not 2 <= len(codes) <= MAX_CLASS_COUNT or (codes % 1).any():
        return False
    is_binary_mask = codes.tolist() in ([0, 255], [-1, 1]) or (codes.tolist() == [0, 1] and not is_dark_stack)
    if is_binary_mask:
        return True
    # Bit flags have large codes, but so do the few levels of a test chart.
    if codes[-1] >= 1000 and not (is_only_band and len(codes) > 4):
        return False

    statistics = _compute_code_statistics(planes, valid_masks, codes, counts)
    if statistics.has_uniform_regions and _has_step_edges(statistics):
        return True
    if is_only_band and statistics.has_uniform_regions and _count_histogram_spikes(counts) >= 2:
        return True
    if is_only_band and _is_speckled_map(statistics):
        return True
    return _has_ordinal_codes(statistics, is_only_band)


def _compute_code_statistics(
    planes: list[np.ndarray], valid_masks: list[np.ndarray], codes: np.ndarray, counts: np.ndarray
) -> _CodeStatistics:
    rank_distances, is_between_flat_runs = [], []
    for plane, valid_mask in zip(planes, valid_masks, strict=True):
        rank_plane = np.searchsorted(codes, plane)
        for ranks, is_valid in ((rank_plane, valid_mask), (rank_plane.T, valid_mask.T)):
            distances = np.abs(np.diff(ranks))
            is_valid_pair = is_valid[:, 1:-2] & is_valid[:, 2:-1]
            rank_distances.append(distances[:, 1:-1][is_valid_pair])
            is_between_flat_runs.append(((distances[:, :-2] == 0) & (distances[:, 2:] == 0))[is_valid_pair])
    return _CodeStatistics(codes, counts, np.concatenate(rank_distances), np.concatenate(is_between_flat_runs))


def _has_step_edges(statistics: _CodeStatistics) -> bool:
    """Return whether many value changes are step edges, which go from one flat run to another and skip a code."""
    step_edge_count = (statistics.is_between_flat_runs & (statistics.rank_distances > 1)).sum()
    if step_edge_count <= MIN_STEP_EDGE_FRACTION * statistics.is_change.sum():
        return False
    # Imagery upsampled by nearest neighbour also consists of flat runs, but its adjacent values remain similar.
    may_be_upsampled = statistics.is_between_flat_runs[statistics.is_change].mean() > 0.95
    has_few_codes = len(statistics.codes) <= MAX_ORDINAL_CLASS_COUNT
    return not may_be_upsampled or has_few_codes or _compute_disorder(statistics) > MIN_DISORDER


def _count_histogram_spikes(counts: np.ndarray) -> int:
    """Return the number of frequent codes between two much rarer ones. The histogram of a measurement is smooth."""
    inner_counts = counts[1:-1]
    exceeds_neighbours = inner_counts > 3 * np.maximum(counts[:-2], counts[2:])
    is_frequent = inner_counts > 0.005 * counts.sum()
    return int((exceeds_neighbours & is_frequent).sum())


def _is_speckled_map(statistics: _CodeStatistics) -> bool:
    """Return whether the values look like a per-pixel classification.

    Noise is equally disordered, but its adjacent pixels are equal only by chance.
    """
    equal_fraction = 1 - statistics.is_change.mean()
    chance_equal_fraction = ((statistics.counts / statistics.counts.sum()) ** 2).sum()
    return bool(
        equal_fraction > chance_equal_fraction + MIN_EXCESS_EQUAL_FRACTION
        and 2 < len(statistics.codes) <= MAX_SPECKLED_CLASS_COUNT
        and _compute_disorder(statistics) > MIN_DISORDER
    )


def _has_ordinal_codes(statistics: _CodeStatistics, is_only_band: bool) -> bool:
    """Return whether the codes look like ordered classes, such as low, medium and high.

    Those vary as gradually as a dark band does, so only the codes themselves tell the two apart.
    """
    codes, has_uniform_regions = statistics.codes, statistics.has_uniform_regions
    if len(codes) > MAX_ORDINAL_CLASS_COUNT or (len(codes) == 2 and codes[-1] > 255):
        return False
    starts_near_zero = -1 <= codes[0] <= 1
    if starts_near_zero and is_only_band and has_uniform_regions:
        return True
    are_codes_spaced = float(codes[-1]) - float(codes[0]) >= 2 * len(codes)  # such as 10, 20, 30
    return are_codes_spaced and (is_only_band or (has_uniform_regions and len(codes) > 2))


def _compute_disorder(statistics: _CodeStatistics) -> float:
    """Return the mean number of codes between unequal adjacent pixels, relative to that between any unequal pixels.

    The result is near 0 if adjacent pixels have consecutive codes, and near 1 if their codes are independent.
    """
    if not statistics.is_change.any():
        return 0.0
    ranks = np.arange(len(statistics.counts))
    distances = np.abs(ranks[:, None] - ranks)
    pair_counts = np.outer(statistics.counts, statistics.counts.astype(float))
    expected_skip_count = np.average(distances[distances > 0], weights=pair_counts[distances > 0]) - 1
    observed_skip_count = statistics.rank_distances[statistics.is_change].mean() - 1
    return float(observed_skip_count / expected_skip_count)
