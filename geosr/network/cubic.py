"""The bicubic kernel of torch and OpenCV. This module does not import torch."""

import numpy as np

CUBIC_COEFFICIENT = -0.75


def evaluate_cubic_kernel(distances: np.ndarray) -> np.ndarray:
    """Return the interpolation weights of samples at non-negative `distances`, in pixels."""
    inner = ((CUBIC_COEFFICIENT + 2) * distances - (CUBIC_COEFFICIENT + 3)) * distances**2 + 1
    outer = CUBIC_COEFFICIENT * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances < 1, inner, outer * (distances < 2))
