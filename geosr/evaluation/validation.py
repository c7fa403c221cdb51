"""Scoring a model during training, and writing its final scores to its card."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ..datasets.pair_directories import has_test_split
from ..errors import InputError, UsageError
from ..models.base import Model
from ..models.registry import ModelSet
from ..models.weights import load_upscaler, read_card, save_model
from ..network.upscaler import Upscaler
from ..options import Hardware, Options
from .leakage import check_no_leakage
from .scoring import MeanScores, ScoreTable, evaluate_model

log = logging.getLogger(__name__)
VALIDATION_STAGE_COUNT = 4  # the model is scored after each quarter of the schedule
SaveFunction = Callable[[Path], None]


@dataclass
class Validator:
    """Scores a model beside bicubic and, when fine-tuning, beside the initial model, which tables call "start"."""

    validation_path: Path | None  # None disables scoring
    hardware: Hardware
    save_initial_model: SaveFunction | None  # holds the weights in memory, since the output may replace their file
    initial_tables: list[ScoreTable] | None = None
    completed_stage_count: int = 0

    @classmethod
    def from_paths(
        cls, training_path: Path, validation_path: Path | None, hardware: Hardware, initial_model: Model | None
    ) -> Validator:
        """Without `validation_path`, the test split under `training_path` is used if there is one.

        Raises UsageError or InputError if a path is missing, or if the two overlap.
        """
        if validation_path and not validation_path.exists():
            raise UsageError(f"{validation_path} does not exist.")
        if not training_path.exists():
            raise InputError(f"{training_path} does not exist.")
        if validation_path:
            check_no_leakage(training_path, validation_path)
        elif has_test_split(training_path):
            validation_path = training_path
        if initial_model is None:
            return cls(validation_path, hardware, save_initial_model=None)
        upscaler = cast(Upscaler, initial_model.module())
        return cls(validation_path, hardware, partial(save_model, upscaler=upscaler, card=initial_model.card))

    def report_progress(self, progress: float, loss: float, save_current_model: SaveFunction) -> None:
        """Log the loss, and the scores too if `progress` has passed another stage."""
        log.info("%d%%, loss %.4f", 100 * progress, loss)
        stage_count = int(progress * VALIDATION_STAGE_COUNT)
        if not self.validation_path or stage_count <= self.completed_stage_count:
            return
        self.completed_stage_count = stage_count
        with _save_temporary_model(save_current_model) as model_path:
            tables = self._score_model(model_path)
        for table in tables:
            scores = ", ".join(f"{method} {psnr:.2f} dB" for method, psnr in _get_overall_psnr(table).items())
            log.info("%s: %s", table["test"], scores)

    def record_final_scores(self, model_path: Path) -> list[ScoreTable]:
        """Write the gains over bicubic to the card in `model_path`, and return the tables; none without data."""
        if not self.validation_path:
            return []
        tables, gains = self._score_model(model_path), {}
        for table in tables:
            psnr = _get_overall_psnr(table)
            gains[f"{table['test']}, dB over bicubic"] = round(psnr["model"] - psnr["bicubic"], 2)
        save_model(model_path, load_upscaler(model_path), replace(read_card(model_path), scores=gains))
        return tables

    def _score_model(self, model_path: Path) -> list[ScoreTable]:
        sources = [str(self.validation_path)]
        tables = evaluate_model(sources, Options(model=model_path), self.hardware)
        if self.save_initial_model and not self.initial_tables:  # scored once, at the trained model's scale
            scale = ModelSet.from_options(Options(model=model_path)).default_scale
            with _save_temporary_model(self.save_initial_model) as initial_path:
                self.initial_tables = evaluate_model(sources, Options(scale, model=initial_path), self.hardware)
        for table, initial_table in zip(tables, self.initial_tables or [], strict=False):
            for row, initial_row in zip(_list_rows(table), _list_rows(initial_table), strict=True):
                row["start"] = initial_row["model"]
        return tables


@contextmanager
def _save_temporary_model(save: SaveFunction) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        save(path)
        yield path


def _list_rows(table: ScoreTable) -> list[MeanScores]:
    return [table["overall"], *table["bands"].values(), *table["altitudes"].values()]


def _get_overall_psnr(table: ScoreTable) -> dict[str, float]:
    return {method: scores["psnr"] or 0 for method, scores in table["overall"].items()}
