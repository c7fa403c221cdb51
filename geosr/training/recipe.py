"""A training configuration in TOML: network, data, losses and schedule. `field(name=...)` gives the stored key."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert, field

from ..datasets.sensor import Sensor
from ..errors import UsageError
from ..models.card import Units
from ..models.model_files import get_shipped_path
from ..network.config import Architecture, PositiveInt

UnitFloat = Annotated[float, Meta(ge=0, le=1)]
BatchFraction = Annotated[float, Meta(ge=0, lt=1)]
Weight = Annotated[float, Meta(ge=0)]


class CardFields(Struct, frozen=True, forbid_unknown_fields=True):
    """The fields that are copied to the model card."""

    summary: str = ""
    bands: tuple[str, ...] = ()
    guides: tuple[str, ...] = ()
    units: Units = "any"
    tile: PositiveInt = 128
    overlap: Annotated[int, Meta(ge=0)] = 8
    data: str = ""
    licence: str = ""


class Losses(Struct, frozen=True, forbid_unknown_fields=True):
    """The weight of each loss term."""

    rms: Weight = 0.0
    log: Weight = 0.0  # of the mean square error, so that easy and hard patches weigh alike, as in a mean of decibels
    mse: Weight = 0.0
    l1: Weight = 0.0
    flatness: Weight = field(name="calm", default=0.0)  # error divided by the local range, so flat regions stay flat
    symmetry: Weight = 0.0  # change of the prediction when the input is flipped
    ncc: Weight = 0.0
    ssim: Weight = 0.0
    balance: Weight = 0.0
    distillation: Weight = 1.0  # RMS difference from the teacher, if there is one


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    optimizer: Literal["adam", "muon"] = field(name="optimiser", default="muon")
    learning_rate: Annotated[float, Meta(gt=0)] = field(name="rate", default=2e-3)
    weight_decay: Weight = 0.03  # applies to the matrices of Muon only
    steps: PositiveInt = 20_000
    epochs: PositiveInt | None = None  # overrides `steps`
    warmup_fraction: UnitFloat = field(name="warmup", default=0.02)
    cooldown_fraction: UnitFloat = field(name="cooldown", default=0.7)
    batch_size: PositiveInt = field(name="batch", default=12)
    patch_size: PositiveInt = field(name="patch", default=32)  # in input pixels
    max_gradient_norm: Weight = field(name="clip", default=1.0)  # 0 disables clipping
    seed: Annotated[int, Meta(ge=0)] = 0

    def compute_learning_rate(self, progress: float) -> float:
        """Return the rate at `progress` between 0 and 1, with linear warm-up and cool-down."""
        warmup_factor = (progress + 1e-4) / self.warmup_fraction if self.warmup_fraction else 1
        cooldown_factor = (1 - progress) / self.cooldown_fraction if self.cooldown_fraction else 1
        return self.learning_rate * max(0, min(1, warmup_factor, cooldown_factor))


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1, 2, 3] = 3
    normalization: Literal["local", "fixed"] = field(name="framing", default="local")
    altitude: bool | Annotated[float, Meta(gt=0)] = False  # true adds the altitude layers; a number also fixes it
    sharpens: bool = False  # true adds the layers for a higher-resolution guide
    other_date_fraction: UnitFloat = field(name="dated", default=0.25)  # of guides, where images share a grid
    card: CardFields = CardFields()
    network: Architecture = Architecture()
    # The fraction of the patches from each subdirectory. If empty, images are weighted by size alone.
    directory_weights: dict[str, Weight] = field(name="folders", default_factory=dict)
    # Guided examples that are synthesized from single-resolution images, for each real one.
    synthetic_guide_ratio: Weight = field(name="invented", default=0.0)
    twin_fraction: BatchFraction = field(name="twins", default=0.2)  # real pairs of B8A and B08, if the data has them
    native_fraction: BatchFraction = field(name="native", default=0.25)  # undegraded input, if there is a teacher
    sensor: Sensor = Sensor()
    guide_sensor: Sensor = Sensor()
    losses: Losses = Losses(rms=1.0)
    schedule: Schedule = Schedule()


def load_recipe(source: str | Path) -> Recipe:
    """Read a TOML file, or the shipped recipe named `source`. Raises UsageError if it is missing or invalid."""
    path = Path(source) if Path(source).is_file() else get_shipped_path(f"{source}.toml")
    if not path.is_file():
        shipped_names = ", ".join(sorted(file.stem for file in get_shipped_path("").glob("*.toml")))
        raise UsageError(f"There is no recipe {source}: give a TOML file, or one of {shipped_names}.")
    try:
        return convert(tomllib.loads(path.read_text("utf-8-sig")), Recipe)
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, ValidationError) as error:
        raise UsageError(f"{path} is not a valid recipe ({error}).") from None
