"""The list of product readers. To support another product, implement `ProductReader` and add it here."""

import os
from pathlib import Path

from ..io.listing import ARCHIVE_SUFFIXES, FileListing
from ..scene.bands import Scene
from .products.band_directory import BandDirectoryReader
from .products.base import ProductReader, SceneOpener
from .products.eopf import EopfReader
from .products.hls import HlsReader
from .products.landsat import LandsatReader
from .products.planetscope import PlanetScopeReader
from .products.safe import SafeReader
from .products.stac import StacReader
from .products.theia import TheiaReader

# The first match is used. The last two readers are generic: they match any JSON file and any set of band files.
PRODUCT_READERS: tuple[ProductReader, ...] = (
    EopfReader(),
    SafeReader(),
    LandsatReader(),
    TheiaReader(),
    HlsReader(),
    PlanetScopeReader(),
    StacReader(),
    BandDirectoryReader(),
)


def find_remote_opener(url: str) -> SceneOpener | None:
    """Return the opener of the product at `url`, or None if no reader recognizes it."""
    return next(filter(None, (reader.match_url(url) for reader in PRODUCT_READERS)), None)


def find_local_opener(path: Path, sensor: str | None = None) -> SceneOpener | None:
    """Return the opener of the product at `path`, or None if no reader recognizes it.

    Raises `InputError` for a corrupt archive or an incomplete product, and `OSError` if `path` cannot be listed.
    """
    path = Path(os.path.abspath(path))
    if path.is_dir() or path.suffix.lower() in ARCHIVE_SUFFIXES:
        listing = FileListing(path)
        openers = (reader.match_listing(listing, sensor) for reader in PRODUCT_READERS)
    elif path.is_file():
        openers = (reader.match_file(path) for reader in PRODUCT_READERS)
    else:
        return None
    return next(filter(None, openers), None)


def annotate_raster(scene: Scene, file_name: str, sensor: str | None) -> Scene:
    """Return the single raster `scene` with the conventions of the product that `file_name` belongs to, if any."""
    return next(filter(None, (reader.annotate_raster(scene, file_name, sensor) for reader in PRODUCT_READERS)), scene)
