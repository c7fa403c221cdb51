"""`geosr evaluate --plots`: power spectra and the blur kernel. matplotlib is optional, and imported lazily."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import OutputError, require_extra
from ..files import write_atomically
from ..grid import Window
from ..scene.pixels import read_bands
from .analysis import KernelEstimator, compute_bin_frequencies, compute_radial_power
from .cases import Case
from .scoring import Predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SPECTRA_PLOT, KERNEL_PLOT, KERNEL_ARRAY = "spectra.png", "kernel.png", "kernel.npy"
FIGURE_DPI = 110


def create_figure(width_inches: float, height_inches: float) -> Figure:
    """Return an empty figure. Raises UsageError if matplotlib is not installed."""
    require_extra("matplotlib", "plots")
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), layout="constrained")


def draw_spectra(axes: Axes, spectra: Mapping[str, np.ndarray], scale: float) -> None:
    for label, power in spectra.items():
        axes.semilogy(compute_bin_frequencies(scale), power, label=label)
    axes.axvline(0.5, color="grey", linestyle=":", label="Nyquist frequency of the input")
    axes.set(xlabel="cycles per input pixel", ylabel="relative power")
    axes.legend()


class PlotCollector:
    """Accumulates the spectra and the blur kernel of the cases that have the same title as the first one."""

    def __init__(self, directory: Path, overwrite: bool) -> None:
        """Raises OutputError if `directory` is a file, or if it holds plots and `overwrite` is False."""
        require_extra("matplotlib", "plots")
        if directory.exists() and not directory.is_dir():
            raise OutputError(f"--plots takes a directory, but {directory} is a file.")
        for name in (SPECTRA_PLOT, KERNEL_PLOT, KERNEL_ARRAY):
            if not overwrite and (directory / name).exists():
                raise OutputError(f"{directory / name} already exists; add --overwrite to replace it.")
        self.directory = directory
        self.title, self.scale = "", 1.0
        self.spectra_by_method: dict[str, list[np.ndarray]] = defaultdict(list)
        self.truth_spectra_by_altitude: dict[int, list[np.ndarray]] = defaultdict(list)
        self.kernel_estimator: KernelEstimator | None = None

    def add_case(self, case: Case, predictions: Predictions) -> None:
        coarse = read_bands(case.bands, Window.from_shape(case.bands[0].grid.shape))
        if not self.title:
            self.title, self.scale = case.title, case.truth.shape[1] / coarse.shape[1]
            if not case.is_simulated:
                self.kernel_estimator = KernelEstimator(min(max(round(self.scale), 2), 4))
        if case.title != self.title:
            return
        for method, pixels in ({"truth": case.truth} | predictions).items():
            self.spectra_by_method[method].append(compute_radial_power(pixels))
        if case.altitude is not None:
            self.truth_spectra_by_altitude[round(case.altitude)].append(self.spectra_by_method["truth"][-1])
        if self.kernel_estimator:
            self.kernel_estimator.add_pair(coarse, case.truth)

    def write_files(self) -> list[Path]:
        """Write the spectra, and the kernel if it could be estimated. Returns the paths."""
        self.directory.mkdir(parents=True, exist_ok=True)
        figures, filenames = {SPECTRA_PLOT: self._plot_spectra()}, []
        if self.kernel_estimator and (kernel := self.kernel_estimator.solve_kernel()) is not None:
            figures[KERNEL_PLOT] = _plot_kernel(kernel, self.kernel_estimator.scale)
            with write_atomically(self.directory / KERNEL_ARRAY) as temporary_path:
                np.save(temporary_path, kernel)
            filenames.append(KERNEL_ARRAY)
        for filename, figure in figures.items():
            with write_atomically(self.directory / filename) as temporary_path:
                figure.savefig(temporary_path, dpi=FIGURE_DPI)
            filenames.append(filename)
        return [self.directory / filename for filename in filenames]

    def _plot_spectra(self) -> Figure:
        panels = {self.title: self.spectra_by_method}
        if self.truth_spectra_by_altitude:
            panels["Ground truth by altitude"] = {
                f"{altitude} m": spectra for altitude, spectra in sorted(self.truth_spectra_by_altitude.items())
            }
        figure = create_figure(6 * len(panels), 4)
        axes_row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, spectra_by_label) in zip(axes_row, panels.items(), strict=True):
            # Small images leave some frequency bins empty.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                mean_spectra = {label: np.nanmean(spectra, 0) for label, spectra in spectra_by_label.items()}
                draw_spectra(axes, mean_spectra, self.scale)
            axes.set_title(title)
        return figure


def _plot_kernel(kernel: np.ndarray, scale: int) -> Figure:
    figure = create_figure(5, 4)
    axes, radius = figure.subplots(), len(kernel) / scale / 2
    figure.colorbar(axes.imshow(kernel, extent=(-radius, radius, radius, -radius)))
    axes.set(title="Blur kernel", xlabel="input pixels")
    return figure
