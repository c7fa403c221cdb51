"""Writing patches to a directory of pairs, with a manifest and a preview of their alignment."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import rasterio
from PIL import Image

from ..datasets.pair_directories import MANIFEST_FILENAME, Manifest, PatchRecord, read_manifest
from ..engine.resample import resize_bicubic
from ..engine.rounding import convert_to_dtype
from ..errors import InputError, OutputError
from ..files import write_atomically
from ..grid import Grid
from ..io.raster import suppress_georeferencing_warning
from ..scene.bands import Band, Scene
from ..scene.xmp import parse_photo_altitude
from .extraction import PairingOptions, PatchCounts, PatchPair, extract_patches, match_bands

MAX_PREVIEW_PATCHES = 8


def write_pairs(coarse: Scene, fine: Scene, directory: Path, options: PairingOptions, overwrite: bool) -> PatchCounts:
    """Add the patches of two scenes to `directory`, which is not modified until all have been extracted.

    Raises OutputError if `directory` has another scale, or has patches of these scenes and `overwrite` is False.
    Raises InputError if no patch is usable.
    """
    coarse_bands, fine_bands = match_bands(coarse, fine, options.band_names)
    manifest, prefix = read_manifest(directory), f"{coarse.name}_{fine.name}_r"
    if manifest.scale not in ("", str(options.scale)):
        raise OutputError(f"{directory} holds pairs at scale {manifest.scale}; use another directory.")
    existing_paths = [path for name in ("lr", "hr") for path in (directory / name).glob("*.tif")]
    replaced_paths = [path for path in existing_paths if path.name.startswith(prefix)]
    if replaced_paths and not overwrite:
        raise OutputError(f"{directory} already has pairs of these images; add --overwrite to replace them.")

    records = {name: record for name, record in manifest.patches.items() if not name.startswith(prefix)}
    altitude = options.altitude or parse_photo_altitude(coarse)
    counts, preview_patches = PatchCounts(), list[PatchPair]()
    with tempfile.TemporaryDirectory(".geosr", ".pairs", _find_existing_ancestor(directory)) as staging_directory:
        for patch in extract_patches(coarse_bands, fine_bands, options, counts):
            name, grid = (
                f"{prefix}{patch.window.top}c{patch.window.left}.tif",
                coarse_bands[0].grid.crop_grid(patch.window),
            )
            _write_patch(Path(staging_directory, "lr", name), patch.coarse, coarse_bands, grid)
            _write_patch(Path(staging_directory, "hr", name), patch.fine, coarse_bands, grid.scale_grid(options.scale))
            records[name] = PatchRecord(
                patch.shift, round(patch.correlation, 4), altitude, coarse.location, fine.location
            )
            if len(preview_patches) < MAX_PREVIEW_PATCHES:
                preview_patches.append(patch)
        if not counts.accepted:
            raise InputError(
                f"No patch is usable: {counts.with_low_correlation} correlate below {options.min_correlation} "
                f"and {counts.with_nodata} have nodata."
            )
        for path in replaced_paths:
            path.unlink()
        _move_patches(Path(staging_directory), directory)

    manifest = Manifest(scale=str(options.scale), patches=records)
    with write_atomically(directory / MANIFEST_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps(msgspec.to_builtins(manifest), indent=1))
    with write_atomically(directory / "alignment.png") as temporary_path:
        _draw_alignment_preview(preview_patches).save(temporary_path)
    return counts


def _find_existing_ancestor(path: Path) -> Path:
    """Return `path` or its nearest existing parent. Files staged there can be renamed to `path`."""
    return next(candidate for candidate in (path.absolute(), *path.absolute().parents) if candidate.exists())


def _move_patches(staging_directory: Path, directory: Path) -> None:
    for staged_path in sorted(staging_directory.glob("*/*.tif")):
        destination = directory / staged_path.relative_to(staging_directory)
        destination.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(destination)


def _write_patch(path: Path, pixels: np.ndarray, bands: Sequence[Band], grid: Grid) -> None:
    path.parent.mkdir(exist_ok=True)
    dtype = np.result_type(*(band.dtype for band in bands)).name
    profile = {
        "count": len(bands),
        "height": grid.shape[0],
        "width": grid.shape[1],
        "dtype": dtype,
        "crs": grid.crs,
        "transform": grid.transform,
        "compress": "deflate",
        "photometric": "MINISBLACK",
    }
    with suppress_georeferencing_warning(), rasterio.open(path, "w", **profile) as dataset:
        dataset.descriptions = [band.name or band.role for band in bands]
        dataset.scales = [band.scale for band in bands]
        dataset.offsets = [band.offset for band in bands]
        dataset.write(convert_to_dtype(pixels.copy(), dtype, None).astype(dtype))


def _draw_alignment_preview(patches: Sequence[PatchPair]) -> Image.Image:
    """Return each fine patch above its difference from bicubic, which is symmetric around edges if it is aligned."""
    columns = []
    for patch in patches:
        grey = patch.fine.mean(0)
        difference = np.abs(patch.fine - resize_bicubic(patch.coarse, patch.fine.shape[1:])).mean(0)
        planes = [plane / (np.quantile(plane, 0.99) + 1e-20) for plane in (grey - grey.min(), difference)]
        columns.append(np.pad(np.vstack(planes), 2))
    return Image.fromarray((np.clip(np.hstack(columns), 0, 1) * 255).astype(np.uint8))
