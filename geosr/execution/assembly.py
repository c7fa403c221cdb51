"""Assembly of an output file from its chunk files. Only the overviews coarser than a chunk are encoded here."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..output.base import BlockDestinations, Output
from ..output.blocks import BlockEncoder, BlockKey
from .chunk_file import read_chunk_index, write_chunk_file
from .chunks import Chunks

BLOCKS_PER_TASK = 64


class BlockLocation(NamedTuple):
    path: Path
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


class BlockCopy(NamedTuple):
    source: BlockLocation
    destination_path: Path
    destination_offset: int


class StoredBlocks:
    """The compressed blocks of one output, in their chunk files."""

    def __init__(self, locations: dict[BlockKey, BlockLocation], pool: Executor) -> None:
        self.pool = pool
        self.locations = {(key.block, key.plane): value for key, value in locations.items() if not key.is_downsampled}
        self.sizes = {key: location.size for key, location in self.locations.items()}

    def copy_to(self, destinations: BlockDestinations) -> None:
        """Copy on every thread, since after the last chunk nothing else remains to overlap with."""
        copies_by_source = defaultdict(list)
        for key, destination in destinations.items():
            copies_by_source[self.locations[key].path].append(BlockCopy(self.locations[key], *destination))
        tasks = [
            copies[start : start + BLOCKS_PER_TASK]
            for copies in copies_by_source.values()
            for start in range(0, len(copies), BLOCKS_PER_TASK)
        ]
        list(self.pool.map(_copy_blocks, tasks))


def _copy_blocks(copies: Sequence[BlockCopy]) -> None:
    """Copy blocks that come from one chunk file, through one buffer."""
    buffer = memoryview(bytearray(max(copy.source.size for copy in copies)))
    with copies[0].source.path.open("rb") as source_file:
        for path, file_copies in groupby(copies, lambda copy: copy.destination_path):
            with path.open("r+b") as destination_file:
                for source, _, destination_offset in file_copies:
                    source_file.seek(source.offset)
                    if source_file.readinto(content := buffer[: source.size]) != source.size:
                        raise OSError(f"{source.path} is truncated")
                    destination_file.seek(destination_offset)
                    destination_file.write(content)


def assemble_output(chunks: Chunks, output: Output, pool: Executor) -> None:
    """Write `output` to its temporary path in the directory of `chunks`."""
    chunks.check_directory()

    def read_locations(path: Path) -> dict[BlockKey, BlockLocation]:
        entries = read_chunk_index(path)
        return {key: BlockLocation(path, offset, size) for key, offset, size in entries if key.role == output.role}

    locations: dict[BlockKey, BlockLocation] = {}
    for chunk in chunks:
        locations |= read_locations(chunks.get_path(chunk))
    if downsampled_keys := [key for key in locations if key.is_downsampled]:
        encoder, overviews_path = BlockEncoder(output), chunks.directory / f"{output.role}.overviews"
        entries = (entry for key in downsampled_keys for entry in encoder.merge_chunk(key, locations[key].read_bytes()))
        write_chunk_file(overviews_path, entries)
        locations |= read_locations(overviews_path)
    output.format.assemble_file(
        output.plan, output.tags, StoredBlocks(locations, pool), chunks.get_assembly_path(output)
    )
