"""Checksums of byte ranges, and the checksum that an output stores of its own bytes to reveal later edits."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

from ..engine.runtime import get_cpu_count
from ..io.file_status import list_member_files

CHECKSUM_TAG = "GEOSR_SEAL"
CHECKSUM_PREFIX = "crc32:"
DIGEST_LENGTH = 16
CHECKSUM_PLACEHOLDER = CHECKSUM_PREFIX + "0" * DIGEST_LENGTH
READ_SIZE = 1 << 20
SEGMENT_SIZE = 1 << 28  # bytes per CRC; stored checksums depend on this value


class ByteRange(NamedTuple):
    path: str
    start: int
    stop: int


class ChecksumField(NamedTuple):
    """The position of an output's checksum, and the bytes that it covers."""

    path: Path
    offset: int
    covered_ranges: list[ByteRange]

    def compute_value(self) -> str:
        return CHECKSUM_PREFIX + compute_checksum(self.covered_ranges)

    def write_value(self) -> None:
        """Overwrite the placeholder in the file with the checksum."""
        value = self.compute_value()
        with self.path.open("r+b") as file:
            file.seek(self.offset)
            file.write(value.encode())


def find_checksum_offset(serialized_tags: bytes) -> int:
    """Return the offset of the checksum's value in XML or JSON tags. Raises ValueError if they have none."""
    name_offset = serialized_tags.index(f'"{CHECKSUM_TAG}"'.encode())
    return serialized_tags.index(CHECKSUM_PREFIX.encode(), name_offset)


def list_ranges_around_checksum(path: Path, offset: int) -> list[ByteRange]:
    """Return the ranges of a file before and after the checksum at `offset`."""
    return [
        ByteRange(str(path), 0, offset),
        ByteRange(str(path), offset + len(CHECKSUM_PLACEHOLDER), path.stat().st_size),
    ]


def list_file_ranges(path: str | Path) -> list[ByteRange]:
    """Return a range over all bytes of a file, or of each file under a directory."""
    return [ByteRange(member, 0, os.path.getsize(member)) for member in list_member_files(path)]


def compute_digest(value: object) -> str:
    """Return a short SHA-256 hash of `repr(value)`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_checksum(ranges: Sequence[ByteRange]) -> str:
    """Return a digest of the CRC-32 of each segment of `ranges`. Large inputs are read on all cores."""
    segments = [
        ByteRange(path, offset, min(offset + SEGMENT_SIZE, stop))
        for path, start, stop in ranges
        for offset in range(start, stop, SEGMENT_SIZE)
    ]
    if sum(segment.stop - segment.start for segment in segments) <= SEGMENT_SIZE:
        return compute_digest([_compute_crc(segment) for segment in segments])
    with ThreadPoolExecutor(get_cpu_count(), "geosr-checksum") as pool:
        return compute_digest(list(pool.map(_compute_crc, segments)))


def _compute_crc(segment: ByteRange) -> int:
    crc = 0
    with open(segment.path, "rb") as file:
        file.seek(segment.start)
        for offset in range(segment.start, segment.stop, READ_SIZE):
            crc = crc32(file.read(min(READ_SIZE, segment.stop - offset)), crc)
    return crc
