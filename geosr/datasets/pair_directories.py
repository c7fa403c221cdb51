"""Image pairs on disk: `lr/` and `hr/` directories, and the published layouts of OLI2MSI, SEN2VENµS and DSR."""

import json
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ..errors import InputError
from ..models.card import Card, Units
from ..models.published import CARDS
from ..readers.discovery import find_scenes
from ..readers.opening import open_scene
from ..scene.bands import Band, Scene
from .pair_validation import find_mismatch

Split = Literal["train", "test"]
SEN2VENUS_SUFFIXES = {2: ("10m_b2b3b4b8", "05m_b2b3b4b8"), 4: ("20m_b4b5b6b8a", "05m_b4b5b6b8a")}  # coarse, fine
SEN2VENUS_TARGET_GLOB = "*_05m_*.pt"  # the rest of a name identifies the site and the date
DSR_SPLITS_FILENAME = "train_valid_test_split.json"
MANIFEST_FILENAME = "manifest.json"
MANIFEST_FORMAT = 1


class PatchRecord(msgspec.Struct):
    shift: tuple[float, float]  # the (row, column) misregistration that refinement removed, in coarse pixels
    correlation: float
    altitude: float | None = None
    coarse: str = ""  # the locations of the two source images
    fine: str = ""


class Manifest(msgspec.Struct):
    """The metadata that `geosr pair` stores beside its patches."""

    format: int = MANIFEST_FORMAT
    scale: str = ""
    patches: dict[str, PatchRecord] = {}  # by file name


@dataclass(frozen=True)
class Pair:
    coarse: Path
    fine: Path
    bands: tuple[str, ...] = ()  # the band names of a published data set, whose files do not store them
    units: Units = "any"
    altitude: float | None = None
    is_published: bool = False  # the pairs of a published data set are not validated


class OpenedPair(NamedTuple):
    coarse_scene: Scene
    fine_bands: dict[Band, Band]  # by band of `coarse_scene`
    scale: Fraction


