"""Georeferenced Zarr output (format 3), with a variable for each band and CF attributes."""

import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from ..errors import OutputError, require_extra
from ..grid import BLOCK_SIZE, Grid, Shape
from ..plan.plan import Plan
from ..scene.bands import Band
from .base import MASK, BlockParts, EncodedBlocks, Format, Plane
from .checksum import ChecksumField, find_checksum_offset, list_file_ranges, list_ranges_around_checksum
from .source_tags import NETCDF_DIMENSION_PREFIX, build_source_tags
from .xarray_grid import assign_grid

METADATA_FILE_NAME = "zarr.json"
RESERVED_NAMES = ("x", "y", "spatial_ref", "mask", "zarr_json")
MAX_NAME_LENGTH = 80
SPATIAL_CONVENTION = {"name": "spatial:", "uuid": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4"}


@dataclass(frozen=True)
class ZarrFormat(Format):
    has_array_per_band = True

    @property
    def media_type(self) -> str:
        return "application/vnd.zarr; version=3"

    def count_levels(self, shape: Shape) -> int:
        return 1

    def compress_block(self, block: np.ndarray) -> BlockParts:
        shuffled = imagecodecs.blosc_encode(
            block.tobytes(), level=1, compressor="zstd", shuffle=1, typesize=block.itemsize, numthreads=1
        )
        return [bytes(shuffled)]

    def validate_plan(self, plan: Plan, tags: dict[str, str]) -> None:
        require_extra("zarr", "zarr")
        if plan.grid.gcps or plan.grid.rpcs:
            raise OutputError("Zarr cannot hold control points or RPCs; write to a .tif instead.")

    def assemble_file(self, plan: Plan, tags: dict[str, str], blocks: EncodedBlocks, path: Path) -> None:
        variable_names: dict[Plane, str] = dict(enumerate(build_variable_names(plan.bands)))
        if plan.has_mask_band:
            variable_names[MASK] = "mask"
        _write_metadata(plan, tags, variable_names, path)
        destinations = {}
        for block, plane in blocks.sizes:
            chunk_path = path / variable_names[plane] / "c" / str(block.row) / str(block.column)
            chunk_path.parent.mkdir(parents=True, exist_ok=True)
            chunk_path.touch()
            destinations[block, plane] = chunk_path, 0
        blocks.copy_to(destinations)

    def read_tags(self, path: Path) -> dict[str, str]:
        return dict(json.loads((path / METADATA_FILE_NAME).read_bytes())["attributes"])

    def locate_checksum(self, path: Path) -> ChecksumField:
        metadata_path = path / METADATA_FILE_NAME
        offset = find_checksum_offset(metadata_path.read_bytes())
        other_files = [file_range for file_range in list_file_ranges(path) if file_range.path != str(metadata_path)]
        return ChecksumField(metadata_path, offset, other_files + list_ranges_around_checksum(metadata_path, offset))


def build_variable_names(bands: Sequence[Band]) -> list[str]:
    """Return a distinct name for each band that is safe as a directory name.

    If any band's name is unusable, all bands are named by number: `band_1`, `band_2` and so on.
    """
    numbered_names = [f"band_{number}" for number in range(1, len(bands) + 1)]
    names = [
        re.sub(r"\W+", "_", band.name or default, flags=re.ASCII).strip("_")[:MAX_NAME_LENGTH]
        for band, default in zip(bands, numbered_names, strict=True)
    ]
    lowercase_names = {name.lower() for name in names}
    are_usable = len(lowercase_names) == len(names) and lowercase_names.isdisjoint(("", *RESERVED_NAMES))
    return names if are_usable else numbered_names


def _write_metadata(plan: Plan, tags: dict[str, str], variable_names: dict[Plane, str], path: Path) -> None:
    """Create the store with its coordinates and metadata, and without any chunks of the bands."""
    import dask.array
    import xarray
    import zarr
    from zarr.codecs import BloscCodec

    grid = plan.grid
    dataset = xarray.Dataset(attrs=build_source_tags(plan) | tags)
    encoding: dict[str, dict[str, Any]] = {}
    for plane, name in variable_names.items():
        placeholder = dask.array.empty(grid.shape, chunks=BLOCK_SIZE, dtype=bool if plane == MASK else plan.dtype)
        attributes = {} if plane == MASK else _build_band_attributes(plan, plan.bands[plane])
        dataset[name] = ("y", "x"), placeholder, attributes
        encoding[name] = {
            "compressors": [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")],
            "chunks": (BLOCK_SIZE, BLOCK_SIZE),
        }
        if plane != MASK:
            encoding[name]["fill_value"] = _select_fill_value(plan)
    dataset = assign_grid(dataset, grid)
    for name in variable_names.values():
        variable = dataset[name]
        if "grid_mapping" in variable.encoding:  # as an attribute, it lets a plain `open_zarr` find the CRS
            variable.attrs["grid_mapping"] = variable.encoding.pop("grid_mapping")
        variable.attrs |= _build_gdal_attributes(grid)
    # zarr warns that consolidated metadata is not part of format 3.
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        dataset.to_zarr(path, mode="w", compute=False, encoding=encoding, zarr_format=3, consolidated=True)


def _build_gdal_attributes(grid: Grid) -> dict[str, Any]:
    """GDAL 3.13 ignores CF's grid mapping, and a rotated grid has no coordinates from which to derive a transform."""
    attributes: dict[str, Any] = {"_CRS": {"wkt": grid.crs}} if grid.crs else {}
    if grid.transform is not None and (grid.transform.b or grid.transform.d):
        attributes["zarr_conventions"] = [SPATIAL_CONVENTION]
        attributes["spatial:dimensions"] = ["y", "x"]
        attributes["spatial:transform"] = list(grid.transform[:6])
    return attributes


def _select_fill_value(plan: Plan) -> float:
    """Return the nodata value, or an unlikely value if there is none.

    Zarr requires a fill value, and GDAL always treats it as nodata.
    """
    dtype = np.dtype(plan.dtype)
    if dtype.kind == "f":
        return np.nan if plan.nodata is None else float(plan.nodata)
    if plan.nodata is not None:
        return int(plan.nodata)
    return np.iinfo(dtype).max if dtype.kind == "u" and dtype.itemsize > 1 else np.iinfo(dtype).min


def _build_band_attributes(plan: Plan, band: Band) -> dict[str, Any]:
    attributes: dict[str, Any] = {"long_name": band.label}
    if band.unit:
        attributes["units"] = band.unit
    attributes |= {name: value for name, value in band.tags.items() if name.startswith(NETCDF_DIMENSION_PREFIX)}
    scale, offset = plan.get_scale_offset(band)
    if (scale, offset) != (1, 0):
        attributes |= {"scale_factor": scale, "add_offset": offset}
    if plan.nodata is not None and not np.isnan(plan.nodata):
        attributes["_FillValue"] = np.dtype(plan.dtype).type(plan.nodata)
    return attributes
