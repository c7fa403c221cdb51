"""Spectral indices, as the Awesome Spectral Indices catalogue defines them (Montero et al., 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ..errors import InputError, UsageError
from ..scene import names
from ..scene.bands import Band, Scene
from ..scene.selection import find_bands
from .pipeline import Pipeline, concatenate_pipelines
from .steps import UnaryStep

ROLES_BY_SYMBOL = {
    "A": "coastal",
    "B": "blue",
    "G1": "green05",
    "G": "green",
    "Y": "yellow",
    "R": "red",
    "RE1": "rededge1",
    "RE2": "rededge2",
    "RE3": "rededge3",
    "N": "nir",
    "N2": "nir08",
    "WV": "nir09",
    "S1": "swir16",
    "S2": "swir22",
}
INDEX_ALIASES = {"ndre": "NDREI"}
SOIL_FACTOR = 0.5  # SAVI's L; the catalogue's single default for L is EVI's


@dataclass(frozen=True)
class SpectralIndex:
    """A formula of the catalogue, with each symbol bound to a constant or to a band of one scene."""

    name: str
    formula: str
    constants: dict[str, float]
    bands: dict[str, Band]

    def __str__(self) -> str:
        values = {symbol: band.label for symbol, band in self.bands.items()} | self.constants
        bindings = ", ".join(f"{symbol} = {value}" for symbol, value in values.items())
        return f"{self.formula} with {bindings}"


def find_index(scene: Scene, name: str) -> SpectralIndex:
    """Return the index `name`, bound to the bands of `scene`.

    Raises UsageError if `name` is unknown or ambiguous, or if the index needs inputs other than reflectance.
    Raises InputError if `scene` lacks one of its bands.
    """
    import spyndex

    entry = spyndex.indices[_resolve_catalogue_key(name, list(spyndex.indices))]
    defaults = {symbol: constant.default for symbol, constant in spyndex.constants.items()}
    if "g" not in entry.bands:  # only the EVI family has the gain g
        defaults["L"] = SOIL_FACTOR
    constants = {symbol: float(defaults[symbol]) for symbol in entry.bands if defaults.get(symbol) is not None}
    if unsupported := [symbol for symbol in entry.bands if symbol not in ROLES_BY_SYMBOL | constants]:
        raise UsageError(f"--index {name} needs {', '.join(unsupported)}, but only reflectance inputs are supported.")
    band_symbols = [symbol for symbol in entry.bands if symbol in ROLES_BY_SYMBOL]
    try:
        bands = {symbol: _find_band_by_role(scene, ROLES_BY_SYMBOL[symbol]) for symbol in band_symbols}
    except InputError as error:
        raise InputError(f"--index {name} lacks a band. {error}") from None
    return SpectralIndex(name, entry.formula, constants, bands)


def _resolve_catalogue_key(name: str, keys: list[str]) -> str:
    """Return the key that equals `name`, or else the only key that equals it when case is ignored."""
    requested_key = INDEX_ALIASES.get(name.lower(), name)
    if requested_key in keys:
        return requested_key
    matches = [key for key in keys if key.lower() == requested_key.lower()]
    if len(matches) == 1:
        return matches[0]
    suggestions = " or ".join(matches or get_close_matches(name.upper(), ["NDRE", *keys]) or ["NDVI"])
    problem = "is ambiguous in" if matches else "is not in"
    raise UsageError(f"--index {name} {problem} the Awesome Spectral Indices catalogue; did you mean {suggestions}?")


def _find_band_by_role(scene: Scene, role: str) -> Band:
    if role == "rededge1" and not scene.find_band(role) and scene.find_band("rededge"):
        role = "rededge"  # drone cameras have a single red-edge band
    sentinel2_roles = names.ROLES_BY_BAND_NUMBER[names.SENTINEL2].values()
    is_sentinel2_band = scene.sensor == names.SENTINEL2 and role in sentinel2_roles
    (band,) = find_bands(scene, [names.get_sentinel2_name(role) if is_sentinel2_band else role])
    if band.kind != "continuous":
        raise InputError(f"{band.label} was detected as classes; add --continuous if it holds reflectance.")
    return band


def build_index_pipeline(reflectance_pipelines: Sequence[Pipeline], indices: Sequence[SpectralIndex]) -> Pipeline:
    """Return a pipeline with one float32 band per index."""
    reflectance = concatenate_pipelines(reflectance_pipelines)
    step = ComputeIndices(reflectance.pixels, reflectance.bands, tuple(indices))
    return Pipeline(tuple(map(_create_index_band, indices)), step, reflectance.operations)


def _create_index_band(index: SpectralIndex) -> Band:
    template = next(iter(index.bands.values()))
    tags = {"FORMULA": str(index)}
    return Band(template.source, template.index, template.grid, "float32", index.name, nodata=math.nan, tags=tags)


@dataclass(frozen=True, eq=False)
class ComputeIndices(UnaryStep):
    """Evaluates `indices` on reflectance. A result that is not finite becomes NaN."""

    bands: tuple[Band, ...]  # the channels of the source step
    indices: tuple[SpectralIndex, ...]

    @property
    def band_count(self) -> int:
        return len(self.indices)
