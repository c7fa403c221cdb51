"""Reading and serializing TIFF image file directories (IFDs). tifffile cannot write EXIF or GDAL's ghost area."""

from __future__ import annotations

import os
import struct
from collections.abc import Container
from enum import IntEnum
from typing import Any, BinaryIO, NamedTuple

import numpy as np

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_ENTRY_COUNT = 65_535


class Tag(IntEnum):
    NEW_SUBFILE_TYPE = 254
    IMAGE_WIDTH = 256
    IMAGE_LENGTH = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    IMAGE_DESCRIPTION = 270
    MAKE = 271
    MODEL = 272
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    SAMPLES_PER_PIXEL = 277
    STRIP_BYTE_COUNTS = 279
    PLANAR_CONFIGURATION = 284
    SOFTWARE = 305
    DATE_TIME = 306
    ARTIST = 315
    PREDICTOR = 317
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_LENGTH = 323
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    XMP = 700
    COPYRIGHT = 33432
    EXIF_IFD = 34665
    GPS_IFD = 34853
    GDAL_METADATA = 42112
    GDAL_NODATA = 42113


class FieldType(IntEnum):
    BYTE = 1
    ASCII = 2
    SHORT = 3
    LONG = 4
    RATIONAL = 5
    SBYTE = 6
    UNDEFINED = 7
    SSHORT = 8
    SLONG = 9
    SRATIONAL = 10
    FLOAT = 11
    DOUBLE = 12
    IFD = 13
    LONG8 = 16
    IFD8 = 18


DTYPES: dict[int, str] = {
    FieldType.BYTE: "u1",
    FieldType.ASCII: "u1",
    FieldType.SHORT: "u2",
    FieldType.LONG: "u4",
    FieldType.RATIONAL: "2u4",
    FieldType.SBYTE: "i1",
    FieldType.UNDEFINED: "u1",
    FieldType.SSHORT: "i2",
    FieldType.SLONG: "i4",
    FieldType.SRATIONAL: "2i4",
    FieldType.FLOAT: "f4",
    FieldType.DOUBLE: "f8",
    FieldType.IFD: "u4",
    FieldType.LONG8: "u8",
    FieldType.IFD8: "u8",
}


class TiffField(NamedTuple):
    field_type: int
    values: np.ndarray  # little-endian; a rational is a row of numerator and denominator
    file_offset: int = 0  # of the values, if the field was read from a file

    @classmethod
    def from_values(cls, field_type: int, *values: Any) -> TiffField:
        return cls(field_type, np.array(values, np.dtype(f"<{DTYPES[field_type]}").base))


Ifd = dict[int, Any]  # by tag: a TiffField, or a nested Ifd


