"""Decoding the quality bands that flag cloud, cirrus, haze and cloud shadow. Snow and water count as clear."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from . import names
from .bands import Band, Scene
from .pixels import sample_windows


@dataclass(frozen=True)
class CloudEncoding:
    """A pixel is cloudy if its code is one of `classes`, or has every bit of one of `bit_masks` set."""

    classes: tuple[int, ...] = ()
    bit_masks: tuple[int, ...] = ()


ENCODINGS_BY_ROLE = {
    "scl": CloudEncoding(classes=(3, 8, 9, 10)),  # shadow, cloud of medium and high probability, cirrus
    "qapixel": CloudEncoding(bit_masks=(1 << 1, 1 << 2, 1 << 3, 1 << 4)),  # dilated cloud, cirrus, cloud, shadow
    "bqa": CloudEncoding(bit_masks=(1 << 4, 3 << 7, 3 << 11)),  # cloud, high-confidence shadow and cirrus
    "fmask": CloudEncoding(bit_masks=(1 << 1, 1 << 2, 1 << 3)),  # cloud, adjacent to cloud, shadow
    "udm2": CloudEncoding(classes=(3, 4, 5, 6)),  # shadow, light haze, heavy haze, cloud
    "clm": CloudEncoding(bit_masks=tuple(1 << bit for bit in range(8))),  # each bit is a type of cloud or shadow
}
# These products use one of the band names above with a different encoding.
LANDSAT_COLLECTION_1_ENCODING = CloudEncoding(bit_masks=(1 << 3, 1 << 5, 3 << 8))  # shadow, cloud, cirrus
DIGITAL_EARTH_AUSTRALIA_ENCODING = CloudEncoding(classes=(2, 3))  # cloud, shadow
# Landsat Collection 2 sets the snow confidence, in bits 12 and 13, in every pixel.
MIN_COLLECTION_2_CODE = 1 << 12


@dataclass(frozen=True)
class CloudMask:
    """A quality band and its encoding."""

    band: Band
    encoding: CloudEncoding

    def is_clear(self, flags: np.ndarray) -> np.ndarray:
        """Return True where `flags`, the values of `band`, report no cloud. NaN counts as clear."""
        codes = np.nan_to_num(flags).astype("int64")
        is_clear = ~np.isin(codes, self.encoding.classes)
        for bit_mask in self.encoding.bit_masks:
            is_clear &= (codes & bit_mask) != bit_mask
        return is_clear


def find_cloud_mask(scene: Scene) -> CloudMask:
    """Return the cloud mask of `scene`, or raise `InputError` if it has no quality band."""
    for role, encoding in ENCODINGS_BY_ROLE.items():
        if band := scene.find_band(role):
            return CloudMask(band, _detect_alternative_encoding(band) or encoding)
    raise InputError("--mask-clouds needs an SCL, QA_PIXEL, BQA, Fmask, udm2 or CLM band, and the scene has none.")


def _detect_alternative_encoding(band: Band) -> CloudEncoding | None:
    """Return the encoding of `band` if it differs from the usual one for its role."""
    if band.role == "fmask" and band.nodata == 0:  # in HLS, 0 is a clear pixel and cannot be nodata
        return DIGITAL_EARTH_AUSTRALIA_ENCODING
    is_named_pixel_qa = names.normalize_name(band.name or "") == "pixelqa"
    if is_named_pixel_qa and all(np.nanmax(flags) < MIN_COLLECTION_2_CODE for _, flags in sample_windows([band])):
        return LANDSAT_COLLECTION_1_ENCODING
    return None
