"""The geometry and the blur of the simulated sensor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geosr.datasets.sensor import MARGIN, Sensor, compute_relative_sigma, convert_mtf_to_sigma, simulate_observation

PATCH_SIZE = 32
PADDED_SIZE = PATCH_SIZE + 2 * MARGIN
NO_ARTIFACTS = {"noise": (1e-9, 1e-9), "noisy": 0, "misregistered": 0, "quantised": 0, "jpeg": 0}


def create_ramp(scale, band_count):
    """Return a high-resolution image whose values are the column coordinates in low-resolution pixels."""
    size = PADDED_SIZE * scale
    return np.broadcast_to((np.arange(size, dtype="float32") + 0.5) / scale, (band_count, size, size))


@given(st.integers(2, 4), st.integers(0, 999), st.sampled_from([0.0, 1.0]))
def test_simulation_introduces_no_shift(scale, seed, reprojected_fraction):
    sensor = Sensor(reprojected=reprojected_fraction, **NO_ARTIFACTS)
    observation = simulate_observation(create_ramp(scale, 2), scale, sensor, np.random.default_rng(seed))[0]
    expected = MARGIN + 0.5 + np.arange(PATCH_SIZE)
    assert np.abs(observation - expected).max() < (0.85 if reprojected_fraction else 0.01)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_simulation_adds_only_difference_in_blur_between_sensors(scale):
    """A sinusoid that passed the fine sensor and the simulation has the amplitude that the coarse sensor gives it."""
    mtf = 0.3
    sensor_sigma = convert_mtf_to_sigma(mtf)
    assert np.hypot(compute_relative_sigma(mtf, scale), sensor_sigma) == pytest.approx(scale * sensor_sigma)

    sensor = Sensor(mtf=(mtf, 0), unusual=0, block_mean=0, reprojected=0, **NO_ARTIFACTS)
    frequency = 0.5  # as a fraction of the Nyquist frequency of the coarse sensor
    fine_amplitude = mtf ** ((frequency / scale) ** 2)
    sinusoid = fine_amplitude * np.sin(frequency * np.pi * create_ramp(scale, 1))
    observations = [simulate_observation(sinusoid, scale, sensor, np.random.default_rng(seed))[0] for seed in range(9)]
    amplitude = np.median([2**0.5 * observation.std() for observation in observations])
    assert amplitude == pytest.approx(mtf ** (frequency**2), rel=0.005)
