"""Loading a directory of rasters or of image pairs as weighted training images."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.pair_directories import Pair, find_pairs, load_sen2venus_files, open_pair
from ..engine.render import read_step
from ..errors import InputError
from ..grid import Grid, Window
from ..heuristics.roles import assign_roles
from ..models.card import Card, Units
from ..models.mapping import find_model_band, get_required_bands, sort_by_wavelength
from ..plan.native import build_guide_step, build_native_step, compute_native_placement
from ..plan.steps import Read, Resample, Step
from ..readers.discovery import find_scenes
from ..readers.opening import open_scene
from ..scene import names
from ..scene.bands import Band, Scene, get_finest_grid
from ..scene.xmp import parse_photo_altitude
from . import twins
from .patches import TrainingImage
from .recipe import Recipe
from .sharpening import pair_other_dates

IN_MEMORY_BYTES = 3 << 30  # a larger data set is read from disk patch by patch
MAX_TWIN_SIZE = 768  # twins are always held in memory, so a large scene contributes only its centre
AREA_EXPONENT = 0.7  # of an image's sampling weight; at 1, a few large scenes would supply nearly all patches


@dataclass(frozen=True)
class Dataset:
    images: list[TrainingImage]
    scale: int | None = None  # of real pairs; None if the coarse sensor is simulated
    bands: tuple[str, ...] = ()  # the band names and units of a published data set
    units: Units = "any"
    twins: Sequence[TrainingImage] = ()


@dataclass(frozen=True)
class LazyArray:
    """Reads a window of `step` when it is sliced by bands, rows and columns."""

    step: Step

    @property
    def shape(self) -> tuple[int, ...]:
        return self.step.band_count, *self.step.shape

    def __getitem__(self, slices: tuple[slice, slice, slice]) -> np.ndarray:
        band_slice, row_slice, column_slice = slices
        top, bottom, _ = row_slice.indices(self.step.shape[0])
        left, right, _ = column_slice.indices(self.step.shape[1])
        return read_step(self.step, Window(top, bottom, left, right))[band_slice]


class ImageGroup(NamedTuple):
    """Identifies the images that divide one sampling weight between them."""

    subdirectory: str
    has_real_guides: bool


def load_dataset(directory: Path, card: Card, recipe: Recipe) -> Dataset:
    """Return the training images under `directory` for the model that `card` describes.

    Raises InputError if `directory` is missing or holds no suitable images.
    """
    if not directory.exists():
        raise InputError(f"{directory} does not exist.")
    if pairs := find_pairs(directory, "train"):
        return _load_into_memory_if_small(_open_paired_dataset(pairs, card))
    if sen2venus_dataset := _open_sen2venus_dataset(directory, card.scales):
        return sen2venus_dataset
    return _load_into_memory_if_small(_open_scene_dataset(directory, card, recipe))


def _load_into_memory_if_small(dataset: Dataset) -> Dataset:
    layers = [layer for image in dataset.images for layer in (image.pixels, image.high_resolution) if layer is not None]
    if np.float32().nbytes * sum(math.prod(layer.shape) for layer in layers) > IN_MEMORY_BYTES:
        return dataset
    images = []
    for image in dataset.images:
        high_resolution = None if image.high_resolution is None else image.high_resolution[:, :, :]
        images.append(replace(image, pixels=image.pixels[:, :, :], high_resolution=high_resolution))
    return replace(dataset, images=images)


def _select_model_bands(scene: Scene, card: Card) -> list[Band]:
    """Return the bands that `card` names, or else the continuous bands at the scene's finest native resolution."""
    if card.bands:
        return get_required_bands(scene, card)
    candidates = [band for band in scene.bands if band.kind == "continuous" and not band.is_auxiliary]
    bands = [
        band for band in candidates if band.grid == get_finest_grid(candidates) and band.native_placement.step == 1
    ]
    if not card.statistics:
        return sort_by_wavelength(bands)
    if len(bands) != card.slots:
        raise InputError(f"{scene.location} has {len(bands)} bands, but the recipe's network takes {card.slots}.")
    return bands


