"""Opening of a remote raster together with its sidecar files: world file, .aux.xml, mask and header.

An HTTP server has no directory listing, so each possible sidecar is requested.
"""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import rasterio

from ..errors import InputError, ReadError, UnrecognizedFormatError
from ..scene.bands import Band, Scene
from .location import get_file_name, is_remote
from .pages import open_with_pages
from .raster import RasterFile, suppress_georeferencing_warning
from .raster_metadata import open_raster
from .remote import fetch_metadata
from .retry import call_with_retries, map_concurrently

HEADERLESS_SUFFIXES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg")  # formats without a .hdr or .prj file
SIDECAR_BAND_ATTRIBUTES = ("name", "nodata", "scale", "offset", "unit")


def open_with_sidecars(location: str) -> Scene:
    """Return the scene of the raster at `location`, including the metadata in its sidecar files."""
    source = RasterFile(location)
    # GDAL finds local sidecars itself. Opening an inaccessible URL raises the error that explains the failure.
    if not is_remote(location) or not _is_accessible(source):
        return open_with_pages(source)
    sidecar_urls = _find_sidecars(location)
    if sidecar_urls and "?" in location:
        return _apply_downloaded_sidecars(open_with_pages(source), sidecar_urls)
    return open_with_pages(replace(source, sidecar_suffixes=tuple(sidecar_urls)))


def _find_sidecars(url: str) -> dict[str, str]:
    """Return the URLs of the existing sidecar files of `url`, by suffix.

    The concurrent requests also fill GDAL's cache. GDAL itself would make them sequentially while holding the GIL.
    """
    candidates = _list_candidate_urls(url)
    are_accessible = map_concurrently(_is_accessible, map(RasterFile, candidates.values()))
    return {suffix: candidates[suffix] for suffix, exists in zip(candidates, are_accessible, strict=True) if exists}


def _list_candidate_urls(url: str) -> dict[str, str]:
    """Return the URL that each sidecar file of `url` would have, by the suffix that follows the raster's stem."""
    base_url, separator, query = url.partition("?")
    suffix = get_file_name(url).suffix
    if len(suffix) < 3 or not base_url.endswith(suffix) or suffix.lower() == ".vrt":
        return {}
    world_file_suffixes = [f".{suffix[1]}{suffix[-1]}w".lower(), f"{suffix}w".lower(), ".wld"]  # .tfw, .tifw, .wld
    sidecar_suffixes = [f"{suffix}.aux.xml", f"{suffix}.msk", *world_file_suffixes]
    if suffix.lower() not in HEADERLESS_SUFFIXES:
        sidecar_suffixes += [".hdr", f"{suffix}.hdr", ".prj"]
    stem_url = base_url.removesuffix(suffix)
    return {sidecar_suffix: f"{stem_url}{sidecar_suffix}{separator}{query}" for sidecar_suffix in sidecar_suffixes}


def _is_accessible(source: RasterFile) -> bool:
    """Return True if the server delivers `source`, in any format. Raises `ReadError` if all retries fail."""

    def probe_file(bypass_cache: bool) -> bool:
        try:
            with source.open(bypass_cache):
                return True
        except UnrecognizedFormatError:  # most sidecars are not rasters
            return True
        except ReadError as error:
            if error.is_retryable:
                raise
            return False

    source.invalidate_stale_responses()
    return call_with_retries(probe_file)


def _apply_downloaded_sidecars(scene: Scene, sidecar_urls: dict[str, str]) -> Scene:
    """Return `scene` with the metadata of its sidecar files, which GDAL ignores when the URL has a query.

    Raises `InputError` if there is a mask or a header file, since those affect how pixels are read.
    """
    extensions = {os.path.splitext(suffix)[1] for suffix in sidecar_urls}
    if unsupported_extensions := extensions & {".msk", ".hdr"}:
        raise InputError(
            f"{scene.location} has a {min(unsupported_extensions)} file, which cannot be read from a URL with a query. "
            "Download both files."
        )
    sidecar_bands = _parse_sidecars(scene, sidecar_urls)
    first_band = scene.bands[0]
    embedded_grid, sidecar_grid = first_band.grid, sidecar_bands[0].grid
    grid = embedded_grid if embedded_grid.transform or embedded_grid.gcps else sidecar_grid
    grid = replace(grid, crs=sidecar_grid.crs or embedded_grid.crs)

    default_band = Band(first_band.source, 1, grid, first_band.dtype)
    bands = []
    for band, sidecar_band in zip(scene.bands, sidecar_bands, strict=True):
        overrides = {
            attribute: getattr(sidecar_band, attribute)
            for attribute in SIDECAR_BAND_ATTRIBUTES
            if getattr(sidecar_band, attribute) != getattr(default_band, attribute)
        }
        bands.append(replace(band, grid=grid, **overrides))
    return scene.with_bands(bands)


def _parse_sidecars(scene: Scene, sidecar_urls: dict[str, str]) -> tuple[Band, ...]:
    """Return the bands that GDAL reports for an empty local raster like `scene` next to copies of its sidecar files."""
    height, width = scene.bands[0].grid.shape
    profile = {"width": width, "height": height, "count": len(scene.bands), "dtype": scene.bands[0].dtype}
    with TemporaryDirectory() as directory, suppress_georeferencing_warning():
        empty_path = str(Path(directory, f"empty{get_file_name(scene.location).suffix}"))
        rasterio.open(empty_path, "w", driver="GTiff", sparse_ok=True, **profile).close()
        for suffix, url in sidecar_urls.items():
            Path(directory, f"empty{suffix}").write_bytes(fetch_metadata(url))
        return open_raster(empty_path).bands
