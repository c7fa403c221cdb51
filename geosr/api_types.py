"""The types of the keyword arguments of `upscale` and `upscale_file`, which document their meanings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, TypedDict

from .options import BackendName, Precision

if TYPE_CHECKING:
    import dask.array
    import numpy
    import xarray

    from .models.registry import Model
    from .scene.bands import Scene

Scale = int | float | str | Fraction
PathOrUrl = str | os.PathLike[str]


class CommonSettings(TypedDict, total=False):
    """The keywords of both functions. Each is a field of `Options` or `Hardware`."""

    resolution: float | None
    model: PathOrUrl | Model
    guide: PathOrUrl | Model
    tile: int | None
    overlap: int | None
    altitude: float | None

    bands: Sequence[str | int] | None
    band_names: Sequence[str] | None
    units: str | tuple[float, float] | list[float] | None
    sensor: str | None
    nodata: float | str | None
    categorical: bool
    continuous: bool
    reflectance: bool
    index: Sequence[str] | None
    rgb: bool
    mask_clouds: bool

    bounds: Iterable[float] | None
    geographic: bool
    aoi: PathOrUrl | None
    clip: bool

    device: str
    precision: Precision
    backend: BackendName
    threads: int | None
    chunk: int


class ArraySettings(CommonSettings, total=False):
    """The keywords of `upscale`."""

    sharpen_with: PathOrUrl | Scene | xarray.DataArray | xarray.Dataset | numpy.ndarray | dask.array.Array | None


class FileSettings(CommonSettings, total=False):
    """The keywords of `upscale_file`, other than `each`."""

    sharpen_with: PathOrUrl | None
    scheduler: str | None
    creation_options: Mapping[str, str | int | float] | None
    overwrite: bool
    uncertainty: bool
    stac: bool
