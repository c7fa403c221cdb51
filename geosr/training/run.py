"""Training from a directory and a recipe to a model file."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from ..datasets.sensor import Sensor
from ..engine.backends.torch_backend import limit_threads
from ..engine.runtime import get_cpu_count, resolve_device
from ..errors import UsageError
from ..models.base import Model
from ..models.card import Card
from ..models.published import SSIM_RANGES
from ..models.weights import save_model
from ..options import Hardware
from .batches import BatchSource
from .calibration import calibrate_model
from .datasets import Dataset, load_dataset
from .model_setup import adapt_card_to_dataset, create_card, create_upscaler, load_teacher, measure_statistics
from .objective import Objective
from .patches import GuidedSampler, ImagePool, NativeSampler, PairSampler, PatchSampler, SimulatedSampler
from .recipe import Recipe
from .sharpening import SharpeningSampler
from .trainer import Trainer
from .twins import TwinSampler

TRAINING_STEPS_PER_CALIBRATION_STEP = 6
MAX_CALIBRATION_STEPS = 3000
# Receives the progress, the mean loss, and a function that saves the current model to a path.
ProgressCallback = Callable[[float, float, Callable[[Path], None]], None]


def train_model(
    data_directory: Path,
    output_path: Path,
    recipe: Recipe,
    initial_model: Model | None = None,
    minutes: float | None = None,
    hardware: Hardware | None = None,
    on_progress: ProgressCallback = lambda progress, loss, save: None,
    teacher: Model | None = None,
) -> None:
    """Train a model, resuming from the checkpoint beside `output_path` if there is one, and calibrate it.

    The network, bands and units of `initial_model` replace those of `recipe`.
    """
    hardware = hardware or Hardware()
    if hardware.is_distributed:
        raise UsageError("Training runs on one device.")
    device, schedule = torch.device(resolve_device(hardware.device)), recipe.schedule
    dtype = _select_dtype(hardware, device)
    limit_threads(hardware.threads)
    # On a CPU the network uses every core; on a GPU all cores but one simulate patches.
    worker_count = 0 if device.type == "cpu" else (hardware.threads or get_cpu_count()) - 1

    card = create_card(output_path.stem, recipe, initial_model)
    dataset = load_dataset(data_directory, card, recipe)
    card = adapt_card_to_dataset(card, dataset, recipe, is_from_scratch=initial_model is None)
    source = create_batch_source(dataset, card, recipe, has_teacher=teacher is not None)
    if card.statistics and initial_model is None:
        card = replace(card, statistics=measure_statistics(source.sampler, card.scales[0]))
    upscaler = create_upscaler(card, initial_model, schedule.seed).to(device)
    teacher_module = load_teacher(teacher, card, schedule.patch_size).to(device) if teacher else None
    ssim_range = (
        torch.tensor(SSIM_RANGES[card.bands]).to(device)[:, None, :, None, None] if card.bands in SSIM_RANGES else None
    )
    trainer = Trainer(upscaler, Objective(upscaler, recipe.losses, dtype, ssim_range, teacher_module), schedule)

    checkpoint_path = _get_checkpoint_path(output_path, recipe, dataset, [initial_model, teacher])
    if checkpoint_path.exists():
        trainer.load_checkpoint(checkpoint_path)

    def save_current_model(path: Path) -> None:
        description = f"{trainer.step} steps in {trainer.elapsed_seconds / 60:.0f} minutes on {device.type}"
        description += f", distilled from {teacher.card.name}" if teacher else ""
        save_model(path, upscaler, replace(card, training=description))

    def save_and_report_progress(progress: float, mean_loss: float) -> None:
        trainer.save_checkpoint(checkpoint_path)
        on_progress(progress, mean_loss, save_current_model)

    trainer.run_schedule(source, worker_count, _count_steps(dataset, recipe), minutes, save_and_report_progress)
    calibration_source = create_batch_source(dataset, card, create_calibration_recipe(recipe), has_teacher=False)
    calibration_steps = min(trainer.step // TRAINING_STEPS_PER_CALIBRATION_STEP, MAX_CALIBRATION_STEPS)
    card = replace(card, errors=calibrate_model(upscaler, calibration_source, dtype, worker_count, calibration_steps))
    save_current_model(output_path)
    checkpoint_path.unlink(missing_ok=True)


def _get_checkpoint_path(output_path: Path, recipe: Recipe, dataset: Dataset, models: list[Model | None]) -> Path:
    """Return a path that identifies the inputs of the run but not their location, so another machine can resume."""
    digest = hashlib.sha256(msgspec.json.encode([recipe, [model and model.sha256 for model in models]]))
    for image in dataset.images:
        middle_row = image.pixels.shape[1] // 2
        digest.update(repr(tuple(image.pixels.shape)).encode())
        digest.update(image.pixels[:, middle_row : middle_row + 1, :].tobytes())
    return output_path.with_name(f".{output_path.name}.{digest.hexdigest()[:12]}.resume")


def create_calibration_recipe(recipe: Recipe) -> Recipe:
    """Return `recipe` with realistic sensors. Training exaggerates artifacts, which would inflate expected errors."""

    def reduce_artifacts(sensor: Sensor) -> Sensor:
        artifacts = ("reprojected", "misregistered", "quantised", "jpeg")
        return replace(sensor, displacement=0.0, **{name: getattr(sensor, name) / 2 for name in artifacts})

    return replace(recipe, sensor=reduce_artifacts(recipe.sensor), guide_sensor=reduce_artifacts(recipe.guide_sensor))


def create_batch_source(dataset: Dataset, card: Card, recipe: Recipe, has_teacher: bool) -> BatchSource:
    pool, patch_size = ImagePool(dataset.images), recipe.schedule.patch_size
    slot_count = None if card.bands or card.statistics else card.slots
    sampler: PatchSampler
    if card.sharpens:
        sampler = SharpeningSampler(pool, patch_size, recipe.sensor, card.slots)
    elif card.guides:
        sampler = GuidedSampler(pool, patch_size, recipe.sensor, recipe.guide_sensor, card.slots, len(card.guides))
    elif dataset.scale is None:
        sampler = SimulatedSampler(pool, patch_size, recipe.sensor, slot_count)
    else:
        sampler = PairSampler(pool, patch_size, slot_count)
    source = BatchSource(recipe, card.scales, sampler, needs_altitude=card.needs_altitude)
    if dataset.twins and not (recipe.altitude or recipe.sensor.kernel):
        source = dataclasses.replace(source, twin_sampler=TwinSampler(ImagePool(dataset.twins), patch_size, card.slots))
    if has_teacher and not card.sharpens:
        images = [image for image in dataset.images if not card.guides or image.high_resolution is not None]
        native_sampler = NativeSampler(ImagePool(images), patch_size, slot_count, bool(card.guides))
        source = dataclasses.replace(source, native_sampler=native_sampler)
    return source


def _select_dtype(hardware: Hardware, device: torch.device) -> torch.dtype:
    if hardware.precision == "float16":
        raise UsageError("Training takes --precision float32 or bfloat16; float16's gradients underflow.")
    if hardware.precision != "auto":
        return getattr(torch, hardware.precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def _count_steps(dataset: Dataset, recipe: Recipe) -> int:
    schedule = recipe.schedule
    if schedule.epochs is None:
        return schedule.steps
    pixel_count = sum(math.prod(image.pixels.shape[1:]) for image in dataset.images)
    return math.ceil(schedule.epochs * pixel_count / (schedule.batch_size * schedule.patch_size**2))
