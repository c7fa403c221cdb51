"""The parts of a training step: batches, flips, the teacher, the optimizer and replay on a GPU."""

import shutil
from itertools import islice, product
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from support import EXAMPLE_BAND_DIRECTORY, load_pixels, write_raster

from geosr import load_model
from geosr.errors import InputError
from geosr.network.config import Architecture
from geosr.training import trainer
from geosr.training.batches import load_batches
from geosr.training.cuda_graphs import CapturedStep, move_batch
from geosr.training.datasets import load_dataset
from geosr.training.flips import apply_flips, flip_input
from geosr.training.model_setup import create_card, create_upscaler
from geosr.training.objective import Objective, predict_unbounded
from geosr.training.optimizer import Optimizer
from geosr.training.recipe import Schedule, load_recipe
from geosr.training.run import create_batch_source

pytestmark = pytest.mark.eager_backend
ALL_FLIPS = torch.tensor(list(product([False, True], repeat=3)))
STUDENT_RECIPE = """
native = 0.5
[network]
scales = [2]
width = 16
depths = [1]
heads = 1
window = 8
feed_forward = "dense_mixture"
hidden = 16
experts = 2
group_convolutions = 2
body_kernel = 1
[losses]
distillation = 1.0
[schedule]
steps = 4
batch = 4
patch = 16
rate = 1e-2
"""


def set_up_training(model_name, device="cpu", patch_size=16):
    """Return a batch source and a trainer that distils a shipped model into a new one of the same recipe."""
    recipe = load_recipe(model_name)
    schedule = replace(recipe.schedule, batch_size=6, patch_size=patch_size)
    recipe = replace(recipe, directory_weights={}, schedule=schedule, losses=replace(recipe.losses, symmetry=0.4))
    card = create_card("student", recipe, None)
    source = create_batch_source(load_dataset(EXAMPLE_BAND_DIRECTORY, card, recipe), card, recipe, has_teacher=True)
    upscaler, teacher = create_upscaler(card, None, 0).to(device), load_model(model_name).module().to(device)
    return source, trainer.Trainer(upscaler, Objective(upscaler, recipe.losses, torch.float32, None, teacher), schedule)


def test_flips_give_all_eight_orientations_and_invert():
    images = torch.arange(9.0).view(1, 1, 3, 3).repeat(8, 1, 1, 1)
    flipped = apply_flips(images, ALL_FLIPS)
    assert len(flipped.unique(dim=0)) == 8
    assert torch.equal(apply_flips(flipped, ALL_FLIPS, inverse=True), images)


