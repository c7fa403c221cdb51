"""A scene and its bands, as immutable data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..errors import InputError
from ..grid import Grid, Placement, Window

BandKind = Literal["continuous", "class", "alpha"]
# Besides nodata, a band can be masked by an alpha band, by a mask that its source's bands share, or by its own mask.
MaskKind = Literal["none", "alpha", "shared", "own"]
IDENTITY_PLACEMENT = Placement()


class PixelSource(Protocol):
    """The storage of a band's pixels, such as a file or an array. Band indexes start at 1."""

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        """Return the stored values of the bands at `indexes`, with shape (bands, rows, columns)."""

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        """Return a boolean (rows, columns) array that is True where the mask of band `index` marks valid pixels."""


class Collar(NamedTuple):
    """The fill around the imaged area, if its value also occurs as data and so cannot be the nodata value."""

    value: float
    indexes: tuple[int, ...]  # a pixel can belong to the collar only if all of these bands equal `value`


@dataclass(frozen=True, eq=False)
class Band:
    """The location and metadata of one band. Bands are compared and hashed by identity."""

    source: PixelSource
    index: int  # in `source`, from 1
    grid: Grid
    dtype: str
    name: str | None = None
    role: str | None = None  # the sensor-independent meaning of the name, such as "red", "swir16" or "scl"
    kind: BandKind = "continuous"
    colour: str = "undefined"  # GDAL's colour interpretation
    nodata: float | None = None
    saturated: float | None = None  # a flag value, which is copied to the output and excluded from interpolation
    mask: MaskKind = "none"
    alpha_index: int = 0  # the index of the alpha band in `source`, or 0 if there is none
    collar: Collar | None = None  # defines the "shared" mask if `source` has no mask
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    reflectance: bool = False  # whether value * scale + offset is known to be reflectance
    units_conflict: str = ""  # why `scale` and `offset` are unreliable, if they are
    native_placement: Placement = IDENTITY_PLACEMENT  # the original grid of a band that was upsampled to `grid`
    is_auxiliary: bool = False  # whether the band is omitted unless --bands selects it
    tags: dict[str, str] = field(default_factory=dict)
    palette: dict[int, tuple[int, ...]] | None = None

    @property
    def label(self) -> str:
        """The band's name, or its index if it has no name, for messages."""
        return self.name or f"band {self.index}"

    @property
    def has_scaling(self) -> bool:
        """Whether `scale` and `offset` differ from the identity."""
        return (self.scale, self.offset) != (1, 0)


@dataclass(frozen=True)
class Scene:
    """The bands of one input, on one or several grids, with their metadata."""

    name: str  # the stem of the output's file name
    location: str  # an absolute path, or a URL without credentials
    bands: tuple[Band, ...]
    sensor: str | None = None
    files: tuple[str, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    xmp: str = ""
    has_user_units: bool = False  # whether the user set the units, which are then not checked against the pixels
    notes: tuple[str, ...] = ()  # messages that tell the user what was inferred
    missing_files: dict[str, str] = field(default_factory=dict)  # by role: files that the product lists but lacks

    def find_band(self, role: str) -> Band | None:
        """Return the first band with `role`, or None."""
        return next((band for band in self.bands if band.role == role), None)

    def with_bands(self, bands: Iterable[Band], *notes: str) -> Scene:
        """Return a copy that has `bands` instead of its own, with `notes` appended."""
        return replace(self, bands=tuple(bands), notes=self.notes + notes)

    def with_notes(self, *notes: str) -> Scene:
        """Return a copy with `notes` appended."""
        return replace(self, notes=self.notes + notes)

    def replace_bands(self, replacements: Mapping[Band, Band], *notes: str) -> Scene:
        """Return a copy in which each key of `replacements` is replaced by its value, with `notes` appended."""
        return self.with_bands((replacements.get(band, band) for band in self.bands), *notes)

    def get_current_band(self, band: Band) -> Band:
        """Return this scene's version of `band`, which may come from an earlier copy of the scene."""
        return self._bands_by_source_and_index[band.source, band.index]

    @cached_property
    def _bands_by_source_and_index(self) -> dict[tuple[PixelSource, int], Band]:
        return {(band.source, band.index): band for band in self.bands}


def get_finest_grid(bands: Iterable[Band]) -> Grid:
    """Return the first grid with the smallest pixel area, compared to four significant digits."""
    return min((band.grid for band in bands), key=lambda grid: float(f"{grid.pixel_area:.4g}"))


def get_placement(band: Band, grid: Grid) -> Placement:
    """Return the position of the band's grid on `grid`, or raise `InputError` if the two are not aligned."""
    placement = band.grid.find_placement_on(grid)
    if placement is None:
        raise InputError(
            f"{band.label} does not line up with the other bands: its CRS, origin or pixel size differs. "
            "Upscale it separately, or exclude it with --bands."
        )
    return placement
