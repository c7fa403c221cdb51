"""The tables of a report: local means before and after upscaling, and scores at reduced resolution."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..evaluation.cases import generate_reduced_cases
from ..evaluation.scoring import ScoreTable, run_cases, score_case, summarize_scores
from ..grid import compute_block_means
from ..io.location import is_remote
from ..options import Hardware
from ..plan.builder import make_plan
from .comparison import LOCAL_MEAN_SIZE, Comparison, Views, load_local_models


class MeanComparison(NamedTuple):
    name: str
    input_mean: float
    result_mean: float
    local_difference: float  # the mean absolute difference of local means


def compare_means(comparison: Comparison, crops: list[Views]) -> list[MeanComparison]:
    """Return a row for each band, in its declared units, and one for NDVI if there are red and NIR bands."""
    inputs, results = (_compute_local_means(comparison, crops, view) for view in ("Input", "Result"))
    local_means = {band.label: (inputs[index], results[index]) for index, band in enumerate(comparison.bands)}
    roles = [band.role for band in comparison.bands]
    if "red" in roles and "nir" in roles:
        red, nir = roles.index("red"), roles.index("nir")
        input_ndvi, result_ndvi = ((means[nir] - means[red]) / (means[nir] + means[red]) for means in (inputs, results))
        local_means["NDVI"] = input_ndvi, result_ndvi
    rows = []
    for name, (before, after) in local_means.items():
        local_difference = float(np.nanmean(np.abs(after - before)))
        rows.append(MeanComparison(name, float(np.nanmean(before)), float(np.nanmean(after)), local_difference))
    return rows


def _compute_local_means(comparison: Comparison, crops: list[Views], view: str) -> np.ndarray:
    """Return the block means of `view` in all `crops`, with shape (bands, blocks)."""
    bands, block_size = comparison.bands, comparison.scale_length(LOCAL_MEAN_SIZE)
    scales, offsets = np.array([comparison.bicubic_plan.get_scale_offset(band) for band in bands]).T
    block_means = [compute_block_means(crop[view], block_size).reshape(len(bands), -1) for crop in crops]
    return np.concatenate(block_means, 1) * scales[:, None] + offsets[:, None]


def score_at_reduced_resolution(comparison: Comparison) -> list[ScoreTable]:
    """Score the output's models on one crop of the input. Raises a GeosrError if they or the guide are unavailable."""
    scene, provenance, options = comparison.scene, comparison.provenance, replace(comparison.options, reflectance=False)
    if options.guide_location and is_remote(options.guide_location) and not comparison.is_guide_explicit:
        raise InputError("The guide is remote; name it with --sharpen-with.")
    models = load_local_models(options)
    recorded_scale = Fraction(provenance.options["scale"])
    options = replace(options, scale=1 if recorded_scale == 1 else models.main.card.find_nearest_scale(recorded_scale))
    if not set(make_plan(scene, options, models).models.values()) <= set(provenance.model_hashes):
        raise InputError("The installed model is not the one that made the output.")
    cases = generate_reduced_cases(scene, options, models, max_crop_count=1)
    results = run_cases(cases, options, models, Hardware())
    return summarize_scores([score_case(case, predictions) for case, predictions in results])