def _open_sen2venus_dataset(directory: Path, scales: Sequence[int]) -> Dataset | None:
    """Return the memory-mapped patches for the first of `scales` that `directory` has, or None."""
    for scale in scales:
        if files := list(load_sen2venus_files(directory, scale)):
            images = [
                TrainingImage(coarse, fine)
                for file in files
                for coarse, fine in zip(file.coarse_patches, file.fine_patches, strict=True)
            ]
            return Dataset(images, scale, files[0].card.bands, files[0].card.units)
    return None


def _open_paired_dataset(pairs: Sequence[Pair], card: Card) -> Dataset:
    """At a scale other than 2, 3 or 4, such as 50/9, the targets are resampled to the network's nearest scale."""
    images, scales = [], set()
    for pair in pairs:
        coarse_scene, fine_bands, pair_scale = open_pair(pair)
        adopts_dataset_bands = pair.bands and card.statistics and not card.bands
        bands = list(coarse_scene.bands) if adopts_dataset_bands else _select_model_bands(coarse_scene, card)
        scale = int(pair_scale) if pair_scale in (2, 3, 4) else card.find_nearest_scale(pair_scale)
        scales.add(scale)
        if len(scales) > 1:
            raise InputError(f"{pair.fine} is at another scale (x{pair_scale}) than the pairs before it.")
        height, width = bands[0].grid.shape
        target: Step = Read(tuple(fine_bands[band] for band in bands))
        if pair_scale != scale:
            target = Resample(target, "cubic", (height * scale, width * scale))
        altitude = pair.altitude or parse_photo_altitude(coarse_scene)
        images.append(TrainingImage(LazyArray(Read(tuple(bands))), LazyArray(target), height * width, altitude))
    return Dataset(images, scales.pop(), pairs[0].bands, pairs[0].units)


def _open_scene_dataset(directory: Path, card: Card, recipe: Recipe) -> Dataset:
    """Return the scenes under `directory` as targets for a simulated sensor."""
    directory_weights = recipe.directory_weights
    uses_twins = not (card.bands or card.statistics or card.sharpens)
    groups: dict[ImageGroup, list[TrainingImage]] = defaultdict(list)
    twin_images: list[TrainingImage] = []
    images_with_grids: list[tuple[Grid, TrainingImage]] = []
    for path in find_scenes(directory, recursive=True):
        scene = open_scene(path)
        subdirectory = next(iter(path.relative_to(directory).parts), "") if directory_weights else ""
        image = _create_training_image(path, scene, card)
        if image is None or (directory_weights and not directory_weights.get(subdirectory)):
            continue
        groups[ImageGroup(subdirectory, image.high_resolution is not None)].append(image)
        images_with_grids.append((scene.bands[0].grid, image))
        if uses_twins and (twin_image := _create_twin_image(_add_10m_bands(path, scene))):
            twin_images.append(twin_image)

    if not any(group.has_real_guides or not card.guides for group in groups):
        requirement = f"scenes with {', '.join(card.guides + card.bands)}" if card.guides else "rasters"
        location = f" under {', '.join(directory_weights)}" if directory_weights else ""
        raise InputError(f"{directory} holds no {requirement}{location}.")
    images = _assign_weights(groups, card, recipe)
    if card.sharpens and (date_pairs := pair_other_dates(images_with_grids)):
        fraction = recipe.other_date_fraction
        images = _normalize_weights(images, 1 - fraction) + _normalize_weights(date_pairs, fraction)
    return Dataset([image for image in images if image.weight], twins=twin_images)


