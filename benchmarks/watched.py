"""Time a run over a directory whose outputs are all up to date.

    python benchmarks/watched.py [SCENE_COUNT]

The run must load no weights and open no raster. Without its status cache, it reads the tags of each output instead.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import GEOSR_COMMAND, load_pixels, write_raster

UPSCALE_ARGUMENTS = ["upscale", "in", "--recursive", "--scale", "2", "-o", "done/", "--quiet"]
SCENES_PER_DIRECTORY = 100
# Runs the command, and reports its time, the rasters that it opened and the backends that it imported.
INSTRUMENTED_SCRIPT = """
import atexit, sys, time

start_time, open_calls = time.monotonic(), []
import rasterio, tifffile

def record_calls(function):
    def wrapper(*args, **kwargs):
        open_calls.append(args)
        return function(*args, **kwargs)
    return wrapper

@atexit.register
def print_report():
    backends = sorted({"torch", "openvino"} & set(sys.modules))
    print(
        f"{time.process_time():.1f} CPU-s, {time.monotonic() - start_time:.1f} s, {len(open_calls)} rasters opened, "
        f"back ends loaded: {backends or 'none'}"
    )

rasterio.open, tifffile.TiffFile = record_calls(rasterio.open), record_calls(tifffile.TiffFile)
from geosr.cli.main import main
main()
"""


def get_scene_paths(index):
    """Return the path of an input and of its output. All inputs have paths of the same length."""
    stem = f"{index // SCENES_PER_DIRECTORY:03}/{index:05}"
    return Path(f"in/{stem}.tif"), Path(f"done/{stem}_x2.tif")


def write_finished_scenes(scene_count):
    """Upscale one scene, and copy it and its output, with the path of each copy in the tags."""
    first_input_path, first_output_path = get_scene_paths(0)
    write_raster(first_input_path, load_pixels(16))
    subprocess.run([*GEOSR_COMMAND, *UPSCALE_ARGUMENTS], check=True)
    output_bytes = first_output_path.read_bytes()
    for input_path, output_path in map(get_scene_paths, range(1, scene_count)):
        input_path.parent.mkdir(exist_ok=True)
        output_path.parent.mkdir(exist_ok=True)
        shutil.copy2(first_input_path, input_path)
        output_path.write_bytes(output_bytes.replace(bytes(first_input_path), bytes(input_path)))


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path("done").rglob("*.tif")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene_count", type=int, nargs="?", default=10_000)
    scene_count = parser.parse_args().scene_count
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["GEOSR_CACHE"] = os.path.join(directory, "cache")
        write_finished_scenes(scene_count)
        original_times = get_modification_times()
        assert len(original_times) == scene_count
        shutil.rmtree("cache/finished")
        for cache_state in ("without the cache", "with it"):
            print(f"{scene_count} finished scenes, {cache_state}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", INSTRUMENTED_SCRIPT, *UPSCALE_ARGUMENTS], check=True)
        assert get_modification_times() == original_times


if __name__ == "__main__":
    main()
