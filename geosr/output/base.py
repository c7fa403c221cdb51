"""The interface of an output format, and the description of one output file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Final, Literal, Protocol

import numpy as np

from ..errors import UsageError
from ..grid import Shape
from ..namespace import Array
from ..plan.plan import FLOAT_STORAGE, Plan
from ..scene.bands import Band
from .checksum import ChecksumField
from .pam import has_pam_overrides
from .provenance import Provenance
from .pyramid import Block

MASK: Final = "mask"
Plane = int | Literal["mask"]  # a band's index in the output, or its mask band
BlockParts = list[bytes]  # one compressed block; joining its parts would copy them while holding the GIL
BlockDestinations = Mapping[tuple[Block, Plane], tuple[Path, int]]  # an existing file, and an offset in it
RasterRole = Literal["data", "uncertainty"]


class EncodedBlocks(Protocol):
    """All compressed blocks of one output. A format chooses their destinations and never handles their bytes."""

    sizes: dict[tuple[Block, Plane], int]

    def copy_to(self, destinations: BlockDestinations, /) -> None: ...


class Format(ABC):
    """A file format. To add one, subclass this class and list it in `format_registry.FORMATS`."""

    is_rgb_only: ClassVar[bool] = False  # it holds three 8-bit bands and no measurements
    has_array_per_band: ClassVar[bool] = False

    @property
    @abstractmethod
    def media_type(self) -> str: ...

    @property
    def disk_copy_count(self) -> int:
        """The peak disk usage as a multiple of the output's size: the chunks, the output and any intermediate file."""
        return 2

    def with_creation_options(self, gdal_options: Mapping[str, str]) -> Format:
        """Return this format configured by `--co`. Raises UsageError for options that it does not accept."""
        if gdal_options:
            raise UsageError("--co applies only to GeoTIFF output, not to Zarr, PNG or JPEG.")
        return self

    @abstractmethod
    def count_levels(self, shape: Shape) -> int:
        """Return the number of resolution levels, including full resolution."""

    @abstractmethod
    def compress_block(self, block: np.ndarray) -> BlockParts:
        """Compress one plane of one block from `apply_predictor`. A boolean array is the mask."""

    def apply_predictor(self, blocks: Array) -> Array:
        """Do the part of encoding that a device can do, on an array whose last two axes are one block."""
        return blocks

    @abstractmethod
    def validate_plan(self, plan: Plan, tags: dict[str, str]) -> None:
        """Raise OutputError or UsageError, before any rendering, if `assemble` would fail."""

    @abstractmethod
    def assemble_file(self, plan: Plan, tags: dict[str, str], blocks: EncodedBlocks, path: Path) -> None:
        """Write the output to the local `path`."""

    @abstractmethod
    def read_tags(self, path: Path) -> dict[str, str]:
        """Return the tags of an existing file. Raises OSError or ValueError if it is truncated or malformed."""

    @abstractmethod
    def locate_checksum(self, path: Path) -> ChecksumField:
        """Return the position of the checksum in an output, and the bytes that it covers."""

    def write_checksum(self, path: Path) -> None:
        """Replace the checksum's placeholder in an assembled output."""
        self.locate_checksum(path).write_value()

    def list_sidecars(self, path: Path) -> list[Path]:
        """Return the paths of the sidecar files that geosr may write for the output at `path`."""
        return []

    def build_missing_sidecars(self, path: Path) -> dict[Path, str]:
        """Return the text of each sidecar that the existing output at `path` needs and does not have."""
        return {}

    def has_modified_sidecars(self, path: Path) -> bool:
        """Return True if a sidecar overrides the metadata of the output at `path`."""
        return has_pam_overrides(path)


@dataclass(frozen=True)
class Output:
    """One file to write: the pixels of a plan, or their uncertainty."""

    role: RasterRole
    path: Path
    format: Format
    provenance: Provenance
    plan: Plan  # with the bands, dtype and nodata of this file
    source_bands: tuple[Band, ...]  # the rendered band for each band of this file

    def derive_uncertainty(self, path: Path, file_format: Format) -> Output:
        """Return the output for the expected errors of this output's continuous bands."""
        source_bands = tuple(band for band in self.plan.bands if band.kind == "continuous")
        plan = replace(
            self.plan,
            bands=tuple(replace(band, offset=0.0, palette=None) for band in source_bands),
            has_mask_band=False,
            valid_mask=None,
            dtype=FLOAT_STORAGE.dtype,
            nodata=FLOAT_STORAGE.nodata,
        )
        provenance = self.provenance.derive_uncertainty(self.provenance.fingerprint)
        return Output("uncertainty", path, file_format, provenance, plan, source_bands)

    @property
    def tags(self) -> dict[str, str]:
        return self.provenance.to_tags()

    @property
    def planes(self) -> list[Plane]:
        band_indexes: list[Plane] = list(range(len(self.source_bands)))
        return [*band_indexes, MASK] if self.plan.has_mask_band else band_indexes
