"""Sentinel-2 L1C and L2A in ESA's EOPF Zarr layout, as a directory, a zip archive or a URL."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from ...errors import InputError, ReadError, require_extra
from ...grid import Grid, Window
from ...io import remote
from ...io.block_cache import CacheHandle
from ...io.listing import FileListing
from ...io.location import get_file_name, get_scene_name, is_remote, redact_location, redact_message
from ...io.read_errors import convert_library_error
from ...io.retry import call_with_retries
from ...scene import names
from ...scene.bands import Band, Scene
from .band_files import BandFile, assemble_scene
from .base import ProductReader, SceneOpener

STORE_NAME_PATTERN = re.compile(r"S0?2[A-Z]?_?MSIL[12][AC]_.*\.zarr")
REFLECTANCE_GROUP = "measurements/reflectance"
ROOT_METADATA_NAMES = (".zmetadata", ".zattrs", "zarr.json")
AUXILIARY_ARRAY_PATHS = {
    "SCL": "conditions/mask/l2a_classification/r20m/scl",
    "AOT": "quality/atmosphere/r10m/aot",
    "WVP": "quality/atmosphere/r10m/wvp",
}
CRS_ATTRIBUTE_NAMES = ("proj:code", "proj:epsg", "horizontal_CRS_code")

# zarr is an optional dependency, so its classes cannot be imported here.
ZarrGroup = Any
ZarrArray = Any


class EopfReader(ProductReader):
    def match_url(self, url: str) -> SceneOpener | None:
        return partial(open_eopf, url) if has_store_name(url) else None

    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        return partial(open_eopf, listing.location) if _has_reflectance_group(listing) else None

    def owns_directory(self, directory: Path) -> bool:
        return directory.suffix.lower() == ".zarr" or _has_reflectance_group(FileListing(directory))


@dataclass(frozen=True)
class ZarrStore:
    """A product's store. It is read with zarr, because GDAL treats a chunk that it failed to download as empty."""

    location: str
    root_path: str = ""  # of the root group in a zip archive

    def call_with_root[Result](self, function: Callable[[ZarrGroup], Result]) -> Result:
        """Return `function(root_group)`, with retries for a remote store. Raises `ReadError` on failure."""
        if is_remote(self.location):
            return call_with_retries(lambda bypass_cache: self._open_and_call(function))
        return self._open_and_call(function)

    def _open_and_call[Result](self, function: Callable[[ZarrGroup], Result]) -> Result:
        import zarr

        try:
            if self.location.lower().endswith(".zip"):
                with zarr.storage.ZipStore(self.location, mode="r") as zip_store:
                    return function(zarr.open_group(zip_store, mode="r", path=self.root_path))
            return function(zarr.open_group(self.location, mode="r", storage_options=self._build_storage_options()))
        except InputError as error:  # invalid metadata, which a retry would not change
            raise ReadError(self._format_message(str(error))) from None
        except Exception as error:  # each store and codec has its own exception classes
            raise convert_library_error(error, self.location, self._format_message(_describe_error(error))) from None

    def _format_message(self, cause: str) -> str:
        redacted_cause = redact_message(cause, self.location)
        return f"{redact_location(self.location)} cannot be read as an EOPF product ({redacted_cause})."

    def _build_storage_options(self) -> dict[str, Any] | None:
        if not self.location.startswith("http"):
            return None
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=remote.STALL_TIMEOUT_SECONDS, sock_read=remote.STALL_TIMEOUT_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


