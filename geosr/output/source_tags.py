"""The source's tags, adjusted so that they are correct for the output."""

from itertools import product

from ..io.raster import RasterFile
from ..plan.plan import Plan
from .camera_calibration import rescale_exif_tags

NETCDF_DIMENSION_PREFIX = "NETCDF_DIM_"
DIMENSION_LIST_TAG = f"{NETCDF_DIMENSION_PREFIX}EXTRA"


def build_source_tags(plan: Plan) -> dict[str, str]:
    """Return the dataset tags that the output inherits from its source."""
    return plan.scene.tags | rescale_exif_tags(plan) | _build_dimension_tags(plan)


def _build_dimension_tags(plan: Plan) -> dict[str, str]:
    """Return the attributes of NetCDF's non-spatial dimensions, such as `time#units`.

    The dimensions' coordinates are included only if the selected bands still form a complete grid over them.
    """
    prefix, first_band = NETCDF_DIMENSION_PREFIX, plan.bands[0]
    if not isinstance(first_band.source, RasterFile) or not any(name.startswith(prefix) for name in first_band.tags):
        return {}
    with first_band.source.open() as dataset:
        source_tags = dataset.tags()
    dimensions = [name for name in source_tags.get(DIMENSION_LIST_TAG, "").strip("{}").split(",") if name]
    dimensions = dimensions or [name.removeprefix(prefix) for name in first_band.tags]
    tags = {name: value for name, value in source_tags.items() if name.rpartition("#")[0] in dimensions}

    band_coordinates = [tuple(band.tags.get(prefix + name, "") for name in dimensions) for band in plan.bands]
    axes = [list(dict.fromkeys(values)) for values in zip(*band_coordinates, strict=True)]
    is_complete_grid = band_coordinates == list(product(*axes))
    if is_complete_grid and all(f"{prefix}{name}_DEF" in source_tags for name in dimensions):
        tags[DIMENSION_LIST_TAG] = source_tags[DIMENSION_LIST_TAG]
        for name, coordinates in zip(dimensions, axes, strict=True):
            type_code = source_tags[f"{prefix}{name}_DEF"].strip("{}").rpartition(",")[2]
            tags[f"{prefix}{name}_DEF"] = f"{{{len(coordinates)},{type_code}}}"
            tags[f"{prefix}{name}_VALUES"] = f"{{{','.join(coordinates)}}}"
    return tags