def test_flipping_an_input_keeps_unshuffled_guides_aligned():
    guide = torch.rand(1, 1, 8, 8).repeat(8, 1, 1, 1)
    pixels = torch.cat([torch.nn.functional.avg_pool2d(guide, 2), torch.nn.functional.pixel_unshuffle(guide, 2)], 1)
    flipped = flip_input(pixels, ALL_FLIPS, Architecture(bands=1, guides=1), 2)
    assert torch.equal(torch.nn.functional.pixel_shuffle(flipped[:, 1:], 2), apply_flips(guide, ALL_FLIPS))
    torch.testing.assert_close(flipped[:, 1:].mean(1), flipped[:, 0])


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")  # other tests have left threads in this process
def test_loader_workers_give_the_same_batches_and_errors():
    source, _ = set_up_training("default")
    in_process, from_workers = (list(islice(load_batches(source, 5, count, False), 3)) for count in (0, 1))
    torch.testing.assert_close(from_workers, in_process, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(InputError, match=r"^No training image"):
        next(load_batches(set_up_training("default", patch_size=400)[0], 0, 1, False))


@pytest.mark.parametrize("model_name", ["default", "guided", "sharpen"])
def test_loss_and_gradients_never_read_a_value_on_the_host(model_name):
    """Reading a value from a `meta` tensor raises, as it would during the capture of a CUDA graph."""
    source, model_trainer = set_up_training(model_name)
    objective = model_trainer.compute_loss
    objective.upscaler.to("meta")
    objective.teacher.to("meta")
    objective(move_batch(source.sample_batch(0), torch.device("meta"))).backward()
    assert objective.upscaler.network.conv_first.weight.grad.is_meta


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("model_name", ["default", "guided", "sharpen"])
def test_replayed_steps_match_eager_steps(model_name):
    (source, eager_trainer), (_, replayed_trainer) = (set_up_training(model_name, "cuda") for _ in range(2))
    captured_step = CapturedStep(replayed_trainer.run_step, replayed_trainer.device)
    for step in (0, 1) * 5:
        for model_trainer in (eager_trainer, replayed_trainer):
            model_trainer.optimizer.set_progress(0.5 + 0.3 * step)
        batch = source.sample_batch(step)
        assert float(captured_step(batch)) == pytest.approx(float(eager_trainer.run_step(batch)), rel=0.02, abs=0.01)
    assert captured_step.captures


def test_muon_matches_torch_without_using_bfloat16(monkeypatch):
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(24, 16), torch.nn.Linear(24, 16)
    theirs.load_state_dict(initial_state := {name: tensor.clone() for name, tensor in ours.state_dict().items()})
    optimizer = Optimizer(ours, Schedule(learning_rate=0.01, weight_decay=0.5, max_gradient_norm=0))
    reference = torch.optim.Muon([theirs.weight], 0.01, 0.5, adjust_lr_fn="match_rms_adamw")
    for inputs, directions in zip(torch.randn(4, 50, 24), torch.randn(4, 50, 16), strict=True):
        reference.zero_grad()
        (theirs(inputs) * directions).sum().backward()
        reference.step()
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "bfloat16", None)
            optimizer.apply_step((ours(inputs) * directions).sum())
    assert (ours.weight - theirs.weight).norm() < 0.05 * (theirs.weight - initial_state["weight"]).norm()


def test_gradient_that_is_not_finite_leaves_weights_finite():
    layer = torch.nn.Linear(8, 8)
    Optimizer(layer, Schedule()).apply_step(layer(torch.full((1, 8), torch.inf)).sum())
    assert all(parameter.isfinite().all() for parameter in layer.parameters())


def test_student_learns_from_the_teacher_alone(run_geosr):
    write_raster("data/a.tif", load_pixels(200, 200))
    Path("student.toml").write_text(STUDENT_RECIPE)
    arguments = "train", "data", "--recipe", "student.toml", "--teacher", "default"
    pixels, errors = torch.from_numpy(load_pixels(296, 296)[None, :, 232:, 232:].astype("float32")), []
    expected, _ = predict_unbounded(load_model().module(), pixels, 2, torch.float32)
    for step_count in (1, 100):
        run_geosr(*arguments, "--steps", step_count, "-o", f"{step_count}.safetensors")
        student = load_model(f"{step_count}.safetensors")
        errors.append((predict_unbounded(student.module(), pixels, 2, torch.float32)[0] - expected).std())
    assert errors[1] < 0.75 * errors[0]
    assert student.card.training.endswith("distilled from default")


@pytest.mark.parametrize(("teacher", "message"), [("bicubic", "trained network"), ("guided", "slots=6 instead of 4")])
def test_incompatible_teacher_is_rejected(run_geosr, teacher, message):
    Path("student.toml").write_text(STUDENT_RECIPE)
    arguments = "train", EXAMPLE_BAND_DIRECTORY, "--recipe", "student.toml", "-o", "student.safetensors"
    assert message in run_geosr(*arguments, "--teacher", teacher, exit_code=2).stderr


def test_checkpoint_resumes_in_another_directory_but_not_on_other_data(run_geosr, monkeypatch):
    write_raster("first/data/a.tif", load_pixels(100, 100))
    Path("student.toml").write_text(STUDENT_RECIPE)

    def train_in(directory, exit_code=0):
        arguments = "--recipe", "student.toml", "--teacher", "default", "-o", f"{directory}/model.safetensors"
        return run_geosr("train", f"{directory}/data", *arguments, exit_code=exit_code).stderr

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr("geosr.evaluation.validation.Validator.report_progress", interrupt)
        train_in("first", exit_code=130)
    shutil.copytree("first", "moved")
    write_raster("first/data/a.tif", load_pixels(100, 100)[:, ::-1])
    assert "Resuming from step 1" in train_in("moved")
    assert "Resuming" not in train_in("first")