@dataclass(frozen=True)
class ZarrBand:
    """A pixel source for the two-dimensional array at `path` in `store`."""

    store: ZarrStore
    path: str
    cache_handle: CacheHandle = field(default_factory=CacheHandle, compare=False, repr=False)

    def read(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        def read_from_root(root: ZarrGroup) -> np.ndarray:
            array = root.get(self.path)
            read_pixels = partial(_read_array_window, array)
            if not is_remote(self.store.location):
                return read_pixels(indexes, window)
            return self.cache_handle.get_cache().read_window(read_pixels, indexes, window, array.shape, array.chunks)

        return self.store.call_with_root(read_from_root)

    def read_valid(self, index: int, window: Window) -> np.ndarray:
        return np.ones(window.shape, bool)


def has_store_name(location: str) -> bool:
    """Return True if the last component of `location` is named like an EOPF product."""
    return STORE_NAME_PATTERN.fullmatch(get_file_name(location).name) is not None


def open_eopf(location: str) -> Scene:
    """Return the scene of the product at `location`.

    Raises `UsageError` if the zarr extra is not installed, and `InputError` if the product cannot be read.
    """
    require_extra("zarr", "zarr")
    if location.startswith("http"):
        require_extra("aiohttp", "zarr")
    store = _locate_store(location)
    bands, tags = store.call_with_root(partial(_read_metadata, store))
    missing_files = {
        role: _get_array_path(role)
        for role in names.SENTINEL2_10M + names.SENTINEL2_20M
        if names.get_sentinel2_name(role) not in bands
    }
    product = Scene(
        name=get_scene_name(location),
        location=redact_location(location),
        bands=(),
        sensor=names.SENTINEL2,
        files=_list_metadata_files(location),
        tags=tags,
        missing_files=missing_files,
    )
    # The bands are already open, so each band's name takes the place of a path.
    band_files = [BandFile(name, name, band.nodata, (band.scale, band.offset)) for name, band in bands.items()]
    return assemble_scene(product, band_files, lambda name: Scene(name, product.location, (bands[name],)))


def _has_reflectance_group(listing: FileListing) -> bool:
    if listing.is_archive:
        return listing.is_zip and any(f"{REFLECTANCE_GROUP}/r" in name for name in listing.archive_members)
    return any((listing.root / REFLECTANCE_GROUP / f"r{resolution}m").is_dir() for resolution in (10, 20, 60))


def _locate_store(location: str) -> ZarrStore:
    if not location.lower().endswith(".zip"):
        return ZarrStore(location.rstrip("/"))
    member = next(name for name in FileListing(Path(location)).archive_members if REFLECTANCE_GROUP in name)
    return ZarrStore(location, root_path=member.partition(REFLECTANCE_GROUP)[0].strip("/"))


def _list_metadata_files(location: str) -> tuple[str, ...]:
    """Return the store itself and, for a local directory, the metadata files of its root group."""
    root = redact_location(location)
    candidates = [] if is_remote(location) else [os.path.join(root, name) for name in ROOT_METADATA_NAMES]
    return (root, *filter(os.path.isfile, candidates))


def _describe_error(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    return f"HTTP {error.status}" if hasattr(error, "status") else f"{type(error).__name__}: {error}"


def _read_array_window(array: ZarrArray, indexes: Sequence[int], window: Window) -> np.ndarray:
    return array[window.top : window.bottom, window.left : window.right][None]


def _get_array_path(role: str) -> str:
    """Return the path of the band with `role` at its native resolution. Coarser groups contain resampled copies."""
    if role in names.SENTINEL2_10M:
        resolution = 10
    elif role in names.SENTINEL2_20M:
        resolution = 20
    else:
        resolution = 60
    return f"{REFLECTANCE_GROUP}/r{resolution}m/{names.get_sentinel2_name(role).lower()}"


def _read_metadata(store: ZarrStore, root: ZarrGroup) -> tuple[dict[str, Band], dict[str, str]]:
    """Return the product's bands by name, and the scene's tags."""
    properties = root.attrs.get("stac_discovery", {}).get("properties", {})
    spectral_roles = names.ROLES_BY_BAND_NUMBER[names.SENTINEL2].values()
    array_paths = {names.get_sentinel2_name(role): _get_array_path(role) for role in spectral_roles}
    bands: dict[str, Band] = {}
    grids_by_group: dict[str, Grid] = {}
    for band_name, array_path in (array_paths | AUXILIARY_ARRAY_PATHS).items():
        if (array := root.get(array_path)) is None:
            continue
        group_path = array_path.rpartition("/")[0]
        if group_path not in grids_by_group:
            group = root.get(group_path)
            crs = _find_crs([array.attrs, group.attrs, properties, root.attrs.get("other_metadata", {})])
            grids_by_group[group_path] = Grid(array.shape, _read_transform(group), crs)
        bands[band_name] = _build_band(ZarrBand(store, array_path), array, grids_by_group[group_path])
    acquisition_time = properties.get("start_datetime") or properties.get("datetime") or ""
    return bands, {"DATETIME": str(acquisition_time)}


def _build_band(source: ZarrBand, array: ZarrArray, grid: Grid) -> Band:
    attributes = dict(array.attrs)
    is_packed = array.dtype.kind != "f"
    if is_packed:  # a float array is already decoded, although `_eopf_attrs` may still have its former scale
        attributes = attributes.get("_eopf_attrs", {}) | attributes
    if is_packed and "scale_factor" not in attributes and source.path.startswith(REFLECTANCE_GROUP):
        raise InputError(f"{source.path} has no scale_factor")
    return Band(
        source,
        1,
        grid,
        array.dtype.name,
        nodata=0 if is_packed else np.nan,
        scale=float(attributes.get("scale_factor", 1)),
        offset=float(attributes.get("add_offset", 0)),
    )


def _read_transform(group: ZarrGroup) -> Affine:
    """Return the transform of `group`, from the coordinates of its first two pixel centres along each axis."""
    first_x, second_x = map(float, group["x"][:2])
    first_y, second_y = map(float, group["y"][:2])
    x_step, y_step = second_x - first_x, second_y - first_y
    return Affine(x_step, 0, first_x - x_step / 2, 0, y_step, first_y - y_step / 2)


def _find_crs(attribute_sets: Sequence[Any]) -> str:
    """Return the WKT of the first CRS in `attribute_sets`. Each version of ESA's converter stores it elsewhere."""
    for attributes in attribute_sets:
        for attribute_name in CRS_ATTRIBUTE_NAMES:
            if code := attributes.get(attribute_name):
                return CRS.from_user_input(code).to_wkt()
    raise InputError("it has no CRS")
