"""Reading features from any vector file that OGR supports."""

from __future__ import annotations

import hashlib
import warnings
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

GeometryArray = NDArray[np.object_]  # of shapely geometries, with None for a missing geometry
LAYER_SEPARATOR = "|layername="  # between a path and a layer name, as in QGIS
ARCHIVE_MEMBER_SUFFIXES = (".shp", ".gpkg", ".kml", ".geojson", ".fgb")


@dataclass(frozen=True)
class VectorFeatures:
    """Geometries with their attributes, which are stored as one list of values for each field."""

    geometries: GeometryArray
    crs: str | None  # None means that the coordinates are in the scene's CRS
    attributes: dict[str, list[Any]] = field(default_factory=dict)

    def select_feature(self, index: int) -> VectorFeatures:
        """Return only the feature at `index`, without attributes."""
        return VectorFeatures(self.geometries[index : index + 1], self.crs)

    @cached_property
    def sha256(self) -> str:
        """A digest of the CRS and the geometries. It does not depend on the attributes or the file format."""
        import shapely

        return hashlib.sha256(repr([self.crs, *shapely.to_wkb(self.geometries)]).encode()).hexdigest()


class _Layer(NamedTuple):
    dataset: str  # the path that OGR opens
    name: str


def read_features(location: str | Path) -> VectorFeatures:
    """Read the vector file at `location`, which is a path with an optional "|layername=NAME" suffix.

    Raise `UsageError` if the file cannot be read, has no geometry, or has several layers and none is named.
    """
    import shapely

    path, _, layer_name = str(location).partition(LAYER_SEPARATOR)
    if not Path(path).exists():
        raise UsageError(f"{path} cannot be read: no such file.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pyogrio drops M and Z coordinates, which are unused here
            warnings.simplefilter("ignore", RuntimeWarning)  # GDAL's warnings
            layers = [_read_layer(layer) for layer in _select_layers(path, layer_name)]
    except UsageError:
        raise
    except (RuntimeError, OSError, ValueError, zipfile.BadZipFile, shapely.errors.ShapelyError) as error:
        reason = str(error).split(";")[0].rstrip(".")
        raise UsageError(f"{path} cannot be read as a vector file ({reason}).") from None
    if not any(shapely.get_num_coordinates(layer.geometries).any() for layer in layers):
        raise UsageError(f"{path} contains no geometry.")
    return _concatenate_features(layers)


def _read_layer(layer: _Layer) -> VectorFeatures:
    import pyogrio
    import shapely

    metadata, _, wkb, columns = pyogrio.raw.read(layer.dataset, layer=layer.name, force_2d=True)
    attributes = {name: list(values) for name, values in zip(metadata["fields"], columns, strict=True)}
    return VectorFeatures(shapely.from_wkb(wkb, on_invalid="fix"), metadata["crs"], attributes)


def _concatenate_features(layers: list[VectorFeatures]) -> VectorFeatures:
    """Return the features of all `layers`. An attribute is None for the features of a layer that lacks it."""
    attributes: dict[str, list[Any]] = {name: [] for layer in layers for name in layer.attributes}
    for layer in layers:
        for name, values in attributes.items():
            values += layer.attributes.get(name, [None] * len(layer.geometries))
    return VectorFeatures(np.concatenate([layer.geometries for layer in layers]), layers[0].crs, attributes)


def _select_layers(path: str, layer_name: str) -> list[_Layer]:
    """Return the layer called `layer_name`, or the only layer if the name is empty.

    All layers of a KML file are returned, because they are the KML folders of one document.
    """
    import pyogrio

    available = [
        _Layer(dataset, name)
        for dataset in _list_datasets(path)
        for name, geometry_type in pyogrio.list_layers(dataset)
        if geometry_type
    ]
    selected = [layer for layer in available if layer_name in ("", layer.name)]
    is_ambiguous = len(selected) > 1 and not all(layer.dataset.lower().endswith(".kml") for layer in selected)
    if available and (not selected or is_ambiguous):
        names = ", ".join(layer.name for layer in available)
        raise UsageError(f"{path} has the layers {names}; select one with --aoi '{path}{LAYER_SEPARATOR}NAME'.")
    return selected


def _list_datasets(path: str) -> list[str]:
    """Return the OGR paths of the vector files in a ZIP or KMZ archive, or else the absolute `path`."""
    absolute_path = str(Path(path).resolve())
    if not path.lower().endswith((".zip", ".kmz")):
        return [absolute_path]
    with zipfile.ZipFile(path) as archive:
        members = [
            name
            for name in archive.namelist()
            if name.lower().endswith(ARCHIVE_MEMBER_SUFFIXES) and not name.startswith("__MACOSX")
        ]
    return [f"/vsizip/{{{absolute_path}}}/{member}" for member in members] or [absolute_path]
