"""The card and the initial weights of a model that is about to be trained."""

import numpy as np
import torch
from msgspec.structs import asdict, replace

from ..errors import InputError, UsageError
from ..models.base import Model
from ..models.card import FORMAT, Card
from ..network.config import Statistics
from ..network.upscaler import Upscaler
from .datasets import Dataset
from .patches import PatchSampler
from .recipe import Recipe

DEFAULT_ERROR_WIDTH = 48
STATISTICS_EXAMPLE_COUNT = 256


def _create_placeholder_statistics(band_count: int) -> Statistics:
    return Statistics(*[(1.0,) * band_count] * 4)


def create_card(name: str, recipe: Recipe, initial_model: Model | None) -> Card:
    """Return the card of `initial_model` or of `recipe`, with the layers that the recipe and calibration add."""
    if initial_model is None:
        statistics = _create_placeholder_statistics(recipe.network.bands) if recipe.normalization == "fixed" else None
        try:
            card = Card(name=name, architecture=recipe.network, statistics=statistics, **asdict(recipe.card))
        except ValueError as error:
            raise UsageError(f"The recipe's card is invalid: {error}.") from None
    else:
        # The licence and the data statement of the initial model do not describe the new weights.
        summary = recipe.card.summary or f"Fine-tuned from {initial_model.card.name}"
        card = replace(initial_model.card, summary=summary, data=recipe.card.data, licence=recipe.card.licence)
    if card.architecture is None:
        raise UsageError(f"{card.name} has no weights to fine-tune.")
    architecture = replace(
        card.architecture,
        altitude=card.architecture.altitude or bool(recipe.altitude),
        sharpens=card.architecture.sharpens or recipe.sharpens,
        error_width=card.architecture.error_width or DEFAULT_ERROR_WIDTH,
        peaks=card.predicts_residual and not card.guides,  # the error of a guided model is too small for int8
    )
    return replace(card, name=name, format=FORMAT, errors={}, scores={}, architecture=architecture)


def adapt_card_to_dataset(card: Card, dataset: Dataset, recipe: Recipe, is_from_scratch: bool) -> Card:
    """Restrict `card` to the scale of real pairs or of a kernel, and adopt the bands of a known data set."""
    assert card.architecture is not None
    if recipe.schedule.patch_size % card.window:
        raise UsageError(f"The recipe's patch must be a multiple of the network's window, which is {card.window}.")
    if (scale := dataset.scale or recipe.sensor.kernel_scale) is None:
        return card
    if card.guides or card.sharpens:
        raise InputError("A model that takes guides trains on scenes, not on pairs.")
    if scale not in card.scales and not (is_from_scratch and scale > 1):
        raise InputError(f"The pairs or kernel are x{scale}, but the network enlarges by {card.scales}.")
    if card.bands and dataset.bands and card.bands != dataset.bands:
        raise InputError(f"The data has {', '.join(dataset.bands)}, but the model takes {', '.join(card.bands)}.")
    architecture = replace(card.architecture, scales=(scale,))  # other heads would go stale as the trunk changes
    if not (is_from_scratch and card.statistics and dataset.bands):
        return replace(card, architecture=architecture)
    return replace(
        card,
        architecture=replace(architecture, bands=len(dataset.bands)),
        bands=dataset.bands,
        units=dataset.units,
        statistics=_create_placeholder_statistics(len(dataset.bands)),
    )


def measure_statistics(sampler: PatchSampler, scale: int) -> Statistics:
    """Return the mean and the standard deviation of each band. Raises InputError if a band is constant."""
    rng = np.random.default_rng(0)
    examples = [sampler.sample_example(scale, rng) for _ in range(STATISTICS_EXAMPLE_COUNT)]
    rows = [
        measure(np.stack(images), axis=(0, 2, 3), dtype=float)
        for images in ([example.pixels for example in examples], [example.target for example in examples])
        for measure in (np.nanmean, np.nanstd)
    ]
    statistics = Statistics(*(tuple(row.tolist()) for row in rows))
    if not all(std > 0 for std in statistics.input_std):
        raise InputError("A band of the training data is constant, so it cannot be standardized.")
    return statistics


def create_upscaler(card: Card, initial_model: Model | None, seed: int) -> Upscaler:
    """Return a randomly initialized upscaler, with the weights of `initial_model` in the layers that it has."""
    assert card.architecture is not None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        upscaler = Upscaler(card.architecture, card.statistics)
    if initial_model is not None:
        trained = initial_model.module().state_dict()
        trained.pop("network.peaks", None)  # calibration measures them again
        upscaler.load_state_dict({name: trained.get(name, tensor) for name, tensor in upscaler.state_dict().items()})
    elif card.statistics is None:  # start close to bicubic
        for name, parameter in upscaler.network.heads.named_parameters():
            parameter.data *= 0.1 if name.endswith("weight") else 0
    return upscaler


def load_teacher(teacher: Model, card: Card, patch_size: int) -> Upscaler:
    """Return the module of `teacher`. Raises UsageError unless it takes the same input as the model of `card`."""
    teacher_card = teacher.card
    if teacher_card.architecture is None:
        raise UsageError(f"--teacher needs a trained network, and {teacher_card.name} has none.")
    for attribute in ("slots", "bands", "guides", "units", "sharpens", "needs_altitude"):
        if (teacher_value := getattr(teacher_card, attribute)) != (student_value := getattr(card, attribute)):
            raise UsageError(
                f"--teacher {teacher_card.name} must take the same input as the new model, "
                f"but it has {attribute}={teacher_value!r} instead of {student_value!r}."
            )
    if not set(card.scales) <= set(teacher_card.scales):
        raise UsageError(f"--teacher {teacher_card.name} has scales {teacher_card.scales}, not {card.scales}.")
    if patch_size % teacher_card.window:
        raise UsageError(f"The recipe's patch must be a multiple of the teacher's window, {teacher_card.window}.")
    module = teacher.module()
    assert isinstance(module, Upscaler)
    return module
