"""Compare the paper's loss, position encodings and mixture with their alternatives, at the size of `compact`.

python benchmarks/ablations.py TRAINING_DIRECTORY SCENE... [--steps 400]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from geosr.evaluation.scoring import evaluate_model
from geosr.options import Hardware, Options
from geosr.training.recipe import Losses, load_recipe
from geosr.training.run import train_model

SCALES = (2, 3, 4)


def create_variants(base_recipe):
    """Return recipes that each differ from `base_recipe` in one respect, by title."""

    def replace_network(**changes):
        return replace(base_recipe, network=replace(base_recipe.network, **changes))

    return {
        "RMS loss, RPE + LePE, mixture": base_recipe,
        "NCC + SSIM loss": replace(base_recipe, losses=Losses(ncc=1, ssim=1, balance=0.2)),
        "mixture with merger": replace_network(feed_forward="merger"),
        "plain MLP": replace_network(feed_forward="mlp", hidden=2 * base_recipe.network.hidden),
        "RPE alone": replace_network(positions=("rpe",)),
        "CPB alone": replace_network(positions=("cpb",)),
        "LePE alone": replace_network(positions=("lepe",)),
        "the first again, another seed": replace(base_recipe, schedule=replace(base_recipe.schedule, seed=1)),
    }


def compute_psnr_gain(scenes, model_path, scale):
    """Return the mean gain over bicubic interpolation, in dB."""
    tables = evaluate_model(scenes, Options(scale, model=model_path), Hardware(backend="torch"))
    return np.mean([table["overall"]["model"]["psnr"] - table["overall"]["bicubic"]["psnr"] for table in tables])


def train_and_score(recipe, training_directory, scenes):
    """Return the PSNR gain at each of SCALES of a model that is trained with `recipe`."""
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "variant.safetensors")
        train_model(training_directory, model_path, recipe)
        return [compute_psnr_gain(scenes, model_path, scale) for scale in SCALES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training_directory", type=Path)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()
    base_recipe = load_recipe("compact")
    base_recipe = replace(base_recipe, schedule=replace(base_recipe.schedule, steps=args.steps))
    print("| Variant | x2 | x3 | x4 |\n|---|---|---|---|")
    for title, recipe in create_variants(base_recipe).items():
        gains = train_and_score(recipe, args.training_directory, args.scenes)
        print("|", title, *(f"| {gain:.2f}" for gain in gains), "|", flush=True)


if __name__ == "__main__":
    main()
