"""The pytest configuration turns deprecation warnings into errors."""

import warnings

import pytest


@pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
@pytest.mark.parametrize("module", ["geosr.api", "test_output", "torch.nn"])
def test_deprecation_warning_raises(category, module):
    with pytest.raises(category, match="deprecated call"):
        warnings.warn_explicit("deprecated call", category, f"{module}.py", 1, module)
