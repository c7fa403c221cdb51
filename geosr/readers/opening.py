"""`open_scene`: selects the reader for a location, then applies the user's overrides and the heuristics."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, ReadError
from ..heuristics.classes import detect_categorical_bands, is_known_measurement, mark_categorical
from ..heuristics.collar import detect_collar
from ..heuristics.nodata import apply_sensor_conventions, detect_sentinel_values, set_nodata
from ..heuristics.resampling import detect_resampled_bands
from ..heuristics.roles import assign_roles, reject_radar, rename_bands, set_sensor
from ..heuristics.sampling import sample_sources
from ..heuristics.units import UNCONFIRMED_OFFSET_NOTE, set_units
from ..io.location import get_file_name, is_remote
from ..io.sidecars import open_with_sidecars
from ..options import RegionSpec
from ..scene.bands import Band, Scene
from ..scene.region import wrap_across_seam
from .registry import annotate_raster, find_local_opener, find_remote_opener

_GDAL_DATASET_NAME_PATTERN = re.compile(r"/vsi|\w{2,}:")  # /vsizip/a.zip/b.tif or NETCDF:a.nc:variable


def open_scene(
    location: str | os.PathLike[str],
    band_names: Sequence[str] | None = None,
    units: tuple[float, float] | None = None,
    *,
    sensor: str | None = None,
    nodata: float | str | None = None,
    categorical: bool | None = None,
    area: RegionSpec | None = None,
) -> Scene:
    """Open a raster, a product or a STAC item, and infer what its metadata does not state.

    Parameters
    ----------
    location : str or path-like
        A file, a product directory or archive, a URL, or a GDAL dataset name.
    band_names : sequence of str, optional
        Names that replace those of the bands, in order.
    units : (float, float), optional
        The scale and offset for which ``value * scale + offset`` is reflectance.
    sensor : str, optional
        The sensor whose band numbering the names follow. By default it is inferred.
    nodata : float or "none", optional
        A nodata value that replaces both the declared and the inferred one. With "none", every value is valid.
    categorical : bool, optional
        True if the bands hold class codes, and False to disable their detection.
    area : RegionSpec, optional
        The region that will be read. If it crosses the seam of a global raster, the bands are extended across it.

    Returns
    -------
    Scene
        The bands and their grids. `notes` lists what was inferred.

    Raises
    ------
    InputError
        If `location` does not exist, cannot be read or is unsupported, or an argument does not fit its bands.
    """
    try:
        scene = _open_location(os.fspath(location), sensor)
    except OSError as error:
        raise ReadError(f"{error.filename or location} cannot be read ({error.strerror or error}).") from None
    return complete_scene(scene, band_names, units, sensor=sensor, nodata=nodata, categorical=categorical, area=area)


def complete_scene(
    scene: Scene,
    band_names: Sequence[str] | None = None,
    units: tuple[float, float] | None = None,
    *,
    sensor: str | None = None,
    nodata: float | str | None = None,
    categorical: bool | None = None,
    area: RegionSpec | None = None,
) -> Scene:
    """Return `scene` with the user's overrides, which are those of `open_scene`, and with everything else inferred."""
    if band_names:
        scene = rename_bands(scene, band_names)
    if sensor:
        scene = set_sensor(scene, sensor)
    scene = assign_roles(scene)
    reject_radar(scene)

    if categorical:
        scene = mark_categorical(scene)
    if units:
        notes = tuple(note for note in scene.notes if UNCONFIRMED_OFFSET_NOTE not in note)
        scene = replace(set_units(scene, *units), has_user_units=True, notes=notes)
    scene = apply_sensor_conventions(scene, infer_nodata=nodata is None)
    if nodata is not None:
        scene = set_nodata(scene, None if nodata == "none" else float(nodata))

    scene = _infer_from_pixels(scene, detect_nodata=nodata is None, detect_classes=categorical is None)
    scene = detect_resampled_bands(scene)
    return wrap_across_seam(scene, area) if area else scene


def _infer_from_pixels(scene: Scene, detect_nodata: bool, detect_classes: bool) -> Scene:
    """Return `scene` with the undeclared nodata values and the categorical bands that samples of its pixels show."""

    def needs_sampling(band: Band) -> bool:
        if band.kind != "continuous":
            return False
        has_declared_flags = band.nodata is not None and band.saturated is not None
        is_auxiliary_product_band = band.is_auxiliary and bool(scene.sensor)
        may_have_undeclared_nodata = detect_nodata and not has_declared_flags and not is_auxiliary_product_band
        return may_have_undeclared_nodata or (detect_classes and not is_known_measurement(band))

    for sample in sample_sources([band for band in scene.bands if needs_sampling(band)]):
        if detect_nodata:
            scene = detect_sentinel_values(scene, sample)
        if detect_classes:
            scene = detect_categorical_bands(scene, sample)
        if detect_nodata:
            scene = detect_collar(scene, sample)
    unique_notes = tuple(dict.fromkeys(scene.notes))
    return replace(scene, notes=unique_notes)


def _open_location(location: str, sensor: str | None) -> Scene:
    """Return the scene as its metadata describes it."""
    if is_remote(location):
        open_product = find_remote_opener(location)
        return open_product() if open_product else _open_single_raster(location, sensor)
    path = Path(location)
    if not path.exists():
        if _GDAL_DATASET_NAME_PATTERN.match(location):
            return _open_single_raster(location, sensor)
        raise InputError(f"{location} does not exist.")
    if open_product := find_local_opener(path, sensor):
        return open_product()
    if path.is_dir():
        raise InputError(f"{location} is a directory that contains neither a product nor a set of band files.")
    return _open_single_raster(str(path.absolute()), sensor)


def _open_single_raster(location: str, sensor: str | None) -> Scene:
    return annotate_raster(open_with_sidecars(location), get_file_name(location).name, sensor)
