"""The model card: the inputs and the provenance of a model. Its fields are stored as JSON in the model file."""

import math
from fractions import Fraction
from typing import Literal

from msgspec import Struct

from ..network.config import Architecture, Statistics

FORMAT = 3
INTERVAL_FACTOR = 1.645  # the truth lies within this many expected errors nine times in ten
Units = Literal["any", "reflectance", "reflectance x 10000"]


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    summary: str = ""
    architecture: Architecture | None = None  # None is bicubic
    statistics: Statistics | None = None  # None selects local normalization
    bands: tuple[str, ...] = ()  # empty: any bands, in any number
    guides: tuple[str, ...] = ()
    units: Units = "any"
    tile: int = 128
    overlap: int = 8
    data: str = ""
    licence: str = ""
    training: str = ""
    # For each scale, the factor that calibrates the uncertainty head or, if there is none, the local texture.
    errors: dict[int, float] = {}
    scores: dict[str, float] = {}

    def __post_init__(self) -> None:
        counts = [len(self.bands)] if self.bands else []
        if stats := self.statistics:
            counts += map(len, (stats.input_mean, stats.input_std, stats.output_mean, stats.output_std))
        if any(count != self.slots for count in counts):
            raise ValueError(f"band names or statistics do not fit a network of {self.slots} bands")
        if len(self.guides) != (self.architecture.guides if self.architecture else 0):
            raise ValueError("guide names do not fit the network")

    @property
    def slots(self) -> int:
        """The number of bands in one pass of the model."""
        return self.architecture.bands if self.architecture else 4

    @property
    def scales(self) -> tuple[int, ...]:
        return self.architecture.scales if self.architecture else (2, 3, 4)

    @property
    def window(self) -> int:
        return self.architecture.window if self.architecture else 1

    @property
    def predicts_residual(self) -> bool:
        """Whether the network's output is added to bicubic, and not the pixels themselves."""
        return self.architecture is not None and self.statistics is None

    @property
    def is_local(self) -> bool:
        """Whether an output pixel depends only on nearby input, so that tiles can be cropped instead of blended."""
        has_token_routing = self.architecture and self.architecture.feed_forward in ("dense_mixture", "mlp")
        return bool(has_token_routing) and self.predicts_residual

    @property
    def is_fixed(self) -> bool:
        """Whether it takes exactly its number of bands, in the order given."""
        return self.statistics is not None

    @property
    def sharpens(self) -> bool:
        return bool(self.architecture and self.architecture.sharpens)

    @property
    def needs_altitude(self) -> bool:
        return bool(self.architecture and self.architecture.altitude)

    def find_nearest_scale(self, requested_scale: Fraction) -> int:
        return min(self.scales, key=lambda scale: abs(math.log(scale / requested_scale)))


class ModuleCard(Card, frozen=True, kw_only=True):
    """The card of a wrapped module, whose architecture is unknown."""

    count: int
    scale: int
    multiple: int

    @property
    def slots(self) -> int:
        return self.count

    @property
    def scales(self) -> tuple[int, ...]:
        return (self.scale,)

    @property
    def window(self) -> int:
        return self.multiple

    @property
    def is_fixed(self) -> bool:
        return self.count > 1 or self.units != "any"  # a module of one band takes each in turn
