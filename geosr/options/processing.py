"""The options that determine the output's pixels."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UsageError
from .flag_spec import INPUT_PANEL, MODEL_PANEL, REGION_PANEL, declare_list_option, declare_option
from .reading import SENSORS, Bounds, ReaderArguments, RegionSpec, parse_nodata, parse_sensor, parse_units

if TYPE_CHECKING:
    from ..scene.bands import Scene

MAX_SCALE = 32
TILE_SIZE_RANGE = (8, 1024)


@dataclass(frozen=True)
class Options:
    """The options that determine the output's pixels. The constructor raises `UsageError` for invalid values.

    The field names are stored in the `GEOSR_OPTIONS` tag of every output, so they must not change.
    """

    scale: int | float | str | Fraction | None = declare_option(
        None,
        MODEL_PANEL,
        "Scale factor relative to the finest band: 2, 3, 4, or any number from 1 such as 2.5 or 50/9.",
        "-s",
        metavar="N",
        default_text="the model's largest",
        cli_type=str,
    )
    resolution: float | None = declare_option(
        None, MODEL_PANEL, "Output pixel size in the units of the CRS, instead of --scale."
    )
    model: str | Path = declare_option(
        "default",
        MODEL_PANEL,
        "A name from `geosr models`, such as `default` or `fast`, a model file or a checkpoint.",
        "-m",
        metavar="MODEL",
        cli_type=str,
    )
    guide: str | Path = declare_option(
        "guided",
        MODEL_PANEL,
        "A guided or sharpening model, or `none` to use no higher-resolution band.",
        metavar="MODEL",
        cli_type=str,
    )
    sharpen_with: "str | Path | Scene | None" = declare_option(
        None,
        MODEL_PANEL,
        "A higher-resolution image of the same area, such as a panchromatic band.",
        metavar="RASTER",
        cli_type=str,
    )
    tile: int | None = declare_option(
        None, MODEL_PANEL, "Size of the network's tiles, in input pixels.", default_text="the model's"
    )
    overlap: int | None = declare_option(
        None, MODEL_PANEL, "Overlap of adjacent tiles, in input pixels.", default_text="the model's"
    )
    altitude: float | None = declare_option(
        None, MODEL_PANEL, "Altitude of the camera in metres.", default_text="from the photo's XMP"
    )

    bands: Sequence[str | int] | None = declare_list_option(
        INPUT_PANEL, "Bands to upscale, by name or by number from 1: B04,B03,B02.", "-b"
    )
    band_names: Sequence[str] | None = declare_list_option(INPUT_PANEL, "Names for the bands of an unlabelled stack.")
    units: str | None = declare_option(
        None, INPUT_PANEL, "Units of the pixel values: reflectance, dn, dn+1000, or SCALE,OFFSET.", metavar="UNITS"
    )
    sensor: str | None = declare_option(
        None,
        INPUT_PANEL,
        f"The sensor whose band numbers the input uses: {', '.join(SENSORS)}.",
        metavar="NAME",
        default_text="inferred",
    )
    nodata: float | str | None = declare_option(
        None,
        INPUT_PANEL,
        "The value of missing pixels, or `none`.",
        metavar="VALUE",
        default_text="declared or inferred",
        cli_type=str,
    )
    categorical: bool = declare_option(
        False, INPUT_PANEL, "The values are class codes: use nearest-neighbour resampling."
    )
    continuous: bool = declare_option(
        False, INPUT_PANEL, "The values are measurements, even if they look like class codes."
    )
    reflectance: bool = declare_option(False, INPUT_PANEL, "Write float32 reflectance instead of the input's units.")
    index: Sequence[str] | None = declare_list_option(
        INPUT_PANEL, "Write these spectral indices instead of bands: ndvi,ndre."
    )
    rgb: bool = declare_option(False, INPUT_PANEL, "Write an 8-bit RGB image: true colour, or the three --bands.")
    mask_clouds: bool = declare_option(
        False, INPUT_PANEL, "Set cloud and cloud shadow to nodata, using the product's cloud mask."
    )

    bounds: Bounds | None = declare_option(
        None, REGION_PANEL, "Process only this bounding box, in the scene's CRS.", metavar="W S E N"
    )
    geographic: bool = declare_option(False, REGION_PANEL, "The --bounds are in longitude and latitude.")
    aoi: str | Path | None = declare_option(
        None,
        REGION_PANEL,
        "Process only the bounding box of the features in this vector file.",
        metavar="FILE",
        cli_type=Path,
    )
    clip: bool = declare_option(False, REGION_PANEL, "Set pixels outside the region's polygons to nodata.")

    features: bool = False  # set by `geosr features`: output the network's feature maps on the input grid

    def __post_init__(self) -> None:
        self._validate_model_options()
        self._validate_band_options()
        self._validate_output_type()
        self._validate_region()
        _ = self.reader_arguments  # parses --units, --sensor and --nodata

    @property
    def scale_fraction(self) -> Fraction | None:
        """`scale` as an exact fraction, or None if it is not set."""
        if self.scale is None:
            return None
        try:
            fraction = Fraction(str(self.scale))
        except (ValueError, ZeroDivisionError):
            fraction = None
        if fraction is None or not 1 <= fraction <= MAX_SCALE:
            raise UsageError(
                f"--scale must be a number from 1 to {MAX_SCALE}, such as 4, 2.5 or 50/9, not {self.scale}."
            )
        return fraction

    @property
    def uses_guide_scale(self) -> bool:
        """Whether the resolution of the `sharpen_with` image determines the scale."""
        return self.sharpen_with is not None and self.scale is None and self.resolution is None

    @property
    def guide_location(self) -> str | None:
        """The path or URL of the `sharpen_with` image, or None if there is none."""
        if self.sharpen_with is None:
            return None
        if isinstance(self.sharpen_with, str | os.PathLike):
            return os.fspath(self.sharpen_with)
        return self.sharpen_with.location

    @property
    def reflectance_scaling(self) -> tuple[float, float] | None:
        """The scale and offset to reflectance that `units` specifies, or None if it is not set."""
        return None if self.units is None else parse_units(self.units)

    @property
    def region(self) -> RegionSpec | None:
        """The region to process, or None for the whole scene."""
        return RegionSpec(self.bounds, self.geographic, self.aoi) if self.bounds or self.aoi else None

    @property
    def reader_arguments(self) -> ReaderArguments:
        """The keyword arguments for `open_scene`."""
        return ReaderArguments(
            band_names=self.band_names,
            units=self.reflectance_scaling,
            sensor=None if self.sensor is None else parse_sensor(self.sensor),
            nodata=None if self.nodata is None else parse_nodata(self.nodata),
            categorical=self.categorical if self.categorical or self.continuous else None,
            area=self.region,
        )

    def _validate_model_options(self) -> None:
        if self.scale_fraction is not None and self.resolution is not None:
            raise UsageError("Use --scale or --resolution, not both.")
        for flag, value in (("--resolution", self.resolution), ("--altitude", self.altitude)):
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{flag} must be a positive number, not {value}.")
        min_tile_size, max_tile_size = TILE_SIZE_RANGE
        if self.tile is not None and not min_tile_size <= self.tile <= max_tile_size:
            raise UsageError(f"--tile must be from {min_tile_size} to {max_tile_size} pixels, not {self.tile}.")
        if self.overlap is not None and not 0 <= self.overlap <= (self.tile or max_tile_size) // 2:
            raise UsageError(f"--overlap must be from 0 to half of --tile, not {self.overlap}.")

    def _validate_band_options(self) -> None:
        for flag, items in (("--bands", self.bands), ("--band-names", self.band_names), ("--index", self.index)):
            if items is None:
                continue
            if isinstance(items, str) or not items or not all(str(item).strip() for item in items):
                raise UsageError(f"{flag} must be a list without empty entries.")
        for flag, names in (("--band-names", self.band_names), ("--index", self.index)):
            if names and len({name.lower() for name in names}) < len(names):
                raise UsageError(f"{flag} lists a name twice: {','.join(names)}.")
        if self.categorical and self.continuous:
            raise UsageError("Use --categorical or --continuous, not both.")

    def _validate_output_type(self) -> None:
        if sum(map(bool, (self.index, self.rgb, self.reflectance))) > 1:
            raise UsageError("Use only one of --index, --rgb and --reflectance.")
        if self.index and self.bands:
            raise UsageError("--index selects its own bands; omit --bands.")
        if self.rgb and self.bands and len(self.bands) != 3:
            raise UsageError(f"--rgb requires three --bands, for red, green and blue, not {len(self.bands)}.")

    def _validate_region(self) -> None:
        if self.clip and not self.region:
            raise UsageError("--clip requires a region; add --aoi.")
        if self.bounds and self.aoi:
            raise UsageError("Use --bounds or --aoi, not both.")
        if self.geographic and not self.bounds:
            raise UsageError("--geographic requires --bounds.")
        if self.bounds and not _are_valid_bounds(self.bounds, self.geographic):
            raise UsageError(f"--bounds must be WEST SOUTH EAST NORTH and enclose an area, not {self.bounds}.")


def _are_valid_bounds(bounds: Bounds, is_geographic: bool) -> bool:
    if len(bounds) != 4 or not all(map(math.isfinite, bounds)):
        return False
    west, south, east, north = bounds
    crosses_antimeridian = is_geographic and west > east
    return south < north and (west < east or crosses_antimeridian)
