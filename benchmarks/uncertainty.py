"""Measure how well --uncertainty covers and ranks the real errors on the cases of quality.py.

python benchmarks/uncertainty.py IMAGERY [--model NAME]
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from imagery import read_image
from quality import IMAGERY_KINDS, create_parser, generate_cases, write_case_input
from scipy.stats import spearmanr

from geosr import upscale_file
from geosr.models.card import INTERVAL_FACTOR

TESTS, SCALES = ["soft", "guided", "real", "twin"], [2, 3, 4]
SAMPLE_STRIDE = 7  # ranking every pixel would be slow


def upscale_with_uncertainty(case, model):
    """Return the scored bands of the output and their predicted errors."""
    band_names = [case.source.bands[index] for index in case.scored_band_indices]
    with tempfile.TemporaryDirectory() as directory:
        source = write_case_input(Path(directory, "in"), case)
        upscale_file(source, Path(directory, "out.tif"), case.scale, model=model, uncertainty=True)
        images = [read_image(Path(directory, name)) for name in ("out.tif", "out_uncertainty.tif")]
    return [image.select_bands(band_names).numpy() for image in images]


def compute_rank_correlation(predictor, error):
    """Return Spearman's coefficient, averaged over bands."""
    coefficients = [
        spearmanr(predictor_band.ravel()[::SAMPLE_STRIDE], error_band.ravel()[::SAMPLE_STRIDE]).statistic
        for predictor_band, error_band in zip(predictor, error, strict=True)
    ]
    return np.mean(coefficients)


def score_case(case, model):
    """Return the coverage in %, and the rank correlations of the error with its prediction and with the gradient."""
    output, predicted_error = upscale_with_uncertainty(case, model)
    predicted_error = case.crop_border(predicted_error)
    error = case.crop_border(np.abs(output - case.truth.numpy()))
    gradient = case.crop_border(np.hypot(*np.gradient(output, axis=(1, 2))))
    coverage = 100 * np.mean(error <= INTERVAL_FACTOR * predicted_error)
    return coverage, compute_rank_correlation(predicted_error, error), compute_rank_correlation(gradient, error)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--model", default="default", help="the name or path of a calibrated model")
    args = parser.parse_args()
    scores = defaultdict(list)
    for case in generate_cases(args.directory, TESTS, SCALES, list(IMAGERY_KINDS)):
        scores[case.label].append(score_case(case, args.model))
    print("| Test | Covered, % | Rank correlation | That of the result's gradient |\n|---|---|---|---|")
    for label, case_scores in sorted(scores.items()):
        coverage, correlation, gradient_correlation = np.mean(case_scores, 0)
        print(f"| {label} | {coverage:.0f} | {correlation:.2f} | {gradient_correlation:.2f} |")


if __name__ == "__main__":
    main()
