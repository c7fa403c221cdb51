"""Conversion of a GDAL dataset's metadata to a `Scene`."""

import os
import re
from collections.abc import Iterator, Sequence

from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from ..errors import InputError
from ..grid import ControlPoint, Grid
from ..scene.bands import Band, MaskKind, Scene
from .file_headers import is_xml_dataset
from .limits import check_raster_size
from .location import PAGE_PATTERN, get_scene_name, redact_location, redact_message
from .offline import reject_remote_links
from .raster import RasterFile
from .truncation import check_file_length, may_be_silently_truncated

MAX_LISTED_SUBDATASETS = 8

# These tags describe the input's pixels or file layout, and would be wrong in an output.
_INPUT_ONLY_TAG_PATTERN = re.compile(
    r"STATISTICS_|AREA_OR_POINT|OVR_|OVERVIEW_|GEOSR_"
    r"|TIFFTAG_([XY]?RESOLUTION|M..SAMPLE)|EXIF_(Pixel.Dim|MakerNote)"
    r"|NETCDF_DIM_(EXTRA|.*_DEF|.*_VALUES)|NETCDF_VARNAME"
    r"|_FillValue|missing_value|scale_factor|add_offset|grid_mapping|.*#"
)
_ARCHIVE_MEMBER_PATTERN = re.compile(
    r"/vsi(?:zip|tar|gzip)/\{?(?P<archive>.*?\.(?:zip|tar|tgz|gz))(?:\}|/|$)", re.IGNORECASE
)


def open_raster(path: str) -> Scene:
    """Return the scene that the metadata of the raster `path` describes, without any inference.

    Raises `InputError` if the raster is unreadable, unsupported, or a container of several rasters.
    """
    scene, page_names = open_first_page(RasterFile(path))
    if page_names:
        raise create_multiple_rasters_error(path, page_names)
    return scene


def open_first_page(source: RasterFile) -> tuple[Scene, list[str]]:
    """Return the scene of the first page of `source`, and the GDAL names of all its pages if it has several."""
    reject_remote_links(source.path)
    scene, page_names = source.call_with_dataset(lambda dataset: (_build_scene(source, dataset), dataset.subdatasets))
    is_single_page = len(page_names) <= 1 or PAGE_PATTERN.fullmatch(source.path)
    return scene, [] if is_single_page else page_names


def create_multiple_rasters_error(path: str, subdataset_names: Sequence[str]) -> InputError:
    """Return the error that asks the user to choose one of `subdataset_names`."""
    choices = " or ".join(redact_message(name, path) for name in subdataset_names[:MAX_LISTED_SUBDATASETS])
    return InputError(
        f"{redact_location(path)} contains several rasters. Pass one of them as the input: {choices or 'none'}."
    )


def _build_scene(source: RasterFile, dataset: DatasetReader) -> Scene:
    location = redact_location(source.path)
    if dataset.count == 0:
        check_file_length(dataset)
        raise create_multiple_rasters_error(source.path, dataset.subdatasets)
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{location} has complex pixel values. Convert them to amplitude first.")
    check_raster_size(location, dataset.width, dataset.height, dataset.count)
    return Scene(
        name=get_scene_name(source.path),
        location=location,
        bands=tuple(_build_bands(source, dataset)),
        files=tuple(_collect_files(dataset, {source.path})),
        tags=_filter_tags(dataset.tags()),
        xmp=dataset.tags(ns="xml:XMP").get("xml:XMP", "").removeprefix("xml:XMP="),
    )


def _collect_files(dataset: DatasetReader, ancestor_paths: set[str]) -> list[str]:
    """Return all files that `dataset` reads, including the sources of nested VRTs and the archives that contain any.

    Raises `TruncatedFileError` if one of them is truncated. `ancestor_paths` end the recursion in a cycle.
    """
    check_file_length(dataset)
    ancestor_paths = ancestor_paths | {dataset.name}
    paths = list(dataset.files)
    for path in dataset.files:
        if member := _ARCHIVE_MEMBER_PATTERN.match(path):
            paths.append(os.path.abspath(member["archive"]))
        if dataset.driver == "VRT" and path not in ancestor_paths and _must_open_vrt_source(path):
            with RasterFile(path).open() as source_dataset:
                paths += _collect_files(source_dataset, ancestor_paths | {path})
    return paths


def _must_open_vrt_source(path: str) -> bool:
    """Return True if `path` has sources of its own or needs a length check. A mosaic has too many to open them all."""
    return path.lower().endswith(".vrt") or is_xml_dataset(path) or may_be_silently_truncated(path)


def _filter_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the `tags` that remain valid in an output."""
    return {key: value for key, value in tags.items() if not _INPUT_ONLY_TAG_PATTERN.match(key)}


def _build_grid(dataset: DatasetReader) -> Grid:
    gcps, gcp_crs = dataset.gcps
    # GDAL reports the identity for a missing transform. It is real only if there is a CRS and no other georeferencing.
    has_transform = not dataset.transform.is_identity or bool(dataset.crs and not gcps and not dataset.rpcs)
    if has_transform and dataset.transform.is_degenerate:
        raise InputError(f"{redact_location(dataset.name)} has a degenerate transform: its pixels have no area.")
    crs = gcp_crs if gcps and not has_transform else dataset.crs
    control_points = tuple(ControlPoint(gcp.row, gcp.col, gcp.x, gcp.y, gcp.z or 0) for gcp in gcps)
    return Grid(
        shape=dataset.shape,
        transform=dataset.transform if has_transform else None,
        crs=crs.to_wkt() if crs else None,
        gcps=() if has_transform else control_points,
        rpcs=dataset.rpcs.to_dict() if dataset.rpcs else None,
        # Writing AREA_OR_POINT=Point would shift control points by a pixel.
        point=has_transform and dataset.tags().get("AREA_OR_POINT") == "Point",
    )


def _build_bands(source: RasterFile, dataset: DatasetReader) -> Iterator[Band]:
    grid = _build_grid(dataset)
    # rasterio builds each of these tuples on every access, so they are read once.
    band_properties = zip(
        dataset.dtypes,
        dataset.descriptions,
        dataset.colorinterp,
        dataset.nodatavals,
        dataset.mask_flag_enums,
        dataset.scales,
        dataset.offsets,
        dataset.units,
        strict=True,
    )
    for index, (dtype, description, color, nodata, mask_flags, scale, offset, unit) in enumerate(band_properties, 1):
        tags = dataset.tags(index)
        has_palette = color == ColorInterp.palette
        # The transparent color of a PNG is missing only where all bands have it, so it is a mask and not nodata.
        has_transparent_color = MaskFlags.per_dataset in mask_flags and MaskFlags.nodata in mask_flags
        yield Band(
            source,
            index,
            grid,
            dtype,
            name=description or tags.get("BANDNAME") or None,
            kind="class" if has_palette or tags.get("LAYER_TYPE") == "thematic" else "continuous",
            colour=color.name,
            nodata=None if has_transparent_color else nodata,
            mask="shared" if has_transparent_color else _get_mask_kind(mask_flags),
            scale=scale,
            offset=offset,
            unit=unit or "",
            tags=_filter_tags(tags),
            palette=dataset.colormap(index) if has_palette else None,
        )


def _get_mask_kind(mask_flags: list[MaskFlags]) -> MaskKind:
    """Return the kind of a band's explicit mask. Nodata values and alpha bands are represented separately."""
    if not mask_flags:
        return "own"
    return "shared" if mask_flags == [MaskFlags.per_dataset] else "none"
