"""A small GeoTIFF with an output's metadata. Copying its tags lets GDAL decide how the metadata is encoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import rasterio
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile
from rasterio.rpc import RPC

from ..io.raster import suppress_georeferencing_warning
from ..plan.plan import Plan
from ..scene.bands import Band
from .source_tags import build_source_tags

RGB_COLORS = ("red", "green", "blue")
TEMPLATE_SIZE = 16
RESERVED_TAG_NAMES = ("bidx", "ns")  # parameters of rasterio's update_tags


@contextmanager
def create_template(plan: Plan, tags: dict[str, str]) -> Iterator[MemoryFile]:
    """Yield an in-memory GeoTIFF with the georeferencing, band metadata and tags of the output, and no pixels."""
    grid, bands = plan.grid, plan.bands
    colors = [_select_color_interpretation(band, plan) for band in bands]
    has_palette = colors == ["palette"]
    profile: dict[str, Any] = {
        "driver": "GTiff",
        "width": TEMPLATE_SIZE,
        "height": TEMPLATE_SIZE,
        "count": len(bands),
        "dtype": plan.dtype,
        "nodata": plan.nodata,
        "crs": CRS.from_wkt(grid.crs) if grid.crs else None,
        "transform": grid.transform,
        "interleave": "band",
        "tiled": True,
        "sparse_ok": True,
    }
    if not has_palette:
        profile["photometric"] = "RGB" if tuple(colors[:3]) == RGB_COLORS else "MINISBLACK"
    if grid.gcps:
        profile["gcps"] = [GroundControlPoint(*point) for point in grid.gcps]
        profile["crs"] = profile["crs"] or CRS()
    with _create_memory_file() as memory_file:
        with memory_file.open(**profile) as dataset:
            if grid.rpcs:
                dataset.rpcs = RPC(**grid.rpcs)
            if has_palette:
                dataset.write_colormap(1, bands[0].palette)
            dataset.colorinterp = [ColorInterp[color] for color in colors]
            dataset.scales, dataset.offsets = zip(*map(plan.get_scale_offset, bands), strict=True)
            dataset.descriptions = [band.name for band in bands]
            dataset.units = [band.unit for band in bands]
            _update_tags(dataset, 0, build_source_tags(plan) | tags)
            for band_number, band in enumerate(bands, 1):
                _update_tags(dataset, band_number, band.tags)
            if grid.point:
                dataset.update_tags(AREA_OR_POINT="Point")
        yield memory_file


@lru_cache(128)
def is_geotiff_crs(wkt: str) -> bool:
    """Return True if a GeoTIFF can store this CRS without a sidecar."""
    with _create_memory_file() as memory_file:
        memory_file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", crs=wkt).close()
        with memory_file.open() as dataset:
            return bool(dataset.crs)


@contextmanager
def _create_memory_file() -> Iterator[MemoryFile]:
    with suppress_georeferencing_warning(), rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile(ext=".tif") as memory_file:
        yield memory_file


def _update_tags(dataset: Any, band_number: int, tags: dict[str, str]) -> None:
    if tags:
        dataset.update_tags(band_number, **{name: tags[name] for name in tags if name not in RESERVED_TAG_NAMES})


def _select_color_interpretation(band: Band, plan: Plan) -> str:
    """Return a `ColorInterp` name. It follows the band's role, so that viewers display true colour by default."""
    if band.palette:
        return "palette" if len(plan.bands) == 1 and plan.dtype in ("uint8", "uint16") else "undefined"
    if band.role in RGB_COLORS:
        return band.role
    return "undefined" if band.colour in RGB_COLORS else band.colour
