"""Count the tiles and CPU seconds of 200 fields in a full Sentinel-2 scene, and compare them with the whole scene.

python benchmarks/fields.py
"""

import math
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from rasterio.transform import from_origin

from geosr.batch.runner import BatchRunner
from geosr.engine.runtime import Runtime
from geosr.execution.job import JobRequest, plan_single_source
from geosr.options import Hardware, Options, OutputOptions

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "virginia.tif"
CRS, PIXEL_SIZE = "EPSG:32632", 10
SCENE_SIZE, BLOCK_SIZE = 10980, 512  # in pixels
REGION_OFFSET, REGION_SIZE = 4096, 1024  # in pixels
FIELD_COUNT, FIELD_SIZE_METRES = 200, 300


class Measurement(NamedTuple):
    tile_count: int
    cpu_seconds: float
    first_request: JobRequest


def write_scene(path):
    """Write the example, mirrored to SCENE_SIZE pixels, one row of blocks at a time."""
    with rasterio.open(EXAMPLE_PATH) as dataset:
        pixels, band_names = dataset.read(), dataset.descriptions
    strip = np.pad(pixels, [(0, 0), (0, BLOCK_SIZE), (0, SCENE_SIZE)], "symmetric")[:, :BLOCK_SIZE, :SCENE_SIZE]
    grid = {"crs": CRS, "transform": from_origin(0, PIXEL_SIZE * SCENE_SIZE, PIXEL_SIZE, PIXEL_SIZE)}
    layout = {"tiled": True, "blockxsize": BLOCK_SIZE, "blockysize": BLOCK_SIZE, "compress": "zstd", "zstd_level": 1}
    with rasterio.open(path, "w", "GTiff", SCENE_SIZE, SCENE_SIZE, 4, dtype="uint16", **grid, **layout) as dataset:
        dataset.descriptions, dataset.nodata = band_names, 0
        for top in range(0, SCENE_SIZE, BLOCK_SIZE):
            bottom = min(top + BLOCK_SIZE, SCENE_SIZE)
            dataset.write(strip[:, : bottom - top], window=((top, bottom), (0, SCENE_SIZE)))
    return path


def write_fields(path):
    """Write FIELD_COUNT squares at random positions in the scene, each with a unique `name` attribute."""
    left, bottom = np.random.default_rng(0).uniform(0, PIXEL_SIZE * SCENE_SIZE - FIELD_SIZE_METRES, (2, FIELD_COUNT))
    geometries = shapely.to_wkb(shapely.box(left, bottom, left + FIELD_SIZE_METRES, bottom + FIELD_SIZE_METRES))
    pyogrio.raw.write(path, geometries, [np.arange(FIELD_COUNT)], ["name"], crs=CRS, geometry_type="Polygon")
    return path


@contextmanager
def record_batch_sizes():
    """Yield a list that receives the number of tiles in each call of a model."""
    batch_sizes, original_run_model = [], Runtime.run_model

    def run_model(runtime, spec, tiles, value_ranges):
        batch_sizes.append(len(tiles))
        return original_run_model(runtime, spec, tiles, value_ranges)

    with patch.object(Runtime, "run_model", run_model):
        yield batch_sizes


def measure_run(source, output_path, each=None, **region_options):
    start_time = time.process_time()
    options, output_options = Options(4, **region_options), OutputOptions(str(output_path), each=each)
    with record_batch_sizes() as batch_sizes, BatchRunner(options, Hardware("cpu"), output_options) as runner:
        requests = runner.resolve_inputs([str(source)])
        assert all(result.status != "failed" for result in runner.run(requests))
    return Measurement(sum(batch_sizes), time.process_time() - start_time, requests[0])


def estimate_scene_seconds(source, directory):
    """Return the CPU seconds of the whole scene, extrapolated from a region by the number of tiles."""
    start, stop = PIXEL_SIZE * REGION_OFFSET, PIXEL_SIZE * (REGION_OFFSET + REGION_SIZE)
    region = measure_run(source, directory / "region.tif", bounds=(start, start, stop, stop))
    tiling = plan_single_source(region.first_request).plan.tilings[0]
    scene_tile_count = math.prod(axis.tile_count for axis in tiling.axes)
    scene_seconds = region.cpu_seconds * scene_tile_count / region.tile_count
    print(
        f"region: {region.tile_count} tiles, {region.cpu_seconds:.1f} CPU s; "
        f"so the whole, with {scene_tile_count} tiles, takes about {scene_seconds:.0f}"
    )
    return scene_seconds


def main():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        source, aoi_path = write_scene(directory / "scene.tif"), write_fields(str(directory / "fields.gpkg"))
        measure_run(source, directory / "warmup.tif", bounds=(0, 0, PIXEL_SIZE, PIXEL_SIZE))
        scene_seconds = estimate_scene_seconds(source, directory)
        for label in ("fields", "rerun"):
            tile_count, seconds, _ = measure_run(source, directory / "field.tif", "name", aoi=aoi_path, clip=True)
            print(f"{label}: {tile_count} tiles, {seconds:.1f} CPU s, {seconds / scene_seconds:.1%} of the whole")


if __name__ == "__main__":
    main()
