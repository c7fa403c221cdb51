"""The loss terms of the paper against their definitions."""

import numpy as np
import pytest
import torch
from support import compute_reference_ssim, load_pixels

from geosr.training.losses import compute_balance_loss, compute_ncc_loss, compute_ssim


@pytest.fixture
def truth():
    return load_pixels(40, 40, 2) / 3000


@pytest.fixture
def prediction(truth):
    return truth + 0.02 * np.random.default_rng(0).standard_normal(truth.shape)


def test_ssim_matches_reference(prediction, truth):
    expected = np.mean([compute_reference_ssim(*planes) for planes in zip(prediction, truth, strict=True)])
    actual = compute_ssim(torch.from_numpy(prediction)[None], torch.from_numpy(truth)[None]).mean()
    assert float(actual) == pytest.approx(expected, abs=1e-5)


def test_ncc_loss_matches_pearson_correlation(prediction, truth):
    correlations = [
        np.corrcoef(predicted_band.ravel(), true_band.ravel())[0, 1]
        for predicted_band, true_band in zip(prediction, truth, strict=True)
    ]
    actual = compute_ncc_loss(torch.from_numpy(prediction)[None], torch.from_numpy(truth)[None])
    assert float(actual) == pytest.approx(1 - (np.mean(correlations) + 1) / 2)


def test_balance_loss_penalizes_unequal_use_of_experts():
    balanced_gates = torch.tensor([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]])
    unbalanced_gates = torch.tensor([[0.5, 0.5, 0, 0]] * 2)
    assert float(compute_balance_loss([balanced_gates])) == pytest.approx(0)
    assert float(compute_balance_loss([unbalanced_gates])) == pytest.approx(0.01 * 2 * 4 / 3)
