"""The registry is the only list of products: opening, directory search and file tracking all use it."""

import os
from dataclasses import replace

from support import (
    load_pixels,
    write_raster,
)

from geosr import open_scene
from geosr.io.raster_metadata import open_raster
from geosr.readers import discovery, product_files, registry
from geosr.readers.products.base import DirectoryScan, ProductReader


class ManifestReader(ProductReader):
    """A product that consists of NAME.manifest and NAME_pixels.tif."""

    def match_file(self, path):
        if path.suffix != ".manifest":
            return None
        return lambda: replace(open_raster(str(path.with_name(f"{path.stem}_pixels.tif"))), name=path.stem)

    def scan_directory(self, names):
        manifest_names = [name for name in names if name.endswith(".manifest")]
        prefixes = tuple(map(self.get_sidecar_prefix, manifest_names))
        return DirectoryScan(manifest_names, [name for name in names if name.startswith(prefixes)])

    def get_sidecar_prefix(self, file_name):
        return file_name.removesuffix(".manifest") if file_name.endswith(".manifest") else None


def test_registered_reader_is_used_for_opening_search_and_file_tracking(monkeypatch, tmp_path):
    readers = (ManifestReader(), *registry.PRODUCT_READERS)
    for module in (registry, discovery, product_files):
        monkeypatch.setattr(module, "PRODUCT_READERS", readers)
    pixels_path = write_raster(tmp_path / "farm_pixels.tif", load_pixels())
    other_path = write_raster(tmp_path / "other.tif", load_pixels())
    manifest_path = tmp_path / "farm.manifest"
    manifest_path.touch()

    assert open_scene(manifest_path).name == "farm"
    assert list(discovery.find_scenes(tmp_path)) == [manifest_path, other_path]
    assert product_files.SidecarIndex().find_files(str(manifest_path)) == [str(manifest_path), str(pixels_path)]


def test_search_yields_truncated_raster_and_ignores_other_data(tmp_path):
    truncated_path = write_raster(tmp_path / "a.dat", load_pixels(), driver="ENVI")
    os.truncate(truncated_path, truncated_path.stat().st_size - 200)
    text_path = tmp_path / "is truncated.dat"  # the name occurs in the error message
    text_path.write_text("Not a raster.")
    finder = discovery.SceneFinder()
    assert list(finder.find_scenes(tmp_path)) == [truncated_path]
    assert finder.ignored_paths == [text_path]
