"""geosr train"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import UsageError
from ..options import MODEL_PANEL, OUTPUT_PANEL, Hardware
from . import flags
from .console import configure_logging, log
from .evaluate import format_score_tables
from .flags import check_output_path, create_option

if TYPE_CHECKING:
    from ..datasets.sensor import Sensor
    from ..training.recipe import Recipe

EXAMPLES = """Examples:

geosr train pairs/ --init default --minutes 8 --validate held_out/ -o mine.safetensors

geosr train scenes/ --recipe my.toml -o mine.safetensors"""


def train(
    data: Annotated[
        Path, typer.Argument(help="A directory of rasters, of lr/ and hr/ pairs, or of a published data set.")
    ],
    output_path: Annotated[
        Path, typer.Option("--output", "-o", help="The .safetensors file to write.", rich_help_panel=OUTPUT_PANEL)
    ],
    hardware: Annotated[Hardware, "device", "precision", "threads"],
    recipe_source: Annotated[
        str | None,
        create_option(
            "--recipe", MODEL_PANEL, "A TOML file or a shipped recipe.", show_default="compact; finetune with --init"
        ),
    ] = None,
    initial_model_source: Annotated[
        str | None, create_option("--init", MODEL_PANEL, "Fine-tune this model.", metavar="MODEL")
    ] = None,
    teacher_source: Annotated[
        str | None, create_option("--teacher", MODEL_PANEL, "Distil this model, averaged over flips.", metavar="MODEL")
    ] = None,
    minutes: Annotated[
        float | None, create_option("--minutes", MODEL_PANEL, "The maximum training time, in minutes.", min=0.001)
    ] = None,
    step_count: Annotated[
        int | None, create_option("--steps", MODEL_PANEL, "Override the recipe's step count.", min=1)
    ] = None,
    seed: Annotated[int | None, create_option("--seed", MODEL_PANEL, "Override the recipe's seed.", min=0)] = None,
    kernel_path: Annotated[
        Path | None,
        create_option("--kernel", MODEL_PANEL, "Simulate with a kernel.npy from `evaluate --plots`.", metavar="FILE"),
    ] = None,
    altitude_aware: Annotated[
        bool, create_option("--altitude-aware", MODEL_PANEL, "Add the layers that take the camera's altitude.")
    ] = False,
    validation_path: Annotated[
        Path | None,
        create_option("--validate", OUTPUT_PANEL, "Pairs or scenes to score on; never trained on.", metavar="PATH"),
    ] = None,
    overwrite: flags.Overwrite = False,
    quiet: flags.Quiet = False,
) -> None:
    """Train or fine-tune a model. Run the same command again to resume."""
    configure_logging(quiet)
    hardware = replace(hardware, backend="torch")
    check_output_path(output_path, ".safetensors", overwrite)
    recipe_source = recipe_source or ("finetune" if initial_model_source else "compact")
    recipe = build_recipe(recipe_source, step_count, seed, kernel_path, altitude_aware)
    from ..evaluation.validation import Validator
    from ..models.registry import load_model
    from ..training import run

    initial_model = load_model(initial_model_source) if initial_model_source else None
    validator = Validator.from_paths(data, validation_path, hardware, initial_model)
    teacher = load_model(teacher_source) if teacher_source else None
    run.train_model(data, output_path, recipe, initial_model, minutes, hardware, validator.report_progress, teacher)
    log.info("Wrote %s.", output_path)
    if tables := validator.record_final_scores(output_path):
        print(format_score_tables(tables))


def build_recipe(
    source: str, step_count: int | None, seed: int | None, kernel_path: Path | None, altitude_aware: bool
) -> "Recipe":
    """Return the recipe `source` with the command's overrides. Raises UsageError if it or the kernel is invalid."""
    from msgspec import structs

    from ..training.recipe import load_recipe

    recipe = load_recipe(source)
    card, schedule = recipe.card, recipe.schedule
    if not Path(source).is_file():  # a shipped recipe's data and licence describe the shipped weights only
        card = structs.replace(card, data="", licence="")
    if step_count:
        schedule = structs.replace(schedule, steps=step_count, epochs=None)
    if seed is not None:
        schedule = structs.replace(schedule, seed=seed)
    sensor = _replace_kernel(recipe.sensor, kernel_path) if kernel_path else recipe.sensor
    altitude = recipe.altitude or altitude_aware
    return structs.replace(recipe, card=card, schedule=schedule, sensor=sensor, altitude=altitude)


def _replace_kernel(sensor: "Sensor", kernel_path: Path) -> "Sensor":
    import numpy as np
    from msgspec import structs

    try:
        return structs.replace(sensor, kernel=tuple(map(tuple, np.load(kernel_path).tolist())))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"--kernel {kernel_path} is not a blur kernel as a 2-D .npy array ({error}).") from None
