"""Running cases through the engine with a model and with bicubic, and averaging their scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from ..engine.render import render_window, stack_bands
from ..engine.runtime import start_runtime
from ..errors import InputError
from ..grid import Window
from ..models.registry import ModelSet, load_model
from ..options import TILE_SIZE_RANGE, Hardware, Options
from ..plan.builder import make_plan
from .cases import Case, generate_cases
from .metrics import (
    LUMA_WEIGHTS,
    Scores,
    compute_band_scores,
    compute_finite_mean,
    compute_luma_scores,
    compute_overall_scores,
)

Predictions = dict[str, np.ndarray]  # by method: "model" and "bicubic"
MeanScores = dict[str, dict[str, float | None]]  # by method, then metric; None if a metric is undefined


@dataclass(frozen=True)
class CaseScores:
    title: str
    altitude: float | None
    overall: dict[str, Scores]  # by method
    bands: dict[str, dict[str, Scores]]  # by band name, then method


class ScoreTable(TypedDict):
    """The mean scores of the cases with one title, as `geosr evaluate --json` prints them."""

    test: str  # the title
    images: int
    overall: MeanScores
    bands: dict[str, MeanScores]
    altitudes: dict[str, MeanScores]


def evaluate_model(
    sources: Sequence[str],
    options: Options,
    hardware: Hardware,
    use_paper_protocol: bool = False,
    on_case: Callable[[Case, Predictions], None] | None = None,
) -> list[ScoreTable]:
    """Return a table for each kind of case in `sources`. Raises InputError if a source has no case."""
    models = ModelSet.from_options(options)
    all_scores: list[CaseScores] = []
    for source in sources:
        source_scores = []
        cases = generate_cases(source, options, models)
        for case, predictions in run_cases(cases, options, models, hardware, use_paper_protocol):
            source_scores.append(score_case(case, predictions, use_paper_protocol))
            if on_case:
                on_case(case, predictions)
        if not source_scores:
            raise InputError(f"{source} holds no pairs or scenes for this model and scale.")
        all_scores += source_scores
    return summarize_scores(all_scores)


def run_cases(
    cases: Iterable[Case], options: Options, models: ModelSet, hardware: Hardware, use_paper_protocol: bool = False
) -> Iterator[tuple[Case, Predictions]]:
    """Yield each case with the predictions of `models` and of bicubic."""
    methods = {"model": models, "bicubic": ModelSet(load_model("bicubic"), None)}
    for case in cases:
        case_options = options
        if use_paper_protocol:  # each patch is a single tile
            if case.paper_ranges is None:
                raise InputError("--protocol paper is for SEN2VENµS and OLI2MSI in their published layouts.")
            case_options = replace(options, tile=min(max(*case.bands[0].grid.shape, 32), TILE_SIZE_RANGE[1]))
        yield case, {name: predict_case(case, case_options, method, hardware) for name, method in methods.items()}


def predict_case(case: Case, options: Options, models: ModelSet, hardware: Hardware) -> np.ndarray:
    """Return the upscaled bands of `case`, unrounded, but clipped to the range of the output's data type."""
    options = replace(
        options,
        scale=case.scale,
        bands=[case.scene.bands.index(band) + 1 for band in case.bands],
        altitude=options.altitude or case.altitude,
        sharpen_with=case.guide if models.sharpening else None,
    )
    plan = make_plan(case.scene, options, models).with_float_storage()
    rendered = render_window(plan, Window.from_shape(plan.grid.shape), start_runtime(hardware, plan))
    pixels = stack_bands(rendered.bands, case.bands)
    if np.dtype(plan.dtype).kind == "f":
        return pixels
    return pixels.clip(np.iinfo(plan.dtype).min, np.iinfo(plan.dtype).max)


def score_case(case: Case, predictions: Predictions, use_paper_protocol: bool = False) -> CaseScores:
    is_8bit = all(band.dtype == "uint8" for band in case.bands)
    roles = [band.role for band in case.bands]
    if use_paper_protocol and case.paper_ranges:
        data_ranges = list(zip(*case.paper_ranges, strict=True))
    else:
        data_ranges = [(0, 255) if is_8bit else _compute_data_range(plane) for plane in case.truth]
    scale = case.truth.shape[1] / case.bands[0].grid.shape[0]

    overall: dict[str, Scores] = {}
    scores_by_band: dict[str, dict[str, Scores]] = defaultdict(dict)
    for method, prediction in predictions.items():
        band_scores = [
            compute_band_scores(predicted_plane, true_plane, float(low), float(high))
            for predicted_plane, true_plane, (low, high) in zip(prediction, case.truth, data_ranges, strict=True)
        ]
        overall[method] = compute_overall_scores(prediction, case.truth, band_scores, scale, pooled=use_paper_protocol)
        if is_8bit and set(LUMA_WEIGHTS) <= set(roles):
            overall[method] |= compute_luma_scores(prediction, case.truth, roles)
        for band, scores in zip(case.bands, band_scores, strict=True):
            reported_scores = {metric: value for metric, value in scores.items() if metric != "mean"}
            scores_by_band[band.name or band.role or band.label][method] = reported_scores
    return CaseScores(case.title, case.altitude, overall, dict(scores_by_band))


def _compute_data_range(plane: np.ndarray) -> tuple[float, float]:
    values = plane[np.isfinite(plane)]
    return (values.min(), values.max()) if len(values) else (0, 255)


def summarize_scores(case_scores: Sequence[CaseScores]) -> list[ScoreTable]:
    """Return a table of means for each title, in order of first occurrence."""
    scores_by_title = defaultdict(list)
    for scores in case_scores:
        scores_by_title[scores.title].append(scores)
    return [_build_table(title, group) for title, group in scores_by_title.items()]


def _build_table(title: str, case_scores: list[CaseScores]) -> ScoreTable:
    overall_by_altitude = defaultdict(list)
    for scores in case_scores:
        if scores.altitude is not None:
            overall_by_altitude[round(scores.altitude)].append(scores.overall)
    return ScoreTable(
        test=title,
        images=len(case_scores),
        overall=_average_nested([scores.overall for scores in case_scores]),
        bands=_average_nested([scores.bands for scores in case_scores]),
        altitudes={str(altitude): _average_nested(group) for altitude, group in sorted(overall_by_altitude.items())},
    )


def _average_nested(items: Sequence[Any]) -> Any:
    """Return the mean of numbers (None if none is finite), or the mean of nested dictionaries key by key."""
    if isinstance(items[0], dict):
        keys = dict.fromkeys(key for item in items for key in item)
        return {key: _average_nested([item[key] for item in items if key in item]) for key in keys}
    mean = compute_finite_mean(items)
    return None if np.isnan(mean) else mean
