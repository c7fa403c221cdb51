"""Collecting the contents of a report from a few windows of the input and the output."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import GeosrError
from ..evaluation.analysis import compute_radial_power
from ..evaluation.scoring import ScoreTable
from ..output.provenance import Provenance
from .artifacts import Artifact, find_worst_artifacts
from .comparison import Comparison, Views, check_local_means, open_comparison
from .crop_selection import Overview, create_centred_window, select_search_windows, select_textured_windows
from .previews import render_colour_previews, render_grey_preview
from .tables import MeanComparison, compare_means, score_at_reduced_resolution

ARTIFACT_PREVIEW_SIZE = 32  # input pixels


@dataclass(frozen=True)
class Report:
    source: str
    output: str
    scale: float
    crop_previews: dict[str, dict[str, Views]]  # 8-bit RGB, by caption, palette and view
    artifacts: list[Artifact]
    searched_fraction: float  # of the output that was searched for artifacts
    artifact_preview: Views  # around the first artifact; empty if there is none
    means: list[MeanComparison]
    spectra: dict[str, np.ndarray]
    score_tables: list[ScoreTable]
    score_note: str  # the reason if `score_tables` is empty
    provenance: Provenance


def build_report(source: str, output_path: Path, guide_location: str | None = None) -> Report:
    """Return the report on `output_path`. Raises InputError if that was not made from `source`."""
    comparison = open_comparison(source, output_path, guide_location)
    # Bands and frequency bins may be all NaN.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        overview = Overview.from_comparison(comparison)
        crop_windows = select_textured_windows(comparison, overview)
        crops = [comparison.read_views(window) for window in crop_windows]
        check_local_means(comparison, crops)
        crop_previews = {
            f"Row {window.top}, column {window.left}": render_colour_previews(crop, comparison.bands)
            for window, crop in zip(crop_windows, crops, strict=True)
        }
        means = compare_means(comparison, crops)
        spectra = {
            view: np.nanmean([compute_radial_power(crop[view]) for crop in crops], 0) for view in ("Bicubic", "Result")
        }
        search_windows, searched_fraction = select_search_windows(comparison, overview)
        artifacts = find_worst_artifacts(comparison, overview, search_windows)
        artifact_preview = _render_artifact_preview(comparison, artifacts[0]) if artifacts else {}
    try:
        score_tables, score_note = score_at_reduced_resolution(comparison), ""
    except GeosrError as error:
        score_tables, score_note = [], f"Not scored: {error}"
    return Report(
        source=comparison.scene.location,
        output=str(output_path),
        scale=float(comparison.bicubic_plan.scale),
        crop_previews=crop_previews,
        artifacts=artifacts,
        searched_fraction=searched_fraction,
        artifact_preview=artifact_preview,
        means=means,
        spectra=spectra,
        score_tables=score_tables,
        score_note=score_note,
        provenance=comparison.provenance,
    )


def _render_artifact_preview(comparison: Comparison, artifact: Artifact) -> Views:
    window = create_centred_window(artifact.position, comparison.scale_length(ARTIFACT_PREVIEW_SIZE), comparison.shape)
    return render_grey_preview(comparison.read_views(window), comparison.bands.index(artifact.band))
