"""Run the four-way comparison of the DSR paper on simulated altitudes.

    python benchmarks/altitude.py DRONE_IMAGES [--steps 300]

A higher altitude is simulated by downsampling an image and adding blur, as wind and haze do. Every third image is
held out of fine-tuning.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from common import write_raster
from msgspec.structs import replace

from geosr import load_model
from geosr.datasets.sensor import degrade_image
from geosr.engine.resample import resize_bicubic
from geosr.evaluation.scoring import evaluate_model
from geosr.options import Hardware, Options
from geosr.training.recipe import load_recipe
from geosr.training.run import train_model

SCALE = 4
# The downsampling factor and the MTF at the Nyquist frequency, by altitude in metres.
ALTITUDES = {20: (1.0, 0.3), 50: (1.5, 0.12), 120: (2.25, 0.04)}
# The value of `Recipe.altitude`, and the altitude that replaces the real one in the evaluation, by title.
VARIANTS = {"Fine-tuned": (False, None), "Constant altitude": (80.0, 80.0), "Altitude-aware": (True, None)}


def simulate_pair(pixels, altitude, rng):
    """Return the low-resolution and the high-resolution image of `pixels` from `altitude`."""
    downsampling_factor, mtf = ALTITUDES[altitude]
    shape = tuple(int(size / downsampling_factor) // SCALE * SCALE for size in pixels.shape[1:])
    high_resolution = resize_bicubic(pixels, shape)
    low_resolution = degrade_image(high_resolution, SCALE, mtf)
    return low_resolution + rng.standard_normal(low_resolution.shape), high_resolution


def write_pairs(image_paths, directory):
    """Write a pair for each image and altitude, and the manifest that gives the altitudes. Return `directory`."""
    rng, records = np.random.default_rng(0), {}
    for path in image_paths:
        with rasterio.open(path) as dataset:
            pixels = dataset.read().astype("float32")
        for altitude in ALTITUDES:
            file_name = f"{path.stem}_{altitude}.tif"
            for subdirectory, image in zip(("lr", "hr"), simulate_pair(pixels, altitude, rng), strict=True):
                rgb = image.round().clip(0, 255).astype("uint8")
                write_raster(directory / subdirectory / file_name, rgb, ("red", "green", "blue"))
            records[file_name] = {"shift": [0, 0], "correlation": 1, "altitude": altitude}
    (directory / "manifest.json").write_text(json.dumps({"format": 1, "scale": str(SCALE), "patches": records}))
    return directory


def evaluate_pairs(directory, **options):
    (table,) = evaluate_model([str(directory)], Options(**options), Hardware())
    return table


def print_row(title, table, method="model"):
    columns = [*table["altitudes"].values(), table["overall"]]
    print("|", title, *(f"| {scores[method]['y_psnr']:.2f}" for scores in columns), "|", flush=True)


def compare_variants(image_paths, recipe, directory):
    test_paths = image_paths[::3]
    test_directory = write_pairs(test_paths, directory / "test")
    training_directory = write_pairs([path for path in image_paths if path not in test_paths], directory / "train")
    print("| Y PSNR, dB", *(f"| {altitude} m" for altitude in ALTITUDES), "| All |\n|---|---|---|---|---|")
    pretrained_table = evaluate_pairs(test_directory)
    print_row("Bicubic", pretrained_table, "bicubic")
    print_row("Pretrained", pretrained_table)
    model_path = directory / "model.safetensors"
    for title, (recipe_altitude, evaluation_altitude) in VARIANTS.items():
        train_model(training_directory, model_path, replace(recipe, altitude=recipe_altitude), load_model())
        print_row(title, evaluate_pairs(test_directory, model=model_path, altitude=evaluation_altitude))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    recipe = load_recipe("finetune")
    recipe = replace(recipe, schedule=replace(recipe.schedule, steps=args.steps, batch_size=8, learning_rate=1e-3))
    with tempfile.TemporaryDirectory() as directory:
        compare_variants(sorted(args.image_directory.glob("*.tif")), recipe, Path(directory))


if __name__ == "__main__":
    main()
