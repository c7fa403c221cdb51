"""Assembly of a scene from one file per band, which is how most products are stored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ...errors import InputError
from ...io.raster_metadata import open_raster
from ...io.retry import map_concurrently
from ...scene import names
from ...scene.bands import Band, Scene

MAX_BANDS_PER_FILE = 2  # Copernicus Browser adds its data mask as a second band


@dataclass(frozen=True)
class BandFile:
    """The path of a band's file, and what the product's metadata states about the band."""

    name: str
    path: str
    nodata: float | None = None  # applies if the file declares none
    scale_offset: tuple[float, float] | None = None
    unit: str = ""  # empty for reflectance
    saturated: float | None = None


def assemble_scene(
    product: Scene, band_files: Iterable[BandFile], open_file: Callable[[str], Scene] = open_raster
) -> Scene:
    """Return `product`, which has no bands yet, with the bands of `band_files`.

    Bands are sorted by wavelength, with auxiliary bands last. Raises `InputError` if `band_files` is empty, or if a
    file is unreadable or has several bands.
    """
    band_files = sorted(band_files, key=lambda file: _get_wavelength_rank(file.name, product.sensor))
    if not band_files:
        first_missing = next(iter(product.missing_files.values()), None)
        detail = f" (first missing: {first_missing})" if first_missing else ""
        raise InputError(f"{product.location} has no band files{detail}.")
    rasters = map_concurrently(open_file, [file.path for file in band_files])  # each remote file costs a round trip
    bands = [_build_band(file, raster, product.sensor) for file, raster in zip(band_files, rasters, strict=True)]
    bands.sort(key=lambda band: band.is_auxiliary)
    raster_paths = tuple(path for raster in rasters for path in raster.files)
    return replace(product, bands=tuple(bands), files=product.files + raster_paths)


def apply_band_metadata(band: Band, band_file: BandFile) -> Band:
    """Return `band` with the nodata value, saturation value and units of `band_file`."""
    nodata = band_file.nodata if band.nodata is None else band.nodata
    band = replace(band, nodata=nodata, saturated=band_file.saturated)
    if band_file.scale_offset is None:
        return band
    scale, offset = band_file.scale_offset
    is_reflectance = band.role in names.OPTICAL_ROLES and not band_file.unit
    return replace(band, scale=scale, offset=offset, unit=band_file.unit, reflectance=is_reflectance)


def describe_ignored_rasters(file_names: Sequence[str]) -> tuple[str, ...]:
    """Return the scene's note about the rasters in a product that are not bands, or no note if there are none."""
    return (f"Not bands, and left out: {', '.join(file_names)}.",) if file_names else ()


def _get_wavelength_rank(band_name: str, sensor: str | None) -> int:
    role = names.resolve_role(band_name, sensor)
    spectral_roles = names.OPTICAL_ROLES + names.THERMAL_ROLES
    return spectral_roles.index(role) if role in spectral_roles else len(spectral_roles)


def _is_default_role(role: str, sensor: str | None) -> bool:
    """Return True if a band with `role` is upscaled when --bands is not given."""
    if role in names.SENTINEL2_10M + names.SENTINEL2_20M:
        return True
    if role == "coastal":
        return sensor != names.SENTINEL2  # where it is a 60 m band
    return sensor is None and not names.is_categorical_role(role)


def _build_band(band_file: BandFile, raster: Scene, sensor: str | None) -> Band:
    if len(raster.bands) > MAX_BANDS_PER_FILE:
        raise InputError(
            f"{raster.location} is named like a single band but has {len(raster.bands)} bands. "
            "Pass it as a separate input."
        )
    role = names.resolve_role(band_file.name, sensor)
    is_auxiliary = not _is_default_role(role, sensor)
    band = replace(raster.bands[0], name=band_file.name, role=role, colour="undefined", is_auxiliary=is_auxiliary)
    if len(raster.bands) == 2:
        band = replace(band, mask="alpha", alpha_index=2)
    return apply_band_metadata(band, band_file)