def _assign_weights(groups: dict[ImageGroup, list[TrainingImage]], card: Card, recipe: Recipe) -> list[TrainingImage]:
    """Return the images of `groups`, with each group's weight divided between its images by area."""
    weighted_images = []
    for group, images in groups.items():
        group_weight = recipe.directory_weights.get(group.subdirectory, 1)
        if card.guides and not group.has_real_guides:
            group_weight *= recipe.synthetic_guide_ratio
        sizes = np.array([math.prod(image.pixels.shape[1:]) for image in images]) ** AREA_EXPONENT
        for image, size in zip(images, sizes, strict=True):
            weighted_images.append(replace(image, weight=group_weight * size / sizes.sum()))
    return weighted_images


def _normalize_weights(images: list[TrainingImage], total_weight: float) -> list[TrainingImage]:
    current_total = sum(image.weight for image in images)
    return [replace(image, weight=image.weight * total_weight / current_total) for image in images]


def _create_training_image(path: Path, scene: Scene, card: Card) -> TrainingImage | None:
    """Return `scene` as a training image, or None if it has too few bands.

    For a guided model, a scene that lacks the model's bands is a single-resolution image, whose guides are simulated.
    """
    if card.guides:
        image = _create_guided_image(_add_10m_bands(path, scene), card.guides, card.bands, card.scales[0])
        if image is not None:
            return image
    bands = _select_model_bands(scene, Card(name=card.name) if card.guides else card)
    if len(bands) < max(len(card.guides), 1):
        return None
    return TrainingImage(LazyArray(build_native_step(bands)), altitude=parse_photo_altitude(scene))


def _add_10m_bands(path: Path, scene: Scene) -> Scene:
    """If `path` is NAME_20m.tif and NAME_10m.tif exists, return both as one Sentinel-2 scene; otherwise `scene`."""
    path_10m = path.with_name(path.name.replace("_20m.", "_10m."))
    if path_10m == path or not path_10m.exists():
        return scene
    bands_10m = open_scene(path_10m).bands
    bands = bands_10m + scene.bands
    if scene.bands[0].grid.find_placement_on(bands_10m[0].grid) is None:
        # Crops with invalid georeferencing are aligned by their sizes.
        bands = tuple(replace(band, grid=replace(band.grid, transform=None)) for band in bands)
    return assign_roles(replace(scene, bands=bands, sensor=names.SENTINEL2))


def _create_guided_image(
    scene: Scene, guide_names: Sequence[str], band_names: Sequence[str], scale: int
) -> TrainingImage | None:
    """Return the named bands with their guides, or None if one is missing or the guides are not `scale` times finer."""
    required_names = (*guide_names, *band_names)
    found_bands = [band for name in required_names if (band := find_model_band(scene, name))]
    if len(found_bands) < len(required_names):
        return None
    guide_bands, bands = found_bands[: len(guide_names)], found_bands[len(guide_names) :]
    placement = compute_native_placement(bands[0], guide_bands[0].grid)
    if placement.step != scale:
        return None
    coarse_step = build_native_step(bands)
    return TrainingImage(LazyArray(coarse_step), LazyArray(build_guide_step(guide_bands, placement, coarse_step.shape)))


def _create_twin_image(scene: Scene) -> TrainingImage | None:
    """Return the centre of the 20 m bands with B08 as the real x2 target of B8A, or None if `scene` lacks them."""
    image = _create_guided_image(scene, [twins.TARGET_BAND], twins.INPUT_BANDS, 2)
    if image is None:
        return None
    _, scene_height, scene_width = image.pixels.shape
    height, width = min(scene_height, MAX_TWIN_SIZE), min(scene_width, MAX_TWIN_SIZE)
    top, left = (scene_height - height) // 2, (scene_width - width) // 2
    coarse = image.pixels[:, top : top + height, left : left + width]
    fine = image.high_resolution[:, 2 * top : 2 * (top + height), 2 * left : 2 * (left + width)]
    target = twins.match_radiometry(fine, coarse[[twins.INPUT_BANDS.index(twins.TWIN_BAND)]])
    return TrainingImage(coarse, target, (height * width) ** AREA_EXPONENT)
