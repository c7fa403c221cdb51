"""Cloud-optimized GeoTIFF output, assembled from blocks that are already compressed."""

from __future__ import annotations

import html
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import rasterio.shutil
from isal import isal_zlib
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile

from ..errors import OutputError, UsageError
from ..grid import Shape
from ..namespace import Array, get_array_namespace
from ..plan.plan import Plan
from .base import BlockParts, EncodedBlocks, Format
from .checksum import ChecksumField, find_checksum_offset, list_ranges_around_checksum
from .exif import build_photo_tags
from .pyramid import count_levels
from .tiff_layout import add_leader_and_trailer, insert_tags, write_cog
from .tiff_tags import FieldType, Tag, TiffField, TiffReader
from .tiff_template import create_template, is_geotiff_crs

MAX_CODEC_LEVELS = {"DEFLATE": 12, "ZSTD": 22}  # the codecs that geosr runs itself
COMPRESSION_CODES = {"DEFLATE": 8, "ZSTD": 50000}
NO_PREDICTOR, HORIZONTAL_PREDICTOR, FLOAT_PREDICTOR = 1, 2, 3
MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**27  # leaves room for the header and the coarsest overviews
MIN_DRY_RUN_PIXELS = 2048**2  # a smaller output reaches `assemble`, and any error in its metadata, within seconds
GDAL_CACHE_BYTES = 256 << 20
FIRST_PASS_NAME = "first-pass.partial.tif"


