"""Image quality metrics. `result` and `truth` have the same shape, and NaN marks a missing pixel."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter

Scores = dict[str, float]  # by metric name
BAND_METRICS = ("psnr", "ssim", "ncc", "rmse", "bias", "mean")
SSIM_WINDOW_SIZE = 11
SSIM_SIGMA = 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2  # for a data range of 1
LUMA_WEIGHTS = {"red": 65.481 / 255, "green": 128.553 / 255, "blue": 24.966 / 255}  # BT.601


def compute_band_scores(result: np.ndarray, truth: np.ndarray, low: float, high: float) -> Scores:
    """Return `BAND_METRICS` for two planes. `low` and `high` bound the data range of PSNR and SSIM."""
    is_valid = np.isfinite(result) & np.isfinite(truth)
    if not is_valid.any():
        return dict.fromkeys(BAND_METRICS, np.nan)
    result, truth = result.astype(float), truth.astype(float)
    result_values, truth_values, data_range = result[is_valid], truth[is_valid], (high - low) or 1.0
    mean_squared_error = np.mean((result_values - truth_values) ** 2)
    # A constant band has no correlation, and a perfect result has no finite PSNR.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return {
            "psnr": float(10 * np.log10(data_range**2 / mean_squared_error)),
            "ssim": _compute_ssim((result - low) / data_range, (truth - low) / data_range, is_valid),
            "ncc": float(np.corrcoef(result_values, truth_values)[0, 1]),
            "rmse": float(np.sqrt(mean_squared_error)),
            "bias": float(np.mean(result_values - truth_values)),
            "mean": float(truth_values.mean()),
        }


def _compute_ssim(result: np.ndarray, truth: np.ndarray, is_valid: np.ndarray) -> float:
    """Return the mean SSIM of the windows without a missing pixel, or NaN if there is no such window."""
    is_window_valid = minimum_filter(is_valid, SSIM_WINDOW_SIZE, mode="constant")
    if not is_window_valid.any():
        return np.nan
    ssim_map = _compute_ssim_map(np.where(is_valid, result, 0), np.where(is_valid, truth, 0))
    return float(ssim_map[is_window_valid].mean())


def _compute_ssim_map(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the SSIM (Wang et al., 2004) of `x` and `y` in the Gaussian window centred on each pixel."""
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        gaussian_filter(plane, SSIM_SIGMA, radius=SSIM_WINDOW_SIZE // 2) for plane in (x, y, x * x, y * y, x * y)
    )
    variance_x, variance_y, covariance = mean_xx - mean_x**2, mean_yy - mean_y**2, mean_xy - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (mean_x**2 + mean_y**2 + SSIM_C1)
    return luminance * (2 * covariance + SSIM_C2) / (variance_x + variance_y + SSIM_C2)


def compute_spectral_angle(result: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean angle between the pixels' spectra in degrees, or NaN for a single band."""
    result_spectra, truth_spectra = (pixels.reshape(len(pixels), -1).astype(float) for pixels in (result, truth))
    norm_products = np.linalg.norm(result_spectra, axis=0) * np.linalg.norm(truth_spectra, axis=0)
    is_valid = norm_products > 0
    if len(result) < 2 or not is_valid.any():
        return np.nan
    cosines = (result_spectra * truth_spectra).sum(0)[is_valid] / norm_products[is_valid]
    return float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean())


def compute_luma_scores(result: np.ndarray, truth: np.ndarray, roles: Sequence[str | None]) -> Scores:
    """Return the PSNR and SSIM of the Y of YCbCr, for 8-bit images whose bands have `roles`."""

    def compute_luma(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(16 + sum(weight * pixels[roles.index(role)] for role, weight in LUMA_WEIGHTS.items()))

    scores = compute_band_scores(compute_luma(result), compute_luma(truth), 0, 255)
    return {"y_psnr": scores["psnr"], "y_ssim": scores["ssim"]}


def compute_overall_scores(
    result: np.ndarray, truth: np.ndarray, band_scores: Sequence[Scores], scale: float, pooled: bool
) -> Scores:
    """Return the means of `band_scores`, with SAM and ERGAS.

    With `pooled`, PSNR is computed from the mean of the bands' squared errors, as in the Swin2-MoSE paper.
    """
    psnr, ssim, ncc, rmse, bias, mean = np.array([[band[metric] for metric in BAND_METRICS] for band in band_scores]).T
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return {
            "psnr": float(-10 * np.log10(np.nanmean(10 ** (-psnr / 10))) if pooled else compute_finite_mean(psnr)),
            "ssim": compute_finite_mean(ssim),
            "ncc": compute_finite_mean(ncc),
            "sam": compute_spectral_angle(result, truth),
            "ergas": float(100 / scale * np.sqrt(compute_finite_mean((rmse / mean) ** 2))),
            "bias": compute_finite_mean(bias),
        }


def compute_finite_mean(values: Sequence[float] | np.ndarray) -> float:
    """Return the mean of the finite `values`, or NaN if there are none."""
    finite_values = np.asarray(values, float)[np.isfinite(values)]
    return float(finite_values.mean()) if len(finite_values) else np.nan
