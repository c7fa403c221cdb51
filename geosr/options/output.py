"""The options that select which files are written, and in what format."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import UsageError
from .flag_spec import OUTPUT_PANEL, REGION_PANEL, declare_option

# The creation options with which GDAL's COG driver reprojects its input.
REPROJECTING_CREATION_OPTIONS = {"TARGET_SRS", "RES", "EXTENT", "TILING_SCHEME"}


def _parse_creation_options(arguments: list[str]) -> dict[str, str]:
    creation_options = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if not (key and value):
            raise UsageError(f"--co takes KEY=VALUE, not {argument!r}.")
        creation_options[key] = value
    return creation_options


@dataclass(frozen=True)
class OutputOptions:
    """Which files are written, and in what format. The constructor raises `UsageError` for invalid values."""

    output: str | None = declare_option(
        None,
        OUTPUT_PANEL,
        "A .tif, .zarr, .png or .jpg path, or a directory ending in /.",
        "-o",
        metavar="PATH",
        default_text="next to the input",
    )
    creation_options: Mapping[str, str] | None = declare_option(
        None,
        OUTPUT_PANEL,
        "A creation option of GDAL's COG driver.",
        "--co",
        metavar="KEY=VALUE",
        cli_type=list[str],
        parse=_parse_creation_options,
    )
    each: str | None = declare_option(
        None, REGION_PANEL, "Write one output for each feature of --aoi, named by this attribute.", metavar="FIELD"
    )
    overwrite: bool = declare_option(False, OUTPUT_PANEL, "Replace an existing output once the new one is complete.")
    uncertainty: bool = declare_option(False, OUTPUT_PANEL, "Also write each pixel's expected error.")
    stac: bool = declare_option(False, OUTPUT_PANEL, "Also write a STAC item.")

    def __post_init__(self) -> None:
        reprojecting_keys = self.gdal_options.keys() & REPROJECTING_CREATION_OPTIONS
        if reprojecting_keys and (self.uncertainty or self.stac):
            raise UsageError(
                f"--co {min(reprojecting_keys)} changes the output grid, so it cannot be used with --uncertainty "
                "or --stac."
            )

    @property
    def gdal_options(self) -> dict[str, str]:
        """`creation_options` as GDAL takes them: upper-case keys and string values."""
        return {key.upper(): str(value) for key, value in (self.creation_options or {}).items()}