@dataclass(frozen=True)
class CogFormat(Format):
    codec: str = "DEFLATE"
    level: int | None = None  # None selects the fastest level that compresses well
    bigtiff: bool = False
    predictor: bool = True
    second_pass_options: tuple[tuple[str, str], ...] = ()  # if any, GDAL's COG driver rewrites the file with them

    @property
    def media_type(self) -> str:
        return "image/tiff; application=geotiff; profile=cloud-optimized"

    @property
    def disk_copy_count(self) -> int:
        return 3 if self.second_pass_options else 2

    def with_creation_options(self, gdal_options: Mapping[str, str]) -> CogFormat:
        options = {name.upper(): str(value) for name, value in gdal_options.items()}
        codec = options.get("COMPRESS", "DEFLATE").upper()
        bigtiff = options.get("BIGTIFF", "IF_NEEDED").upper()
        is_single_pass = (
            options.keys() <= {"COMPRESS", "LEVEL", "BIGTIFF"}
            and codec in MAX_CODEC_LEVELS
            and bigtiff in ("YES", "IF_NEEDED", "IF_SAFER")
        )
        if is_single_pass:
            return CogFormat(codec, _parse_level(options.get("LEVEL"), codec), bigtiff == "YES")
        block_size = options.get("BLOCKSIZE")
        if block_size is not None and not re.fullmatch(r"0*[1-9][0-9]*", block_size):  # GDAL would abort the process
            raise UsageError(f"--co BLOCKSIZE must be a positive integer, not {block_size!r}.")
        defaults = {"COMPRESS": codec, "BIGTIFF": "IF_SAFER", "NUM_THREADS": "ALL_CPUS"}
        if codec in ("DEFLATE", "ZSTD", "LZW"):
            defaults["PREDICTOR"] = "YES"
        return CogFormat(second_pass_options=tuple((defaults | options).items()))

    def count_levels(self, shape: Shape) -> int:
        return count_levels(shape)

    def apply_predictor(self, blocks: Array) -> Array:
        """Apply TIFF's horizontal differencing to integers. The predictor for floats is part of `compress_block`."""
        dtype = np.dtype(str(blocks.dtype).removeprefix("torch."))
        if dtype.kind not in "iu" or not self._uses_predictor(dtype):
            return blocks
        xp = get_array_namespace(blocks)
        signed = blocks.view(getattr(xp, f"int{8 * dtype.itemsize}"))  # torch cannot subtract uint16
        differences = xp.empty(signed.shape, dtype=signed.dtype, device=signed.device)
        xp.subtract(signed[..., 1:], signed[..., :-1], out=differences[..., 1:])
        differences[..., 0] = signed[..., 0]
        return differences

    def compress_block(self, block: np.ndarray) -> BlockParts:
        return add_leader_and_trailer(self._compress_bytes(np.ascontiguousarray(block)))

    def _compress_bytes(self, block: np.ndarray) -> bytes:
        if block.dtype == bool:
            return isal_zlib.compress(np.packbits(block).tobytes())
        if block.dtype.kind == "f" and self._uses_predictor(block.dtype):
            block = imagecodecs.floatpred_encode(block, axis=-1)
        content = cast(bytes, block)
        if self.codec == "ZSTD":
            return bytes(imagecodecs.zstd_encode(content, level=self.level or 1))
        if self.level:
            return bytes(imagecodecs.deflate_encode(content, level=self.level))
        return isal_zlib.compress(content, 1)  # twice as fast as libdeflate's level 1, and 4% larger

    def _uses_predictor(self, dtype: np.dtype) -> bool:
        return self.predictor and (dtype.kind == "f" or dtype.itemsize < 8)

    def validate_plan(self, plan: Plan, tags: dict[str, str]) -> None:
        crs = plan.output_grid.grid.crs
        if crs and not is_geotiff_crs(crs):
            raise OutputError("GeoTIFF cannot hold this scene's CRS; write to a .zarr instead.")
        if not self.second_pass_options and plan.window.area < MIN_DRY_RUN_PIXELS:
            return
        with create_template(plan, tags) as template:
            if self.second_pass_options:
                self._validate_second_pass(template)

    def assemble_file(self, plan: Plan, tags: dict[str, str], blocks: EncodedBlocks, path: Path) -> None:
        with create_template(plan, tags) as template:
            ifd = TiffReader(BytesIO(template.read())).read_ifd()
        ifd[Tag.COMPRESSION] = TiffField.from_values(FieldType.SHORT, COMPRESSION_CODES[self.codec])
        ifd[Tag.PREDICTOR] = TiffField.from_values(FieldType.SHORT, self._select_predictor(np.dtype(plan.dtype)))
        photo_tags = build_photo_tags(plan)
        is_bigtiff = self.bigtiff or sum(blocks.sizes.values()) > MAX_CLASSIC_TIFF_BYTES
        first_pass_path = path.with_name(FIRST_PASS_NAME) if self.second_pass_options else path
        write_cog(plan, photo_tags | ifd, blocks, is_bigtiff, first_pass_path)
        if self.second_pass_options:
            self._run_second_pass(first_pass_path, path)
            if photo_tags:  # GDAL does not copy EXIF
                insert_tags(path, photo_tags)

    def read_tags(self, path: Path) -> dict[str, str]:
        with path.open("rb") as file:
            reader = TiffReader(file)
            field = reader.read_ifd(tags=[Tag.GDAL_METADATA]).get(Tag.GDAL_METADATA)
            if reader.is_truncated():
                raise ValueError(f"{path} is truncated.")
        if field is None:
            return {}
        try:
            items = ElementTree.fromstring(field.values.tobytes().rstrip(b"\0").decode(errors="replace"))
        except ElementTree.ParseError as error:
            raise ValueError(f"{path} has invalid GDAL metadata ({error}).") from None
        return {item.get("name", ""): html.unescape(item.text or "") for item in items}  # GDAL escapes values twice

    def locate_checksum(self, path: Path) -> ChecksumField:
        with path.open("rb") as file:
            field = TiffReader(file).read_ifd(tags=[Tag.GDAL_METADATA])[Tag.GDAL_METADATA]
        offset = field.file_offset + find_checksum_offset(field.values.tobytes())
        return ChecksumField(path, offset, list_ranges_around_checksum(path, offset))

    def _select_predictor(self, dtype: np.dtype) -> int:
        if not self._uses_predictor(dtype):
            return NO_PREDICTOR
        return FLOAT_PREDICTOR if dtype.kind == "f" else HORIZONTAL_PREDICTOR

    def _validate_second_pass(self, template: MemoryFile) -> None:
        with MemoryFile(ext=".tif") as destination, _capture_gdal_warnings() as warnings:
            error = self._copy_with_gdal(template.name, destination.name, NUM_THREADS="1")  # threads hide errors
        if error or warnings:
            raise UsageError(f"GDAL rejects the --co options ({error or warnings[0].getMessage()}).")

    def _run_second_pass(self, source: Path, destination: Path) -> None:
        error = self._copy_with_gdal(str(source), str(destination))
        if not error:
            try:
                self.read_tags(destination)
            except (OSError, ValueError):  # GDAL reports no error when the disk fills up
                error = "the file is truncated"
        if error:
            raise OutputError(f"GDAL could not write the output with the --co options ({error}).")

    def _copy_with_gdal(self, source: str, destination: str, **overrides: str) -> str | None:
        """Copy a raster with GDAL's COG driver. Returns the error message, or None on success."""
        try:
            with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
                rasterio.shutil.copy(source, destination, driver="COG", **dict(self.second_pass_options) | overrides)
        except (RasterioError, CPLE_BaseError, SystemError) as error:
            return str(error).strip(". \n")
        return None


def _parse_level(text: str | None, codec: str) -> int | None:
    if not text:
        return None
    if not (text.isdecimal() and 1 <= int(text) <= MAX_CODEC_LEVELS[codec]):
        raise UsageError(f"--co LEVEL must be from 1 to {MAX_CODEC_LEVELS[codec]} for {codec}, not {text!r}.")
    return int(text)


@contextmanager
def _capture_gdal_warnings() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that collects GDAL's warnings. An unknown creation option is only a warning."""
    handler, logger = BufferingHandler(1000), logging.getLogger("rasterio")
    handler.setLevel(logging.WARNING)
    previous_level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))  # the root logger's level may be higher
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