class TiffReader:
    """Reads the IFDs of a TIFF file or an EXIF block."""

    def __init__(self, file: BinaryIO) -> None:
        """Raises ValueError if `file` does not start with a TIFF header."""
        self._file = file
        self._file_size = file.seek(0, os.SEEK_END)
        header = self._read_range(0, 16)
        if not header.startswith(TIFF_SIGNATURES):
            raise ValueError("The file has no TIFF header.")
        self.is_bigtiff = b"+" in header[2:4]
        self._byte_order = "<" if header.startswith(b"II") else ">"
        self._count_struct, self._offset_struct = _get_structs(self._byte_order, self.is_bigtiff)
        self._entry_struct = struct.Struct(self._byte_order + ("HHQQ" if self.is_bigtiff else "HHII"))
        (self._first_ifd_offset,) = self._offset_struct.unpack_from(header.ljust(16, b"\0"), self._offset_struct.size)

    def read_ifd(self, offset: int | None = None, tags: Container[int] | None = None) -> Ifd:
        """Return the IFD at `offset` (default: the first), limited to `tags` if they are given.

        Invalid fields, which cameras and editors often write, are omitted.
        """
        offset = self._first_ifd_offset if offset is None else offset
        count_bytes = self._read_range(offset, self._count_struct.size)
        if len(count_bytes) < self._count_struct.size:
            return {}
        entry_count = min(self._count_struct.unpack(count_bytes)[0], MAX_ENTRY_COUNT)
        entry_size, table_offset = self._entry_struct.size, offset + len(count_bytes)
        table = self._read_range(table_offset, entry_count * entry_size)
        ifd: Ifd = {}
        for index in range(len(table) // entry_size):
            tag, field_type, value_count, pointer = self._entry_struct.unpack_from(table, index * entry_size)
            if field_type not in DTYPES or (tags is not None and tag not in tags):
                continue
            dtype = np.dtype(self._byte_order + DTYPES[field_type])
            byte_count = value_count * dtype.itemsize
            inline_offset = table_offset + (index + 1) * entry_size - self._offset_struct.size
            value_offset = pointer if byte_count > self._offset_struct.size else inline_offset
            if value_offset + byte_count <= self._file_size:
                values = np.frombuffer(self._read_range(value_offset, byte_count), dtype)
                ifd[tag] = TiffField(field_type, values.astype(values.dtype.newbyteorder("<")), value_offset)
        return ifd

    def is_truncated(self) -> bool:
        """Return True if a tile or strip of the first image ends after the end of the file."""
        layouts = ((Tag.TILE_OFFSETS, Tag.TILE_BYTE_COUNTS), (Tag.STRIP_OFFSETS, Tag.STRIP_BYTE_COUNTS))
        for offsets_tag, sizes_tag in layouts:
            ifd = self.read_ifd(tags=(offsets_tag, sizes_tag))
            if len(ifd) == 2:
                end_offsets = ifd[offsets_tag].values.astype("uint64") + ifd[sizes_tag].values
                return bool(end_offsets.max() > self._file_size)
        return True

    def _read_range(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self._file_size:
            return b""
        self._file.seek(offset)
        return self._file.read(size)


def serialize_header(ifds: list[Ifd], ghost_area: bytes, is_bigtiff: bool) -> bytes:
    """Return a little-endian TIFF header with the IFD of every image.

    The IFDs come first, then their values from the shortest, so that a reader's first request gets most of them.
    """
    count_struct, offset_struct = _get_structs("<", is_bigtiff)
    offset_size = offset_struct.size
    header = bytearray(b"II+\0\x08\0\0\0" if is_bigtiff else b"II*\0")
    next_ifd_pointer = len(header)
    header += bytes(offset_size) + ghost_area
    nested_ifds: list[tuple[int, Ifd]] = []  # each with the position of its pointer
    external_values: list[tuple[int, bytes]] = []
    pointer_field = TiffField.from_values(FieldType.LONG8 if is_bigtiff else FieldType.LONG, 0)

    def append_aligned(pointer_position: int, content: bytes) -> None:
        header.extend(bytes(len(header) % 2))
        offset_struct.pack_into(header, pointer_position, len(header))
        header.extend(content)

    def append_ifd(pointer_position: int, ifd: Ifd) -> int:
        """Return the position of the IFD's pointer to the next IFD."""
        append_aligned(pointer_position, count_struct.pack(len(ifd)))
        for tag, entry in sorted(ifd.items()):
            field = entry if isinstance(entry, TiffField) else pointer_field
            content = field.values.tobytes()
            header.extend(struct.pack("<HH", tag, field.field_type) + offset_struct.pack(len(field.values)))
            if field is pointer_field:
                nested_ifds.append((len(header), entry))
            elif len(content) > offset_size:
                external_values.append((len(header), content))
            header.extend(content[:offset_size].ljust(offset_size, b"\0"))
        header.extend(bytes(offset_size))
        return len(header) - offset_size

    for ifd in ifds:
        next_ifd_pointer = append_ifd(next_ifd_pointer, ifd)
    while nested_ifds:
        append_ifd(*nested_ifds.pop(0))
    for pointer_position, content in sorted(external_values, key=lambda value: len(value[1])):
        append_aligned(pointer_position, content)
    return bytes(header)


def _get_structs(byte_order: str, is_bigtiff: bool) -> tuple[struct.Struct, struct.Struct]:
    """Return the structs of an IFD's entry count and of a file offset."""
    count_code, offset_code = ("Q", "Q") if is_bigtiff else ("H", "I")
    return struct.Struct(byte_order + count_code), struct.Struct(byte_order + offset_code)
