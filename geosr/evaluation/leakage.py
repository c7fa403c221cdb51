"""Detecting validation data that is also training data, including renamed copies and overlapping crops."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..datasets.pair_directories import SEN2VENUS_TARGET_GLOB, Split, find_pairs, open_pair
from ..errors import UsageError
from ..grid import Window
from ..readers.discovery import find_scenes
from ..readers.opening import open_scene
from ..scene.bands import Band, Scene
from ..scene.pixels import read_bands, sample_windows

PROBE_SIZE = 64  # pixels a side that are compared where two scenes overlap
MIN_DISTINCT_VALUES = 9  # masks and constant bands can be equal in unrelated scenes
ADVICE = "keep the two apart"


def check_no_leakage(training_path: Path, validation_path: Path) -> None:
    """Raise UsageError if the validation data overlaps the training data, or InputError if it has an invalid pair."""
    if validation_path.resolve().is_relative_to(training_path.resolve()):
        raise UsageError(f"--validate {validation_path} lies within the training data; {ADVICE}.")
    training_names, validation_names = (
        {path.name for path in directory.rglob(SEN2VENUS_TARGET_GLOB)} for directory in (training_path, validation_path)
    )
    if common_names := training_names & validation_names:
        raise UsageError(f"{min(common_names)} is in both the training data and --validate; {ADVICE}.")
    for pair in find_pairs(validation_path, "test"):
        open_pair(pair)  # an invalid pair must fail before training, not after it

    validation_scenes = list(_open_scenes(validation_path, "test"))
    scenes_by_digest = {digest: scene for scene in validation_scenes for digest in _hash_sample(scene)}
    for scene in _open_scenes(training_path, "train"):
        copies = (scenes_by_digest[digest] for digest in _hash_sample(scene) if digest in scenes_by_digest)
        crops = (other for other in validation_scenes if _has_identical_overlap(scene, other))
        if duplicate := next(copies, None) or next(crops, None):
            raise UsageError(f"{duplicate.location} has pixels of {scene.location}, which is trained on; {ADVICE}.")


def _open_scenes(path: Path, split: Split) -> Iterator[Scene]:
    pair_paths = [image_path for pair in find_pairs(path, split) for image_path in (pair.coarse, pair.fine)]
    return map(open_scene, pair_paths or find_scenes(path, recursive=split == "train"))


def _hash_sample(scene: Scene) -> Iterator[bytes]:
    """Yield a digest per band of one central window, which does not depend on the scene's georeferencing."""
    for _, pixels in sample_windows(_get_first_grid_bands(scene), max_count=1):
        yield from _hash_planes(pixels)


def _has_identical_overlap(scene: Scene, other: Scene) -> bool:
    """Return True if the scenes are different crops of one grid, and a band is identical where they overlap."""
    grid, other_grid = scene.bands[0].grid, other.bands[0].grid
    placement = other_grid.find_placement_on(grid)
    if grid == other_grid or placement is None or placement.step != 1:
        return False
    other_window = Window.from_shape(other_grid.shape).translate_window(placement.row, placement.column)
    overlap = other_window.intersect_window(Window.from_shape(grid.shape))
    top, left = (sum(span) // 2 - PROBE_SIZE // 2 for span in overlap.spans)
    probe = Window.from_shape((PROBE_SIZE, PROBE_SIZE)).translate_window(top, left).intersect_window(overlap)
    pixels = read_bands(_get_first_grid_bands(scene), probe)
    other_pixels = read_bands(_get_first_grid_bands(other), probe.translate_window(-placement.row, -placement.column))
    return not _hash_planes(pixels).isdisjoint(_hash_planes(other_pixels))


def _get_first_grid_bands(scene: Scene) -> list[Band]:
    return [band for band in scene.bands if band.grid == scene.bands[0].grid]


def _hash_planes(pixels: np.ndarray) -> set[bytes]:
    textured_planes = (plane for plane in pixels if len(np.unique(plane)) >= MIN_DISTINCT_VALUES)
    return {hashlib.sha256(plane.tobytes()).digest() for plane in textured_planes}
