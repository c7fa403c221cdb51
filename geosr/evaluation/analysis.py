"""Radial power spectra, and estimation of the blur kernel between paired images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..datasets.sensor import KERNEL_RADIUS, KERNEL_SIZE
from ..engine.resample import resize_bicubic
from ..fill_nodata import fill_gaps

FREQUENCY_BIN_COUNT = 48
MAX_KERNEL_SAMPLES = 4000  # per band and pair


def compute_radial_power(pixels: np.ndarray) -> np.ndarray:
    """Return the mean power of the standardized bands in each frequency bin up to Nyquist; NaN in an empty bin."""
    planes = fill_gaps(pixels).astype(float)
    planes -= planes.mean((1, 2), keepdims=True)
    planes /= planes.std((1, 2), keepdims=True) + 1e-20
    height, width = planes.shape[1:]
    taper = np.outer(np.hanning(height), np.hanning(width))
    power = (np.abs(np.fft.rfft2(planes * taper)) ** 2).mean(0) / (taper**2).sum()
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    bins = (frequencies * 2 * FREQUENCY_BIN_COUNT).astype(int).ravel()
    power_sums = np.bincount(bins, power.ravel(), minlength=FREQUENCY_BIN_COUNT)
    sample_counts = np.bincount(bins, minlength=FREQUENCY_BIN_COUNT)
    with np.errstate(invalid="ignore"):
        return (power_sums / sample_counts)[:FREQUENCY_BIN_COUNT]


def compute_bin_frequencies(scale: float) -> np.ndarray:
    """Return the centre of each bin of an image that was upscaled by `scale`, in cycles per input pixel."""
    return (np.arange(FREQUENCY_BIN_COUNT) + 0.5) / (2 * FREQUENCY_BIN_COUNT) * scale


class KernelEstimator:
    """Least-squares fit of the kernel whose convolution with stride `scale` turns a fine image into a coarse one."""

    def __init__(self, scale: int) -> None:
        self.scale = scale
        self.size = scale * KERNEL_SIZE  # in fine pixels
        self.normal_matrix = np.zeros((self.size**2, self.size**2))
        self.right_hand_side = np.zeros(self.size**2)

    def add_pair(self, coarse: np.ndarray, fine: np.ndarray) -> None:
        """Add each band to the normal equations. A pair that is too small for the kernel is ignored."""
        fine_shape = coarse.shape[1] * self.scale, coarse.shape[2] * self.scale
        if min(fine_shape) < self.size + 2 * self.scale:
            return
        if fine.shape[1:] != fine_shape:
            fine = resize_bicubic(fine, fine_shape)
        for coarse_plane, fine_plane in zip(coarse, fine, strict=True):
            self._add_band(coarse_plane, fine_plane)

    def _add_band(self, coarse_plane: np.ndarray, fine_plane: np.ndarray) -> None:
        windows = sliding_window_view(fine_plane, (self.size, self.size))[:: self.scale, :: self.scale]
        centres = coarse_plane[KERNEL_RADIUS:-KERNEL_RADIUS, KERNEL_RADIUS:-KERNEL_RADIUS]
        rng, sample_count = np.random.default_rng(0), min(MAX_KERNEL_SAMPLES, centres.size)
        rows, columns = (rng.integers(size - 1, size=sample_count) for size in centres.shape)
        # Fit differences between neighbours, so that low-frequency differences in illumination cancel.
        for neighbours in ((rows + 1, columns), (rows, columns + 1)):
            design = (windows[neighbours] - windows[rows, columns]).reshape(sample_count, -1).astype(float)
            observed = centres[neighbours] - centres[rows, columns]
            is_valid = np.isfinite(design).all(1) & np.isfinite(observed)
            design, observed = design[is_valid], observed[is_valid]
            if (energy := float((observed**2).sum())) > 0:
                self.normal_matrix += design.T @ design / energy
                self.right_hand_side += design.T @ observed / energy

    def solve_kernel(self) -> np.ndarray | None:
        """Return the kernel on the fine grid, normalized to a sum of 1, or None if no pair had texture."""
        if not self.right_hand_side.any():
            return None
        identity = np.eye(self.size)
        second_difference = np.diff(identity, 2, axis=0)
        curvature = second_difference.T @ second_difference
        # The penalty determines the frequencies that are absent from the fine images.
        penalty = np.kron(curvature, identity) + np.kron(identity, curvature) + 0.01 * np.eye(self.size**2)
        penalty_weight = np.diag(self.normal_matrix).mean() * 1e-3
        kernel = np.linalg.solve(self.normal_matrix + penalty_weight * penalty, self.right_hand_side)
        return (kernel / kernel.sum()).reshape(self.size, self.size)
