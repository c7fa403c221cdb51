"""PNG and JPEG output, which GDAL copies row by row from a temporary COG."""

import json
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from ..errors import OutputError
from ..grid import Shape
from ..io.raster import suppress_georeferencing_warning
from ..namespace import Array
from ..plan.plan import Plan
from .base import BlockParts, EncodedBlocks, Format
from .checksum import CHECKSUM_PLACEHOLDER, ByteRange, ChecksumField, find_checksum_offset
from .cog import FIRST_PASS_NAME, CogFormat
from .pam import get_pam_path
from .rgb_metadata import (
    PNG_CRC_SIZE,
    Georeferencing,
    format_comment,
    format_comment_placeholder,
    has_other_georeferencing,
    is_image_truncated,
    read_comment,
    replace_comment,
)
from .source_tags import build_source_tags

MAX_IMAGE_SIZES = {"PNG": 1_000_000, "JPEG": 65_500}  # pixels per side that libpng and libjpeg accept
CREATION_OPTIONS = {"PNG": {"ZLEVEL": 3}, "JPEG": {"QUALITY": 92}}
VRT_SOURCE_BANDS = {"Red": "1", "Green": "2", "Blue": "3", "Alpha": "mask,1"}
MIN_CACHE_BYTES = 64 << 20
CACHE_BYTES_PER_COLUMN = 4096  # enough for one row of blocks in every band


@dataclass(frozen=True)
class RgbImageFormat(Format):
    driver: str  # PNG or JPEG

    is_rgb_only = True

    @property
    def media_type(self) -> str:
        return f"image/{self.driver.lower()}"

    @property
    def disk_copy_count(self) -> int:
        return 3

    def count_levels(self, shape: Shape) -> int:
        return CogFormat().count_levels(shape)

    def apply_predictor(self, blocks: Array) -> Array:
        return CogFormat().apply_predictor(blocks)

    def compress_block(self, block: np.ndarray) -> BlockParts:
        return CogFormat().compress_block(block)

    def validate_plan(self, plan: Plan, tags: dict[str, str]) -> None:
        CogFormat().validate_plan(plan, tags)
        grid, max_size = plan.grid, MAX_IMAGE_SIZES[self.driver]
        if grid.transform is None and (grid.gcps or grid.rpcs):
            raise OutputError(f"{self.driver} cannot hold control points or RPCs; write to a .tif instead.")
        if max(grid.shape) > max_size:
            raise OutputError(
                f"{self.driver} is limited to {max_size} pixels per side, and the output has {max(grid.shape)}; "
                "use --bounds, or write to a .tif."
            )

    def assemble_file(self, plan: Plan, tags: dict[str, str], blocks: EncodedBlocks, path: Path) -> None:
        cog_path = path.with_name(FIRST_PASS_NAME)
        vrt_path = cog_path.with_suffix(".vrt")
        CogFormat().assemble_file(plan, {}, blocks, cog_path)
        ElementTree(self._build_vrt(plan, cog_path.name)).write(vrt_path)
        comment = format_comment(tags, plan.grid)
        # rasterio converts creation options to uppercase, so the comment replaces a placeholder afterwards.
        options = {"COMMENT": format_comment_placeholder(len(comment)), **CREATION_OPTIONS[self.driver]}
        cache_bytes = MIN_CACHE_BYTES + CACHE_BYTES_PER_COLUMN * plan.window.shape[1]
        try:
            with suppress_georeferencing_warning(), rasterio.Env(GDAL_PAM_ENABLED=False, GDAL_CACHEMAX=cache_bytes):
                rasterio.shutil.copy(vrt_path, path, driver=self.driver, **options)
        except (RasterioError, CPLE_BaseError) as error:
            raise OutputError(f"GDAL could not write the {self.driver} ({error}); write to a .tif instead.") from None
        replace_comment(path, comment.encode(), is_png=self.driver == "PNG")

    def read_tags(self, path: Path) -> dict[str, str]:
        _, comment = read_comment(path)
        if is_image_truncated(path):
            raise ValueError(f"{path} is truncated.")
        return json.loads(comment)

    def locate_checksum(self, path: Path) -> ChecksumField:
        comment_offset, comment = read_comment(path)
        comment_end = comment_offset + len(comment)
        offset = comment_offset + find_checksum_offset(comment)
        # The CRC after a PNG's comment depends on the checksum, so it is excluded. A JPEG uses the same ranges.
        covered_ranges = [
            ByteRange(str(path), offset + len(CHECKSUM_PLACEHOLDER), comment_end),
            ByteRange(str(path), 0, offset),
            ByteRange(str(path), comment_end + PNG_CRC_SIZE, path.stat().st_size),
        ]
        return ChecksumField(path, offset, covered_ranges)

    def write_checksum(self, path: Path) -> None:
        super().write_checksum(path)
        if self.driver == "PNG":
            _, comment = read_comment(path)
            replace_comment(path, comment, is_png=True)

    def list_sidecars(self, path: Path) -> list[Path]:
        """Return the world file, which most viewers read, and GDAL's PAM file, which also holds the CRS."""
        world_file_suffix = f".{path.suffix[1]}{path.suffix[-1]}w".lower()
        return [path.with_suffix(world_file_suffix), get_pam_path(path)]

    def build_missing_sidecars(self, path: Path) -> dict[Path, str]:
        georeferencing = Georeferencing.from_tags(self.read_tags(path))
        if georeferencing is None:
            return {}
        world_file_path, pam_path = self.list_sidecars(path)
        texts = {world_file_path: georeferencing.format_world_file(), pam_path: georeferencing.format_pam_file()}
        return {sidecar_path: text for sidecar_path, text in texts.items() if not sidecar_path.exists()}

    def has_modified_sidecars(self, path: Path) -> bool:
        return has_other_georeferencing(path, Georeferencing.from_tags(self.read_tags(path)))

    def _build_vrt(self, plan: Plan, cog_name: str) -> Element:
        """Return a VRT of the COG. The mask is a PNG's alpha band, or a JPEG's mask band, which only GDAL reads."""
        height, width = plan.window.shape
        dataset = Element("VRTDataset", rasterYSize=str(height), rasterXSize=str(width))
        metadata = SubElement(dataset, "Metadata")
        for name, value in build_source_tags(plan).items():
            if name.startswith("EXIF_") and value.isprintable():
                SubElement(metadata, "MDI", key=name).text = value
        for color, source_band in VRT_SOURCE_BANDS.items():
            is_mask_band = color == "Alpha" and self.driver == "JPEG"
            parent = SubElement(dataset, "MaskBand") if is_mask_band else dataset
            band = SubElement(parent, "VRTRasterBand", dataType="Byte")
            SubElement(band, "ColorInterp").text = color
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename", relativeToVRT="1").text = cog_name
            SubElement(source, "SourceBand").text = source_band
        return dataset
