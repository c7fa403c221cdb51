"""Reading of a TIFF that is stored as one compressed strip.

GDAL would decode the whole strip for every window and in every thread. Here tifffile decodes it once, into the block
cache.
"""

import math
import os
from collections.abc import Sequence

import numpy as np
from rasterio.io import DatasetReader

from ..errors import ReadError
from ..grid import Window
from .block_cache import BlockKey, Blocks, CacheHandle

MIN_STRIP_BYTES = 32 << 20  # GDAL decodes a smaller strip fast enough
SUPPORTED_COMPRESSIONS = ("DEFLATE", "LZW", "ZSTD", "PACKBITS")


def is_large_single_strip(dataset: DatasetReader) -> bool:
    """Return True if `dataset` is a local TIFF with one large strip per band or image, which tifffile can decode."""
    if dataset.driver != "GTiff" or dataset.block_shapes[0] != dataset.shape:
        return False
    byte_count = math.prod(dataset.shape) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION")
    return byte_count > MIN_STRIP_BYTES and compression in SUPPORTED_COMPRESSIONS and os.path.isfile(dataset.name)


def read_strip_window(
    dataset: DatasetReader, cache_handle: CacheHandle, indexes: Sequence[int], window: Window
) -> np.ndarray:
    """Return `window` of the bands `indexes` of a single-strip TIFF. Raises `ReadError` if decoding fails."""
    path, extent = dataset.name, Window.from_shape(dataset.shape)
    status = os.stat(path)
    # Keyed by the file's version, so that all scenes of this file share one decoded copy.
    cache = cache_handle.get_cache((os.path.abspath(path), status.st_mtime_ns, status.st_size))
    pixels = cache.assemble_window(lambda keys: _decode_all_bands(path, extent), indexes, window, [extent])
    return pixels.astype(dataset.dtypes[0], copy=False)  # GDAL widens half floats


def _decode_all_bands(path: str, extent: Window) -> Blocks:
    import tifffile

    planes: list[np.ndarray] = []
    try:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            # `segments` yields the decoder's buffers, which `asarray` would copy.
            for strip, _, shape in sorted(page.segments(maxworkers=1), key=lambda segment: segment[1]):
                if strip is None:  # omitted from a sparse file
                    strip = np.broadcast_to(np.array(page.nodata, page.dtype), shape)
                planes.extend(np.moveaxis(strip[0], 2, 0))  # from (depth, rows, columns, bands)
    except (ValueError, RuntimeError) as error:
        raise ReadError(f"{path} cannot be read, and may be truncated or damaged ({error}).") from None
    return {BlockKey(index, extent): plane for index, plane in enumerate(planes, 1)}
