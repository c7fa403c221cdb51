"""Opening and reading of any raster that GDAL supports."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from ..grid import Window
from .block_cache import CacheHandle
from .location import is_remote
from .offline import OFFLINE_GDAL_OPTIONS
from .read_errors import convert_gdal_error
from .remote import build_gdal_options, invalidate_cached_responses
from .retry import call_with_retries
from .strips import is_large_single_strip, read_strip_window

# An environment variable with the same name overrides each of these.
DEFAULT_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 64 << 20,
    # These make reading a truncated JPEG, PNG or raw file an error.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GDAL_ONE_BIG_READ": "NO",
}
# GDAL's decoding threads return undefined pixels for a corrupt JPEG 2000 block. OpenJPEG's threads report an error.
REQUIRED_GDAL_OPTIONS = {"GDAL_NUM_THREADS": "1"}
os.environ.setdefault("OPJ_NUM_THREADS", "ALL_CPUS")

_warning_filter_lock = threading.RLock()


@contextmanager
def suppress_georeferencing_warning() -> Iterator[None]:
    """Suppress rasterio's `NotGeoreferencedWarning`. This holds a lock, because warning filters are global."""
    with _warning_filter_lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


@dataclass(frozen=True)
class RasterFile:
    """A pixel source for a GDAL dataset. Each read opens it again, because threads cannot share a GDAL handle."""

    path: str
    sidecar_suffixes: tuple[str, ...] = ()  # of the sidecar files that exist next to a remote raster
    cache_handle: CacheHandle = field(default_factory=CacheHandle, compare=False, repr=False)

    @contextmanager
    def open(self, bypass_cache: bool = False) -> Iterator[DatasetReader]:
        """Yield the open dataset, without retries. GDAL errors, also those of the block, are raised as `ReadError`."""
        try:
            # With a dummy session GDAL resolves cloud credentials itself, whether or not boto3 is installed.
            with (
                rasterio.Env(session=DummySession(), **self._build_options(bypass_cache)),
                self._open_dataset() as dataset,
            ):
                yield dataset
        except (RasterioError, CPLE_BaseError) as error:
            raise convert_gdal_error(error, self.path) from None

    def call_with_dataset[Result](self, function: Callable[[DatasetReader], Result]) -> Result:
        """Return `function(dataset)`. For a remote file, opening and `function` are retried together."""

        def open_and_call(bypass_cache: bool) -> Result:
            with self.open(bypass_cache) as dataset:
                return function(dataset)

        if not is_remote(self.path):
            return open_and_call(bypass_cache=False)
        self.invalidate_stale_responses()
        return call_with_retries(open_and_call)

    def invalidate_stale_responses(self) -> None:
        """Discard what GDAL cached of this remote file for earlier scenes. Later calls have no effect."""
        invalidate_cached_responses(self.path, self.cache_handle.token)

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        """Return `window` of the bands `indexes`, which count from 1, as (bands, rows, columns)."""
        return self.call_with_dataset(lambda dataset: self._read_with_cache(dataset, indexes, window))

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        """Return True for each pixel of `window` that GDAL's mask of the band `index` marks as valid."""
        return self.call_with_dataset(lambda dataset: dataset.read_masks(index, window=window.spans) > 0)

    def _build_options(self, bypass_cache: bool) -> dict[str, Any]:
        if is_remote(self.path):
            defaults = DEFAULT_GDAL_OPTIONS | build_gdal_options(self.path, self.sidecar_suffixes, bypass_cache)
            required = REQUIRED_GDAL_OPTIONS
        else:
            defaults = DEFAULT_GDAL_OPTIONS
            required = REQUIRED_GDAL_OPTIONS | OFFLINE_GDAL_OPTIONS
        return {name: value for name, value in defaults.items() if name not in os.environ} | required

    def _open_dataset(self) -> DatasetReader:
        if is_remote(self.path):
            # The warning is not suppressed here, since its lock would serialize the requests of all threads.
            return rasterio.open(self.path, sharing=False)
        with suppress_georeferencing_warning():
            return rasterio.open(self.path, sharing=False)

    def _read_with_cache(self, dataset: DatasetReader, indexes: Sequence[int], window: Window) -> np.ndarray:
        if is_large_single_strip(dataset) and not window.is_empty:
            return read_strip_window(dataset, self.cache_handle, indexes, window)
        if dataset.driver.startswith("JP2") or is_remote(self.path):
            cache = self.cache_handle.get_cache()
            read_pixels = partial(_read_pixels, dataset)
            return cache.read_window(read_pixels, indexes, window, dataset.shape, dataset.block_shapes[0])
        return _read_pixels(dataset, indexes, window)


def _read_pixels(dataset: DatasetReader, indexes: Sequence[int], window: Window) -> np.ndarray:
    has_mixed_dtypes = len({dataset.dtypes[index - 1] for index in indexes}) > 1
    if has_mixed_dtypes:  # which rasterio cannot read in one call
        return np.stack([dataset.read(index, window=window.spans) for index in indexes])
    return dataset.read(list(indexes), window=window.spans)
