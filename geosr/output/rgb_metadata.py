"""The metadata of a PNG or JPEG output: geosr's tags in a JSON comment, and its georeferencing in two sidecars."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from affine import Affine
from rasterio.crs import CRS

from ..errors import InputError
from ..grid import Grid
from ..io.raster import RasterFile

GEOREFERENCING_TAG = "GEOSR_PLACE"
COMMENT_PREFIX = b'{"GEOSR_'
MAX_COMMENT_OFFSET = 1 << 16
MAX_COMMENT_SIZE = 1 << 22
PNG_COMMENT_HEADER = b"tEXtComment\0"  # the chunk type and keyword, which the chunk's CRC covers
PNG_CRC_SIZE = 4
JPEG_END_MARKER = b"\xff\xd9"


class Georeferencing(NamedTuple):
    transform: Affine
    crs: str | None

    @classmethod
    def from_tags(cls, tags: dict[str, str]) -> Georeferencing | None:
        if GEOREFERENCING_TAG not in tags:
            return None
        coefficients, crs = json.loads(tags[GEOREFERENCING_TAG])
        return cls(Affine(*coefficients), crs)

    def format_world_file(self) -> str:
        center = self.transform @ Affine.translation(0.5, 0.5)  # a world file refers to the first pixel's centre
        return "".join(f"{value!r}\n" for value in (center.a, center.d, center.b, center.e, center.c, center.f))

    def format_pam_file(self) -> str:
        geotransform = ", ".join(map(repr, self.transform.to_gdal()))
        elements = f"<SRS>{escape(self.crs or '')}</SRS><GeoTransform>{geotransform}</GeoTransform>"
        return f"<PAMDataset>{elements}</PAMDataset>\n"


def format_comment(tags: dict[str, str], grid: Grid) -> str:
    """Return the tags as JSON. It includes the georeferencing, so that a later run can restore deleted sidecars."""
    if grid.transform is not None:
        tags = tags | {GEOREFERENCING_TAG: json.dumps([grid.transform[:6], grid.crs])}
    return json.dumps(tags)


def format_comment_placeholder(length: int) -> str:
    """Return an uppercase comment of `length` characters that `read_comment` finds."""
    empty_comment = json.dumps({"GEOSR_": ""})
    return json.dumps({"GEOSR_": "X" * (length - len(empty_comment))})


def read_comment(path: Path) -> tuple[int, bytes]:
    """Return the file offset and the bytes of geosr's comment. Raises ValueError if the image has none."""
    with path.open("rb") as file:
        head = file.read(MAX_COMMENT_OFFSET)
        start = head.index(COMMENT_PREFIX)
        head += file.read(MAX_COMMENT_SIZE)
    _, stop = json.JSONDecoder().raw_decode(head.decode("latin-1"), start)
    return start, head[start:stop]


def replace_comment(path: Path, comment: bytes, is_png: bool) -> None:
    """Overwrite geosr's comment with one of the same length, and update the CRC of a PNG's chunk."""
    offset, _ = read_comment(path)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(comment)
        if is_png:
            file.write(zlib.crc32(PNG_COMMENT_HEADER + comment).to_bytes(PNG_CRC_SIZE, "big"))


def is_image_truncated(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        tail = file.read()
        if tail.startswith(b"IEND"):
            return False
        jpeg_size = int.from_bytes(tail[4:], "little")  # GDAL appends the mask, then the size of the JPEG stream
        file.seek(max(jpeg_size - len(JPEG_END_MARKER), 0))
        return file.read(len(JPEG_END_MARKER)) != JPEG_END_MARKER


def has_other_georeferencing(path: Path, expected: Georeferencing | None) -> bool:
    """Return True if GDAL finds georeferencing that differs from `expected`, or cannot open the image."""
    transform, crs = expected or (Affine.identity(), None)
    try:
        with RasterFile(str(path)).open() as dataset:
            is_same_transform = (~transform @ dataset.transform).almost_equals(Affine.identity())
            has_other_transform = not dataset.transform.is_identity and not is_same_transform
            has_other_crs = dataset.crs and (not crs or dataset.crs != CRS.from_wkt(crs))
            return bool(has_other_transform or has_other_crs or dataset.gcps[0])
    except InputError:
        return True
