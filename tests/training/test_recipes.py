"""The shipped training recipes."""

import pytest
from msgspec.structs import replace
from support import REPOSITORY_ROOT

from geosr import load_model
from geosr.cli.train import build_recipe
from geosr.network.config import Architecture
from geosr.training.recipe import Losses, load_recipe

WEIGHTS_DIRECTORY = REPOSITORY_ROOT / "weights"
RECIPE_NAMES = sorted(path.stem for path in WEIGHTS_DIRECTORY.glob("*.toml"))
RECIPE_NAMES_WITH_WEIGHTS = [name for name in RECIPE_NAMES if (WEIGHTS_DIRECTORY / f"{name}.safetensors").exists()]


def build_card_fields(source):
    return build_recipe(source, step_count=None, seed=None, kernel_path=None, altitude_aware=False).card


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_shipped_recipe_is_valid_and_sets_no_licence_or_data_by_name(name):
    card_fields = build_card_fields(name)
    assert card_fields.licence == ""
    assert card_fields.data == ""


def test_recipe_given_as_path_sets_licence():
    assert build_card_fields(str(WEIGHTS_DIRECTORY / "default.toml")).licence == "MIT"


@pytest.mark.parametrize("name", RECIPE_NAMES_WITH_WEIGHTS)
def test_shipped_recipe_describes_shipped_weights(name):
    recipe, architecture = load_recipe(name), load_model(name).card.architecture
    assert recipe.network == replace(architecture, sharpens=False, peaks=False, error_width=0)
    assert recipe.sharpens == architecture.sharpens
    assert architecture.error_width > 0


def test_paper_recipe_has_published_hyperparameters():
    recipe = load_recipe("paper")
    assert recipe.network == Architecture()
    assert recipe.losses == Losses(ncc=1, ssim=1, balance=0.2)
    assert recipe.schedule.compute_learning_rate(0) == 1e-4
    assert recipe.schedule.compute_learning_rate(0.99) == 1e-4
    assert recipe.schedule.batch_size == 8
