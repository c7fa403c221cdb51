"""The interface between the engine and a device. The base class stores NumPy arrays and runs no model."""

from collections.abc import Sequence

import numpy as np

from ...grid import BLOCK_SIZE, Shape
from ...models.base import InferenceSpec, Model
from ...namespace import Array


class Backend:
    name = "numpy"
    half_precision = "float32"  # the narrowest float type that the device runs natively
    batch_shape: Shape = (1, 1)  # rows and columns of tiles that run together
    subwindow_size = BLOCK_SIZE  # of the square of the output that is finished in one task

    def get_fastest_precision(self, model: Model) -> str:
        """Return the fastest precision that is accurate enough for a correction to bicubic interpolation."""
        return self.half_precision

    def create_zeros(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, np.float32)

    def upload_array(self, array: np.ndarray) -> Array:
        return array

    def download_arrays(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Copy `arrays` to the host, waiting for the device only once."""
        return list(arrays)

    def prepare_model(self, spec: InferenceSpec, tile_shape: Shape, precision: str) -> None:
        """Compile `spec` ahead of `run_model`, if the backend compiles. Raises DeviceError if that fails."""

    def run_model(self, spec: InferenceSpec, tiles: Array, value_ranges: Array, precision: str) -> Array:
        """Map `tiles` of shape (tiles, channels, rows, columns) to a result that the caller may overwrite."""
        raise NotImplementedError
