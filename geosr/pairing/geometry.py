"""Initial registration. A homography maps (column, row) in the coarse image to the fine one; (0, 0) is a corner."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from pyproj import Transformer

from ..errors import InputError, require_extra
from ..grid import Grid, Window, compute_block_means
from ..scene.bands import Band
from ..scene.pixels import read_bands

HomographyFinder = Callable[[Window], np.ndarray | None]  # returns the homography at a coarse window, if it has one
MAX_MATCHING_SIZE = 2400  # pixels a side; larger images are downsampled for SIFT
MIN_MATCHING_SIZE = 256
MAX_KEYPOINT_COUNT = 8000
MIN_MATCH_COUNT = 12
MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test


class Keypoints(NamedTuple):
    points: np.ndarray  # (column, row) at the image's full resolution
    descriptors: np.ndarray
    downsampling_factor: int


def get_corners(window: Window) -> np.ndarray:
    """Return the (column, row) of the top left, top right, bottom left and bottom right corners."""
    row_span, column_span = window.spans
    return np.array([(column, row) for row in row_span for column in column_span], float)


def project_points(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    homogeneous = points @ homography[:, :2].T + homography[:, 2]
    return homogeneous[..., :2] / homogeneous[..., 2:]


def fit_homography(source_points: np.ndarray, target_points: np.ndarray) -> np.ndarray:
    """Return the homography that maps four `source_points` to `target_points`, both of shape (4, 2)."""
    # Centring keeps the linear system well conditioned far from the image's origin.
    source_centre, target_centre = source_points.mean(0), target_points.mean(0)
    source_offsets, target_offsets = source_points - source_centre, target_points - target_centre
    equations = []
    for (x, y), (u, v) in zip(source_offsets, target_offsets, strict=True):
        equations += [(x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)]
    coefficients = np.linalg.lstsq(np.array(equations), target_offsets.ravel())[0]
    from_source, to_target = np.eye(3), np.eye(3)
    from_source[:2, 2], to_target[:2, 2] = -source_centre, target_centre
    return to_target @ np.append(coefficients, 1).reshape(3, 3) @ from_source


def compute_magnification(homography: np.ndarray, window: Window) -> float:
    """Return the mean number of fine pixels along one coarse pixel of `window`."""
    top_left, top_right, bottom_left, bottom_right = project_points(homography, get_corners(window))
    fine_area = abs(np.linalg.det([bottom_right - top_left, bottom_left - top_right])) / 2
    return math.sqrt(fine_area / window.area)


def register_by_georeferencing(coarse: Grid, fine: Grid) -> HomographyFinder | None:
    """Return None unless both grids are georeferenced. Within one patch, a homography fits a reprojection closely."""
    coarse_transform, fine_transform = coarse.transform, fine.transform
    if coarse_transform is None or fine_transform is None or not (coarse.crs and fine.crs):
        return None
    transformer = Transformer.from_crs(coarse.crs, fine.crs, always_xy=True)

    def find_homography(window: Window) -> np.ndarray | None:
        corners = get_corners(window)
        map_coordinates = transformer.transform(*(coarse_transform @ tuple(corners.T)))
        fine_corners = np.array(~fine_transform @ map_coordinates).T
        return fit_homography(corners, fine_corners) if np.isfinite(fine_corners).all() else None

    return find_homography


def register_by_keypoints(coarse_bands: Sequence[Band], fine_bands: Sequence[Band], scale: float) -> HomographyFinder:
    """Fit one homography to SIFT matches with RANSAC, at any rotation. Raises InputError if too few match."""
    require_extra("cv2", "pairing")
    import cv2

    coarse, fine = _detect_keypoints(coarse_bands, 1), _detect_keypoints(fine_bands, int(scale))
    if min(len(coarse.points), len(fine.points)) >= MIN_MATCH_COUNT:
        neighbours = cv2.BFMatcher().knnMatch(coarse.descriptors, fine.descriptors, 2)
        matches = [best for best, second in neighbours if best.distance < MAX_DISTANCE_RATIO * second.distance]
        # Several matches to one fine keypoint would support a degenerate homography.
        coarse_index_by_fine = {match.trainIdx: match.queryIdx for match in matches}
        if len(coarse_index_by_fine) >= MIN_MATCH_COUNT:
            coarse_points = coarse.points[list(coarse_index_by_fine.values())]
            fine_points = fine.points[list(coarse_index_by_fine)]
            max_error = 3.0 * max(fine.downsampling_factor, scale)
            homography, inliers = cv2.findHomography(coarse_points, fine_points, cv2.RANSAC, max_error)
            if homography is not None and inliers.sum() >= MIN_MATCH_COUNT:
                return lambda window: homography
    raise InputError("The images do not overlap, or have too few features in common to be matched.")


def _detect_keypoints(bands: Sequence[Band], preferred_factor: int) -> Keypoints:
    """Run SIFT on the mean of the first three bands, downsampled by `preferred_factor` within the size limits."""
    import cv2

    shape = bands[0].grid.shape
    factor = max(math.ceil(max(shape) / MAX_MATCHING_SIZE), min(preferred_factor, min(shape) // MIN_MATCHING_SIZE), 1)
    planes = []
    for band in bands[:3]:
        pixels = read_bands([band], Window.from_shape(shape))
        planes.append((compute_block_means(pixels, factor) if factor > 1 else pixels)[0])
    grey = np.mean(planes, axis=0)
    low, high = np.percentile(np.nan_to_num(grey), (0.5, 99.5))
    image = (np.clip(np.nan_to_num(grey - low) / (high - low + 1e-20), 0, 1) * 255).astype(np.uint8)
    detector = cv2.SIFT.create(MAX_KEYPOINT_COUNT, enable_precise_upscale=True)
    keypoints, descriptors = detector.detectAndCompute(image, None)
    return Keypoints((np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * factor, descriptors, factor)
