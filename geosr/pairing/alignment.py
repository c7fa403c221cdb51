"""Sub-pixel alignment of one patch. Only the fine image is resampled; the coarse pixels never change."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from ..datasets.sensor import degrade_image
from ..fill_nodata import fill_gaps
from ..grid import Window, compute_block_means
from ..scene.bands import Band
from ..scene.pixels import read_bands
from .geometry import compute_magnification, get_corners, project_points
from .radiometry import apply_band_pass, standardize_bands

MAX_REFINEMENT_ITERATIONS = 4
CONVERGED_SHIFT = 0.02  # coarse pixels
SUBPIXEL_OFFSETS = np.arange(-75, 75) / 100  # pixels around the integer correlation peak


class PatchWarper:
    """Reads the fine image around `coarse_window` once, and resamples it onto that window at `scale`."""

    def __init__(
        self, fine_bands: Sequence[Band], homography: np.ndarray, coarse_window: Window, scale: Fraction
    ) -> None:
        self.coarse_window, self.scale = coarse_window, scale
        magnification = compute_magnification(homography, coarse_window)
        corners = project_points(homography, get_corners(coarse_window))
        margin = magnification * (coarse_window.shape[0] / 4 + 4)  # room for the refinement to move the patch
        (left, top), (right, bottom) = np.floor(corners.min(0) - margin), np.ceil(corners.max(0) + margin)
        image_window = Window.from_shape(fine_bands[0].grid.shape)
        self.fine_window = Window(int(top), int(bottom), int(left), int(right)).intersect_window(image_window)

        # If the fine image is finer than `scale` needs, block means and a Gaussian prevent aliasing.
        self.downsampling_factor = max(int(magnification / scale / 2), 1)
        pixels = read_bands(fine_bands, self.fine_window)
        nodata_fraction = np.isnan(pixels).any(0, keepdims=True).astype(np.float32)
        if self.downsampling_factor > 1:
            pixels = compute_block_means(pixels, self.downsampling_factor)
            nodata_fraction = compute_block_means(nodata_fraction, self.downsampling_factor)
        remaining_factor = magnification / scale / self.downsampling_factor
        sigma = 0.35 * math.sqrt(max(remaining_factor**2 - 1, 0))
        self.pixels = gaussian_filter(fill_gaps(pixels), (0, sigma, sigma))
        self.nodata_fraction = nodata_fraction[0]

    def warp_bands(self, homography: np.ndarray) -> np.ndarray:
        coordinates = self._compute_coordinates(homography)
        return np.stack([map_coordinates(plane, coordinates, mode="reflect") for plane in self.pixels])

    def warp_grey(self, homography: np.ndarray) -> np.ndarray:
        """Return the warped mean of the standardized bands, with shape (1, rows, columns)."""
        grey = standardize_bands(self.pixels).mean(0)
        return map_coordinates(grey, self._compute_coordinates(homography), mode="reflect")[None]

    def has_nodata(self, homography: np.ndarray) -> bool:
        """Return True if the warped patch touches nodata, or extends beyond the pixels that were read."""
        coordinates = self._compute_coordinates(homography)
        return bool(map_coordinates(self.nodata_fraction, coordinates, order=0, mode="grid-constant", cval=1).any())

    def _compute_coordinates(self, homography: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the column in `self.pixels` of each output pixel's centre."""
        window = self.coarse_window
        centres = (np.arange(int(window.shape[0] * self.scale)) + 0.5) / float(self.scale)
        coarse_points = np.stack(np.meshgrid(centres + window.left, centres + window.top), -1)
        fine_points = project_points(homography, coarse_points) - (self.fine_window.left, self.fine_window.top)
        positions = fine_points / self.downsampling_factor - 0.5
        return positions[..., 1], positions[..., 0]


def estimate_shift(reference: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return the (row, column) shift that aligns `moving` with `reference`, to 0.01 pixels.

    The peak of the circular cross-correlation is refined by evaluating the inverse DFT at `SUBPIXEL_OFFSETS` from it.
    """
    spectrum = np.fft.fft2(reference) * np.fft.fft2(moving).conj()
    shape = np.array(spectrum.shape)
    peak = np.array(np.unravel_index(np.abs(np.fft.ifft2(spectrum)).argmax(), spectrum.shape))
    integer_shift = np.where(peak > shape // 2, peak - shape, peak)
    row_kernel, column_kernel = (
        np.exp(2j * np.pi * np.outer(shift + SUBPIXEL_OFFSETS, np.fft.fftfreq(size)))
        for shift, size in zip(integer_shift, spectrum.shape, strict=True)
    )
    upsampled = np.abs(row_kernel @ spectrum @ column_kernel.T)
    return integer_shift + SUBPIXEL_OFFSETS[np.array(np.unravel_index(upsampled.argmax(), upsampled.shape))]


def refine_homography(coarse: np.ndarray, warper: PatchWarper, homography: np.ndarray, fit_affine: bool) -> np.ndarray:
    """Return `homography` without its residual shift against the patch `coarse`.

    `fit_affine` also removes residual scale, rotation and shear, which photos of uneven terrain have.
    """
    reference = apply_band_pass(standardize_bands(coarse).mean(0, keepdims=True))[0]
    if not reference.any():
        return homography
    taper_profile = np.hanning(len(reference) + 2)[1:-1] ** 0.5
    taper, window = np.outer(taper_profile, taper_profile), warper.coarse_window
    patch_to_image = np.array([[1, 0, 0.5 + window.left], [0, 1, 0.5 + window.top], [0, 0, 1]])

    def simulate_coarse_detail(homography: np.ndarray) -> np.ndarray:
        return apply_band_pass(degrade_image(warper.warp_grey(homography), warper.scale))[0]

    def apply_correction(homography: np.ndarray, patch_affine: np.ndarray) -> np.ndarray:
        return homography @ patch_to_image @ np.vstack([patch_affine, (0, 0, 1)]) @ np.linalg.inv(patch_to_image)

    for _ in range(MAX_REFINEMENT_ITERATIONS):
        row_shift, column_shift = estimate_shift(reference * taper, simulate_coarse_detail(homography) * taper + 1e-9)
        homography = apply_correction(homography, np.array([[1, 0, -column_shift], [0, 1, -row_shift]]))
        if max(abs(row_shift), abs(column_shift)) < CONVERGED_SHIFT:
            break
    if not fit_affine:
        return homography

    import cv2

    identity = np.eye(2, 3, dtype=np.float32)
    try:
        _, affine = cv2.findTransformECC(reference, simulate_coarse_detail(homography), identity, cv2.MOTION_AFFINE)
    except cv2.error:  # no convergence; the correlation threshold decides whether the patch is kept
        return homography
    return apply_correction(homography, affine)
