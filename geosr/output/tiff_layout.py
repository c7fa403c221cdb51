"""The layout of a COG: GDAL's ghost area, all IFDs, then the blocks from the coarsest level to the finest."""

import math
import shutil
import struct
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ..files import write_atomically
from ..grid import BLOCK_SIZE, Shape, Window
from ..plan.plan import Plan
from .base import MASK, BlockParts, EncodedBlocks, Plane
from .pyramid import count_levels, iterate_blocks
from .tiff_tags import FieldType, Ifd, Tag, TiffField, TiffReader, serialize_header

OVERVIEW_TAGS = (  # the tags that an overview repeats from the full-resolution image
    Tag.BITS_PER_SAMPLE,
    Tag.COMPRESSION,
    Tag.PHOTOMETRIC,
    Tag.SAMPLES_PER_PIXEL,
    Tag.PREDICTOR,
    Tag.PLANAR_CONFIGURATION,
    Tag.COLOR_MAP,
    Tag.EXTRA_SAMPLES,
    Tag.SAMPLE_FORMAT,
    Tag.GDAL_NODATA,
)
# A transparency mask of one bit per pixel, compressed with DEFLATE.
MASK_TAG_VALUES = {Tag.BITS_PER_SAMPLE: 1, Tag.COMPRESSION: 8, Tag.PHOTOMETRIC: 4, Tag.SAMPLES_PER_PIXEL: 1}
SUBFILE_OVERVIEW, SUBFILE_MASK = 1, 4
LEADER_SIZE = TRAILER_SIZE = 4
STRUCTURAL_METADATA = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "  # the space lets GDAL change NO to YES
)
GHOST_AREA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(STRUCTURAL_METADATA), STRUCTURAL_METADATA)


class Subfile(NamedTuple):
    """One image of the TIFF: the bands or the mask at one overview level."""

    level: int
    planes: tuple[Plane, ...]


def add_leader_and_trailer(block: bytes) -> BlockParts:
    """Return a compressed block with the leader and trailer that the ghost area declares."""
    return [struct.pack("<I", len(block)), block, block[-TRAILER_SIZE:]]


def write_cog(plan: Plan, main_ifd: Ifd, encoded_blocks: EncodedBlocks, is_bigtiff: bool, path: Path) -> None:
    """Write a COG whose full-resolution image has the tags of `main_ifd`.

    Within a level, blocks are ordered by band, then row, then column.
    """
    shape = plan.window.shape
    ifds = {subfile: _build_ifd(shape, main_ifd, subfile, is_bigtiff) for subfile in _list_subfiles(plan)}
    offset = len(serialize_header(list(ifds.values()), GHOST_AREA, is_bigtiff))
    destinations = {}
    for subfile in sorted(ifds, key=lambda subfile: -subfile.level):
        ifd = ifds[subfile]
        for index, (plane, block) in enumerate(product(subfile.planes, iterate_blocks(shape, subfile.level))):
            size = encoded_blocks.sizes[block, plane]
            destinations[block, plane] = path, offset
            ifd[Tag.TILE_OFFSETS].values[index] = offset + LEADER_SIZE
            ifd[Tag.TILE_BYTE_COUNTS].values[index] = size - LEADER_SIZE - TRAILER_SIZE
            offset += size
    path.write_bytes(serialize_header(list(ifds.values()), GHOST_AREA, is_bigtiff))
    encoded_blocks.copy_to(destinations)


def insert_tags(path: Path, tags: Ifd) -> None:
    """Add `tags` to the first IFD of a COG that GDAL wrote.

    The blocks are shifted to make room, because tags after them would break the COG layout.
    """
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        ifd_offsets = [page.offset for page in tiff.pages]
        block_offsets = [offset - LEADER_SIZE for page in tiff.pages for offset in page.dataoffsets if offset]
        data_offset = min(block_offsets, default=tiff.filehandle.size)
    with (
        write_atomically(path, durable=False) as temporary_path,
        path.open("rb") as source,
        temporary_path.open("wb") as destination,
    ):
        reader = TiffReader(source)
        ifds = [reader.read_ifd(offset) for offset in ifd_offsets]
        ifds[0] = tags | ifds[0]
        ghost_offset = source.seek(16 if reader.is_bigtiff else 8)
        ghost_area = source.read(max(ifd_offsets[0] - ghost_offset, 0))
        shift = len(serialize_header(ifds, ghost_area, reader.is_bigtiff)) - data_offset
        for ifd in ifds:
            offsets = ifd[Tag.TILE_OFFSETS].values
            offsets[:] = [offset + shift if offset else 0 for offset in offsets.tolist()]  # 0 marks a sparse block
        destination.write(serialize_header(ifds, ghost_area, reader.is_bigtiff))
        source.seek(data_offset)
        shutil.copyfileobj(source, destination)


def _list_subfiles(plan: Plan) -> list[Subfile]:
    """Return the images in GDAL's order of IFDs: the bands, the mask, the bands' overviews, the mask's overviews."""
    plane_groups: list[tuple[Plane, ...]] = [tuple(range(len(plan.bands)))]
    if plan.has_mask_band:
        plane_groups.append((MASK,))
    overview_levels = range(1, count_levels(plan.window.shape))
    overviews = [Subfile(level, planes) for planes in plane_groups for level in overview_levels]
    return [Subfile(0, planes) for planes in plane_groups] + overviews


def _build_ifd(shape: Shape, main_ifd: Ifd, subfile: Subfile, is_bigtiff: bool) -> Ifd:
    """Return the IFD of `subfile`, with zeros as its tile offsets and byte counts."""
    is_mask, is_overview = MASK in subfile.planes, subfile.level > 0
    ifd: Ifd
    if is_mask:
        ifd = {tag: TiffField.from_values(FieldType.SHORT, value) for tag, value in MASK_TAG_VALUES.items()}
    else:
        ifd = {tag: field for tag, field in main_ifd.items() if not is_overview or tag in OVERVIEW_TAGS}
    window = Window.from_shape(shape).scale_down(1 << subfile.level)
    layout_values = {
        Tag.NEW_SUBFILE_TYPE: SUBFILE_OVERVIEW * is_overview + SUBFILE_MASK * is_mask,
        Tag.IMAGE_LENGTH: window.shape[0],
        Tag.IMAGE_WIDTH: window.shape[1],
        Tag.TILE_WIDTH: BLOCK_SIZE,
        Tag.TILE_LENGTH: BLOCK_SIZE,
    }
    for tag, value in layout_values.items():
        ifd[tag] = TiffField.from_values(FieldType.LONG, value)
    zeros = [0] * len(subfile.planes) * math.prod(window.scale_down(BLOCK_SIZE).shape)
    ifd[Tag.TILE_OFFSETS] = TiffField.from_values(FieldType.LONG8 if is_bigtiff else FieldType.LONG, *zeros)
    ifd[Tag.TILE_BYTE_COUNTS] = TiffField.from_values(FieldType.LONG, *zeros)
    return ifd
