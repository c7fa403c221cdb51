"""Copying a photo's EXIF, GPS and XMP metadata to TIFF tags.

Fields are copied with their stored types and values. GDAL rounds rationals to six digits, which can move a position by
metres, and the mapping that Pillow's `getexif` returns has no field types.
"""

import math
import os
import struct
import warnings
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
import rasterio.shutil

from ..io.location import get_file_name
from ..io.raster import RasterFile, suppress_georeferencing_warning
from ..plan.plan import Plan
from ..scene.bands import Scene
from .camera_calibration import Rescaler, build_rescalers, rescale_xmp
from .tiff_tags import TIFF_SIGNATURES, FieldType, Ifd, Tag, TiffField, TiffReader

CAMERA_TAGS = (
    Tag.MAKE,
    Tag.ORIENTATION,
    Tag.IMAGE_DESCRIPTION,
    Tag.MODEL,
    Tag.SOFTWARE,
    Tag.DATE_TIME,
    Tag.ARTIST,
    Tag.COPYRIGHT,
)
NESTED_IFD_TAGS = (Tag.EXIF_IFD, Tag.GPS_IFD)
PHOTO_TAGS = {Tag.MAKE, Tag.ORIENTATION, *NESTED_IFD_TAGS}  # any of them identifies a photo
OMITTED_EXIF_TAGS = {  # they describe the source's encoding, or refer to its bytes or pixels
    37121: "ComponentsConfiguration",
    37122: "CompressedBitsPerPixel",
    37396: "SubjectArea",
    37500: "MakerNote",
    40965: "InteroperabilityIFD",
    41492: "SubjectLocation",
    41730: "CFAPattern",
    59932: "Padding",
    59933: "OffsetSchema",
}
RESCALED_EXIF_TAGS = {
    40962: ("PixelXDimension", FieldType.LONG),
    40963: ("PixelYDimension", FieldType.LONG),
    41486: ("FocalPlaneXResolution", FieldType.RATIONAL),
    41487: ("FocalPlaneYResolution", FieldType.RATIONAL),
    41989: ("FocalLengthIn35mmFilm", FieldType.SHORT),
}
UNSIGNED_TYPES = (FieldType.SHORT, FieldType.LONG, FieldType.RATIONAL)
MAX_DOWNLOAD_PIXELS = 300_000_000  # a larger remote raster is a mosaic, and is not downloaded again for its EXIF
JPEG_SIGNATURE, PNG_SIGNATURE, WEBP_SIGNATURE = b"\xff\xd8", b"\x89PNG\r\n\x1a\n", b"RIFF"
PNG_CRC_SIZE = 4


def build_photo_tags(plan: Plan) -> Ifd:
    """Return the tags to add to the output's first IFD. There are none unless the scene is a photo or has XMP."""
    tags = _read_scene_camera_tags(plan.scene)
    if exif_ifd := tags.get(Tag.EXIF_IFD):
        rescalers = build_rescalers(plan)
        for tag, (name, field_type) in RESCALED_EXIF_TAGS.items():
            field = exif_ifd.get(tag)
            if field and field.field_type in UNSIGNED_TYPES and field.values.any():
                exif_ifd[tag] = _rescale_field(field, rescalers[name], field_type)
    if xmp := rescale_xmp(plan):
        tags[Tag.XMP] = TiffField.from_values(FieldType.BYTE, *xmp.encode())
    return tags


def _rescale_field(field: TiffField, rescaler: Rescaler, field_type: FieldType) -> TiffField:
    numerator, denominator = [*field.values.ravel().tolist(), 1][:2]
    value = Fraction(rescaler(numerator / (denominator or 1), 0))
    value = value.limit_denominator(max(2**31 // math.ceil(value + 1), 1))  # so that the numerator fits 32 bits
    stored_value = value.as_integer_ratio() if field_type == FieldType.RATIONAL else round(value)
    max_value = 2**16 - 1 if field_type == FieldType.SHORT else 2**32 - 1
    return TiffField.from_values(field_type, np.minimum(stored_value, max_value))


def _read_scene_camera_tags(scene: Scene) -> Ifd:
    if not scene.files or get_file_name(scene.files[0]) != get_file_name(scene.location):
        return {}
    path = scene.files[0]
    if not path.startswith("/vsi"):
        return _read_camera_tags(Path(path)) if os.path.isfile(path) else {}
    with RasterFile(path).open() as dataset, TemporaryDirectory() as directory:
        has_exif = any(name.startswith("EXIF_") for name in dataset.tags() | dataset.tags(ns="EXIF"))
        if not has_exif or math.prod(dataset.shape) > MAX_DOWNLOAD_PIXELS:
            return {}
        local_copy = Path(directory, "photo")
        with suppress_georeferencing_warning():
            rasterio.shutil.copyfiles(path, local_copy)
        return _read_camera_tags(local_copy)


def _read_camera_tags(path: Path) -> Ifd:
    with path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
        try:
            reader = TiffReader(file if is_tiff else BytesIO(_read_exif_block(file)))
        except ValueError:
            return {}
        first_ifd = reader.read_ifd(tags=(*CAMERA_TAGS, *NESTED_IFD_TAGS))
        if not first_ifd.keys() & PHOTO_TAGS:
            return {}
        tags: Ifd = {tag: _strip_padding(first_ifd[tag]) for tag in CAMERA_TAGS if tag in first_ifd}
        for pointer_tag in first_ifd.keys() & NESTED_IFD_TAGS:
            nested_ifd = reader.read_ifd(int(first_ifd[pointer_tag].values.sum()))
            if fields := {tag: field for tag, field in nested_ifd.items() if tag not in OMITTED_EXIF_TAGS}:
                tags[pointer_tag] = fields
        return tags


def _read_exif_block(file: BinaryIO) -> bytes:
    """Return the EXIF block of a JPEG, PNG or WebP file without decoding its pixels, or no bytes if it has none."""
    # `Image.open` would reject a large photo as a decompression bomb, so the plugins are used directly.
    from PIL import JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    file.seek(0)
    signature = file.read(len(PNG_SIGNATURE))
    try:
        if signature == PNG_SIGNATURE:  # Pillow would decode the image to reach an eXIf chunk that follows it
            chunks = PngImagePlugin.ChunkStream(file)
            while (chunk := chunks.read())[0] != b"eXIf":
                file.seek(chunk[2] + PNG_CRC_SIZE, os.SEEK_CUR)
            block = file.read(chunk[2])
        elif signature.startswith((JPEG_SIGNATURE, WEBP_SIGNATURE)):
            is_jpeg = signature.startswith(JPEG_SIGNATURE)
            file.seek(0)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # about invalid EXIF fields
                image = JpegImagePlugin.JpegImageFile(file) if is_jpeg else WebPImagePlugin.WebPImageFile(file)
            block = image.info.get("exif", b"")
        else:
            return b""
    except (OSError, SyntaxError, struct.error):  # Pillow's errors for an unsupported file or the end of the chunks
        return b""
    return block.removeprefix(b"Exif\0\0")


def _strip_padding(field: TiffField) -> TiffField:
    """Cameras pad text with null bytes, which GDAL would warn about whenever it opens the output."""
    if field.field_type != FieldType.ASCII:
        return field
    text = field.values.tobytes().partition(b"\0")[0]
    return TiffField.from_values(FieldType.ASCII, *text, 0)
