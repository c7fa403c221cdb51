"""Cutting a coarse and a fine image into aligned patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..datasets.sensor import degrade_image
from ..errors import InputError, UsageError
from ..grid import Grid, Window
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.pixels import read_bands
from ..scene.selection import find_bands
from .alignment import PatchWarper, refine_homography
from .geometry import (
    HomographyFinder,
    compute_magnification,
    get_corners,
    project_points,
    register_by_georeferencing,
    register_by_keypoints,
)
from .radiometry import ColourMethod, compute_correlation, match_colour

MIN_MAGNIFICATION_FRACTION = 0.7  # of `--scale`, which the fine image's real resolution must reach


@dataclass(frozen=True)
class PairingOptions:
    scale: Fraction
    patch_size: int  # in coarse pixels
    colour_method: ColourMethod = "transfer"
    min_correlation: float = 0.9
    band_names: Sequence[str] | None = None
    altitude: float | None = None

    def __post_init__(self) -> None:
        if self.scale <= 1:
            raise UsageError(f"--scale must be above 1, not {self.scale}.")
        if (self.patch_size * self.scale).denominator != 1:
            raise UsageError(f"At --scale {self.scale}, --patch must be a multiple of {self.scale.denominator}.")


@dataclass(frozen=True)
class PatchPair:
    window: Window  # in the coarse image
    coarse: np.ndarray
    fine: np.ndarray
    shift: tuple[float, float]  # the (row, column) misregistration that refinement removed, in coarse pixels
    correlation: float


@dataclass
class PatchCounts:
    accepted: int = 0
    with_nodata: int = 0
    with_low_correlation: int = 0


def match_bands(coarse: Scene, fine: Scene, band_names: Sequence[str] | None) -> tuple[list[Band], list[Band]]:
    """Return corresponding bands of both scenes: by `band_names`, else by role, else by position.

    Raises InputError if the scenes have no bands in common, or if one scene's bands are on several grids.
    """
    coarse_bands, fine_bands = (
        [band for band in scene.bands if band.kind == "continuous" and not band.is_auxiliary]
        for scene in (coarse, fine)
    )
    role_matches = {
        band: match
        for band in coarse_bands
        if band.role and (match := fine.find_band(band.role)) and match in fine_bands
    }
    all_are_named = all(band.name for band in coarse_bands + fine_bands)
    if band_names:
        coarse_bands, fine_bands = find_bands(coarse, band_names), find_bands(fine, band_names)
    elif role_matches:
        finest_grid = get_finest_grid(role_matches)
        coarse_bands = [band for band in role_matches if band.grid == finest_grid]
        fine_bands = [role_matches[band] for band in coarse_bands]
    elif len(coarse_bands) != len(fine_bands) or not coarse_bands or all_are_named:
        raise InputError("The images have no bands in common; name them with --band-names or choose with --bands.")
    if any(band.grid != bands[0].grid for bands in (coarse_bands, fine_bands) for band in bands):
        raise InputError("The bands of each image must lie on one grid; choose some with --bands.")
    return coarse_bands, fine_bands


def extract_patches(
    coarse_bands: Sequence[Band], fine_bands: Sequence[Band], options: PairingOptions, counts: PatchCounts
) -> Iterator[PatchPair]:
    """Yield the usable patches, and count both kept and dropped ones in `counts`."""
    coarse_grid, fine_grid = coarse_bands[0].grid, fine_bands[0].grid
    georeferenced_finder = register_by_georeferencing(coarse_grid, fine_grid)
    find_homography = georeferenced_finder or register_by_keypoints(coarse_bands, fine_bands, float(options.scale))
    for window, homography in _find_overlapping_windows(coarse_grid, fine_grid, find_homography, options).items():
        coarse = read_bands(coarse_bands, window)
        if np.isnan(coarse).any():
            counts.with_nodata += 1
            continue
        warper = PatchWarper(fine_bands, homography, window, options.scale)
        refined = refine_homography(coarse, warper, homography, fit_affine=georeferenced_finder is None)
        if warper.has_nodata(refined):
            counts.with_nodata += 1
            continue
        fine = warper.warp_bands(refined)
        downsampled = degrade_image(fine, options.scale)
        correlation = compute_correlation(coarse, downsampled)
        if correlation < options.min_correlation:
            counts.with_low_correlation += 1
            continue
        counts.accepted += 1
        fine = match_colour(fine, coarse, downsampled, options.colour_method)
        yield PatchPair(window, coarse, fine, _measure_shift(homography, refined, window), correlation)


def _measure_shift(initial: np.ndarray, refined: np.ndarray, window: Window) -> tuple[float, float]:
    """Return the (row, column) difference between two homographies at the centre of `window`, in coarse pixels."""
    centre = get_corners(window).mean(0)
    column_shift, row_shift = (project_points(np.linalg.inv(initial) @ refined, centre) - centre).round(3).tolist()
    return row_shift, column_shift


def _find_overlapping_windows(
    coarse: Grid, fine: Grid, find_homography: HomographyFinder, options: PairingOptions
) -> dict[Window, np.ndarray]:
    """Return the homography of each patch that lies within the fine image, to a tolerance of one coarse pixel.

    Raises InputError if there is no such patch, or if the fine image's resolution is too low for `options.scale`.
    """
    size = options.patch_size
    if min(coarse.shape) < size:
        raise InputError(f"The coarse image is smaller than one patch of {size} pixels; lower --patch.")
    homographies, magnifications = {}, []
    covered_window = Window(0, coarse.shape[0] // size * size, 0, coarse.shape[1] // size * size)
    for window in covered_window.split_window(size, size):
        if (homography := find_homography(window)) is None:
            continue
        corners = project_points(homography, get_corners(window))
        magnification = compute_magnification(homography, window)
        if (corners > -magnification).all() and (corners < np.add(fine.shape[::-1], magnification)).all():
            homographies[window] = homography
            magnifications.append(magnification)
    if not homographies:
        raise InputError(f"The images do not overlap by a whole patch of {size} pixels.")
    median_magnification = float(np.median(magnifications))
    if median_magnification < MIN_MAGNIFICATION_FRACTION * options.scale:
        raise InputError(
            f"The second image is only {median_magnification:.2g} times as fine as the first; lower --scale."
        )
    return homographies
