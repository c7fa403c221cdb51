"""A file of compressed blocks: their bytes, an index of them, and a footer with the index offset and a checksum."""

import struct
from collections.abc import Iterable
from pathlib import Path

import msgspec
from isal.isal_zlib import crc32

from ..files import write_atomically
from ..output.blocks import BlockEntry, BlockKey

FOOTER = struct.Struct("<QI")
READ_SIZE = 1 << 22
IndexEntries = list[tuple[BlockKey, int, int]]  # key, offset and size


def write_chunk_file(path: Path, blocks: Iterable[BlockEntry]) -> None:
    # The file is not synced: after a power failure, the checksum shows whether it reached the disk.
    with write_atomically(path, durable=False) as temporary_path, temporary_path.open("wb") as file:
        entries, offset, checksum = [], 0, 0
        for key, parts in blocks:
            entries.append((key, offset, sum(map(len, parts))))
            for part in parts:
                offset, checksum = offset + file.write(part), crc32(part, checksum)
        index = msgspec.msgpack.encode(entries)
        file.write(index + FOOTER.pack(offset, crc32(index, checksum)))


def read_chunk_index(path: Path) -> IndexEntries:
    with path.open("rb") as file:
        file.seek(-FOOTER.size, 2)
        index_offset, _ = FOOTER.unpack(file.read())
        file.seek(index_offset)
        return msgspec.msgpack.decode(file.read()[: -FOOTER.size], type=IndexEntries)


def is_chunk_file_intact(path: Path) -> bool:
    """Return True if `path` exists and matches its checksum."""
    try:
        with path.open("rb") as file:
            content_size, checksum = file.seek(-FOOTER.size, 2), 0
            _, expected_checksum = FOOTER.unpack(file.read())
            file.seek(0)
            for offset in range(0, content_size, READ_SIZE):
                checksum = crc32(file.read(min(content_size - offset, READ_SIZE)), checksum)
    except OSError:
        return False
    return content_size > 0 and checksum == expected_checksum
