"""A model as a picklable handle, and the description of what it computes for each tile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct

from ..errors import ModelError
from ..network.config import OutputKind
from .card import Card, ModuleCard
from .model_files import locate_model_file
from .weights import load_upscaler

if TYPE_CHECKING:
    from torch import nn


class Model(Struct, frozen=True):
    """A card and the hash of its weights. It is small enough to send to a worker, which finds them by `source`."""

    source: str
    card: Card
    sha256: str

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __str__(self) -> str:
        """Return the value that the tags of an output record for a model that was passed as an object."""
        return self.source

    def module(self) -> nn.Module:
        """Load the frozen torch module, which is called as ``module(pixels, scale)``.

        `pixels` is float32 of shape (batch, channels, rows, columns), without NaN and in `card.units`. Rows and
        columns are multiples of `card.window`. The result is (batch, bands, rows x scale, columns x scale), in the
        same units.

        Raises
        ------
        ModelError
            If the model file has changed since it was loaded.
        """
        path, digest = locate_model_file(self.source)
        if digest != self.sha256:
            raise ModelError(f"{self.source} changed while it was in use.")
        return load_upscaler(path)

    def features(self) -> nn.Module:
        """Load a frozen torch module that maps (batch, bands, rows, columns) to features of the same size.

        Raises
        ------
        ModelError
            If the model is bicubic interpolation or a wrapped module.
        """
        from ..network.upscaler import FeatureExtractor, Upscaler

        if not isinstance(module := self.module(), Upscaler):
            raise ModelError(f"{self.card.name} has no network, and so no features.")
        return FeatureExtractor(module)

    def create_inference_spec(self, scale: int, with_errors: bool = False) -> InferenceSpec:
        """Raises ModelError if `with_errors` is set and the model is not calibrated at `scale`."""
        if with_errors and scale not in self.card.errors:
            raise ModelError(
                f"--uncertainty needs a calibrated model, and {self.card.name} is not; `geosr train` calibrates."
            )
        return InferenceSpec(self, scale, "errors" if with_errors else "pixels")


class BicubicModel(Model, frozen=True):
    """The baseline. The engine resamples for it directly, without tiles or a backend."""

    def module(self) -> nn.Module:
        from ..network.upscaler import BicubicUpscaler

        return BicubicUpscaler()


class WrappedModel(Model, frozen=True):
    """A user's torch module, from `wrap_model`. It has no file, so it carries a serialized copy of the module."""

    card: ModuleCard
    snapshot: bytes

    def __repr__(self) -> str:
        return f"WrappedModel({self.card.name}, sha256={self.sha256[:12]})"

    def module(self) -> nn.Module:
        from .module_adapter import ModuleAdapter

        return ModuleAdapter(self.snapshot, self.card)


@dataclass(frozen=True)
class InferenceSpec:
    """What a model computes for each tile."""

    model: Model
    scale: int
    output_kind: OutputKind
    guide_band_count: int = 0  # for a sharpening model

    @property
    def input_channel_count(self) -> int:
        if not (architecture := self.model.card.architecture):
            return self.model.card.slots
        # A guide adds its validity mask and its pixel-unshuffled bands.
        guide_channel_count = 1 + self.guide_band_count * self.scale**2 if self.guide_band_count else 0
        return architecture.input_channel_count + guide_channel_count

    @property
    def output_channel_count(self) -> int:
        card = self.model.card
        feature_count = card.architecture.count_features(card.predicts_residual) if card.architecture else 0
        return {"pixels": card.slots, "errors": 2 * card.slots, "features": feature_count}[self.output_kind]

    def __str__(self) -> str:
        return f"{self.model.card.name} {'features' if self.output_kind == 'features' else f'x{self.scale}'}"
