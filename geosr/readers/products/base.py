"""The interface of a product reader."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ...io.listing import FileListing
from ...scene.bands import Scene

# Opens a product that has been recognized. A directory search recognizes products without opening them.
SceneOpener = Callable[[], Scene]


class DirectoryScan(NamedTuple):
    """The entries of a directory that one reader recognizes."""

    scene_names: Sequence[str] = ()  # files that each open as a scene
    claimed_names: Collection[str] = ()  # entries that the generic search must skip, including `scene_names`


class ProductReader(Protocol):
    """Recognizes and opens one product format, and identifies the files that belong to its products.

    Every method has a default that recognizes nothing, so a reader subclasses this protocol and overrides only those
    that apply to its format. Paths are absolute, and `sensor` is the value of --sensor.
    """

    def match_url(self, url: str) -> SceneOpener | None:
        """Return an opener if `url` names a product. This must not make a request."""
        return None

    def match_file(self, path: Path) -> SceneOpener | None:
        """Return an opener if the local file `path`, such as a metadata file, stands for a product."""
        return None

    def match_listing(self, listing: FileListing, sensor: str | None) -> SceneOpener | None:
        """Return an opener if a directory or archive is a product. May raise `InputError` if it is incomplete."""
        return None

    def annotate_raster(self, scene: Scene, file_name: str, sensor: str | None) -> Scene | None:
        """Return `scene` with the product's nodata value and units if `file_name` is one of the product's rasters.

        This applies to a raster that was opened separately from the rest of its product.
        """
        return None

    def scan_directory(self, names: Sequence[str]) -> DirectoryScan:
        """Return the scenes and product files among the sorted `names` of a directory that has several scenes."""
        return DirectoryScan()

    def owns_directory(self, directory: Path) -> bool:
        """Return True if everything in the product directory `directory` is part of the product."""
        return False

    def represents_directory(self, file_name: str) -> bool:
        """Return True if an input named `file_name` stands for the product in its parent directory."""
        return False

    def get_product_prefix(self, file_name: str) -> str | None:
        """Return the prefix of the product's file names, if `file_name` in a product directory identifies it."""
        return None

    def get_sidecar_prefix(self, file_name: str) -> str | None:
        """Return the prefix of the files that are read together with an input named `file_name`, if it is a product."""
        return None