class Sen2VenusFile(NamedTuple):
    """The memory-mapped patches of one site and date, as arrays of shape (patches, bands, rows, columns)."""

    name: str
    card: Card  # of the paper's model for these bands
    coarse_patches: np.ndarray
    fine_patches: np.ndarray


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`, or an empty one. Raises InputError if it is invalid or too new."""
    path = directory / MANIFEST_FILENAME
    if not path.exists():
        return Manifest()
    try:
        manifest = msgspec.convert(json.loads(path.read_bytes()), Manifest)
    except ValueError as error:
        raise InputError(f"{path} is not a valid manifest of pairs ({error}).") from None
    if manifest.format > MANIFEST_FORMAT:
        raise InputError(f"{path} has format {manifest.format}, from a newer geosr; upgrade to use it.")
    return manifest


def has_test_split(directory: Path) -> bool:
    return (directory / DSR_SPLITS_FILENAME).exists() or (directory / "test_lr").is_dir()


def find_pairs(directory: Path, split: Split) -> list[Pair]:
    """Return the pairs in `directory`, or an empty list if it has no known layout. `lr/` and `hr/` ignore `split`.

    Raises InputError if the layout holds no pairs, or if a fine image is missing.
    """
    if (directory / DSR_SPLITS_FILENAME).exists():
        pairs = list(_find_dsr_pairs(directory, split))
    elif (directory / f"{split}_lr").is_dir():
        pairs = list(_find_oli2msi_pairs(directory, split))
    elif (directory / "lr").is_dir():
        pairs = list(_find_lr_hr_pairs(directory))
    else:
        return []
    if not pairs:
        raise InputError(f"{directory} has the layout of a directory of pairs, but holds none.")
    for pair in pairs:
        if not pair.fine.exists():
            raise InputError(f"{pair.coarse} has no partner: {pair.fine} is missing.")
    return pairs


def _find_lr_hr_pairs(directory: Path) -> Iterator[Pair]:
    altitudes = {name: record.altitude for name, record in read_manifest(directory).patches.items()}
    for path in find_scenes(directory / "lr"):
        yield Pair(path, directory / "hr" / path.name, altitude=altitudes.get(path.name))


def _find_oli2msi_pairs(directory: Path, split: Split) -> Iterator[Pair]:
    card = CARDS["oli2msi-x3"]
    for path in find_scenes(directory / f"{split}_lr"):
        yield Pair(path, directory / f"{split}_hr" / path.name, card.bands, card.units, is_published=True)


def _find_dsr_pairs(directory: Path, split: Split) -> Iterator[Pair]:
    """Yield the pairs under SCENE/ALTITUDE/PATCH/, preferring the colour-corrected coarse image."""
    try:
        for scene_name in json.loads((directory / DSR_SPLITS_FILENAME).read_bytes())[split]:
            for fine_path in sorted((directory / str(scene_name)).glob("*/*/tele.png")):
                coarse_path = fine_path.with_name("color_correction.png")
                if not coarse_path.exists():
                    coarse_path = fine_path.with_name("hasselblad0.png")
                yield Pair(coarse_path, fine_path, altitude=float(fine_path.parents[1].name), is_published=True)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{directory} does not have the layout of the DSR data set ({error}).") from None


def open_pair(
    pair: Pair, band_names: Sequence[str] | None = None, units: tuple[float, float] | None = None
) -> OpenedPair:
    """Open both images and match their bands: by role if all have one, and otherwise by position.

    Raises InputError if the images differ in band count or aspect ratio, or do not show the same thing.
    """
    coarse, fine = (open_scene(path, band_names or pair.bands or None, units) for path in (pair.coarse, pair.fine))
    (coarse_height, coarse_width), (fine_height, fine_width) = coarse.bands[0].grid.shape, fine.bands[0].grid.shape
    scale = Fraction(fine_height, coarse_height)
    if scale != Fraction(fine_width, coarse_width) or scale <= 1 or len(fine.bands) != len(coarse.bands):
        raise InputError(
            f"{pair.fine} must have the bands of {pair.coarse}, and be larger by one factor along both sides."
        )
    fine_bands = {band: match for band in coarse.bands if band.role and (match := fine.find_band(band.role))}
    if len(fine_bands) < len(coarse.bands):
        fine_bands = dict(zip(coarse.bands, fine.bands, strict=True))
    if not pair.is_published and (mismatch := find_mismatch(fine_bands, scale)):
        raise InputError(f"{pair.coarse} and {pair.fine} are not a pair: {mismatch}.")
    return OpenedPair(coarse, fine_bands, scale)


def load_sen2venus_files(directory: Path, scale: int) -> Iterator[Sen2VenusFile]:
    """Yield the SEN2VENµS tensors for `scale` under `directory`. Raises InputError if one is invalid."""
    if scale not in SEN2VENUS_SUFFIXES:
        return
    coarse_suffix, fine_suffix = SEN2VENUS_SUFFIXES[scale]
    for coarse_path in sorted(directory.rglob(f"*_{coarse_suffix}.pt")):
        import torch

        fine_path = coarse_path.with_name(coarse_path.name.replace(coarse_suffix, fine_suffix))
        try:
            coarse, fine = (
                torch.load(path, "cpu", weights_only=True, mmap=True).numpy() for path in (coarse_path, fine_path)
            )
        except (OSError, RuntimeError, AttributeError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{coarse_path} or its 5 m partner cannot be read as a tensor ({type(error).__name__})."
            ) from None
        if coarse.ndim != 4 or fine.shape != (*coarse.shape[:2], *(scale * size for size in coarse.shape[2:])):
            raise InputError(
                f"{coarse_path} and its 5 m partner have shapes that do not match: {coarse.shape} and {fine.shape}."
            )
        yield Sen2VenusFile(coarse_path.stem, CARDS[f"sen2venus-x{scale}"], coarse, fine)
