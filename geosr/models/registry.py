"""Resolution of a model name or path to a card and a hash, without loading any weights."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from ..errors import UnknownModelError
from ..options import Options
from . import published
from .base import BicubicModel, Model
from .card import Card
from .model_files import SHIPPED_MODELS, locate_model_file
from .weights import read_card

BICUBIC_CARD = Card(name="bicubic", summary="Interpolation: the baseline", overlap=4)


class Companions(NamedTuple):
    """The shipped models that run beside a main model."""

    guided: str = "guided"
    sharpening: str = "sharpen"
    unguided: str = "default"
    single_band: str | None = None


COMPANIONS = {"fast": Companions(unguided="fast")}


@dataclass(frozen=True)
class ModelSet:
    """The models that one run may use."""

    main: Model
    guided: Model | None = None  # for Sentinel-2's 20 m bands
    sharpening: Model | None = None  # for any bands, with any higher-resolution image
    unguided: Model | None = None  # for tiles that the image of the sharpening model does not cover
    single_band: Model | None = None  # replaces `main` for a band that is not grouped with others

    @classmethod
    def from_options(cls, options: Options) -> ModelSet:
        """Load the models that `options` select. Raises UnknownModelError if --guide is not a guided model.

        A model that takes guides replaces the shipped one of its kind, whether --model or --guide names it.
        """
        main, overrides = load_model(options.model), []
        if _takes_guides(main):
            main, overrides = load_model(), [main]
        if options.guide not in ("none", Options.guide):
            overrides.append(guide := load_model(options.guide))
            if not _takes_guides(guide):
                raise UnknownModelError(f"--guide needs a guided model, and {guide.card.name} is not one.")
        if isinstance(main, BicubicModel):
            return cls(main)
        companions = COMPANIONS.get(main.source, Companions())
        single_band = load_model(companions.single_band) if companions.single_band else None
        if options.guide == "none" and not overrides:
            return cls(main, single_band=single_band)
        guided = next((model for model in overrides if model.card.guides), companions.guided)
        sharpening = next((model for model in overrides if model.card.sharpens), companions.sharpening)
        return cls(main, load_model(guided), load_model(sharpening), load_model(companions.unguided), single_band)

    @property
    def all(self) -> list[Model]:
        return [model for model in (self.main, self.guided, self.sharpening, self.single_band) if model]

    @property
    def default_scale(self) -> Fraction:
        return Fraction(max(self.main.card.scales))

    def select_main_model(self, band_count: int) -> Model:
        return self.single_band if self.single_band and band_count == 1 else self.main


def _takes_guides(model: Model) -> bool:
    return bool(model.card.guides or model.card.sharpens)


def load_model(source: str | os.PathLike[str] | Model = "default") -> Model:
    """Load a model's card. Its weights are read when it first runs.

    Parameters
    ----------
    source : str, path or Model
        A name that `geosr models` lists, a geosr model file, or a checkpoint of the paper as a zip file, a
        directory or a .pt file. A Model is returned unchanged.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If there is no such model, or it cannot be read.
    """
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UnknownModelError(f"{type(source).__name__} is no model; geosr.wrap_model makes one of a torch module.")
    source = os.fspath(source)
    if source == BICUBIC_CARD.name:
        return BicubicModel(source, BICUBIC_CARD, hashlib.sha256(b"bicubic").hexdigest())
    path, digest = locate_model_file(source)
    is_named = source in SHIPPED_MODELS or source in published.RELEASE_PATHS
    return Model(source if is_named else os.path.abspath(source), read_card(path), digest)


def list_named_models() -> list[tuple[Card, str]]:
    """Return the card and the availability of every model that has a name."""
    models = [(load_model(name).card, "shipped") for name in SHIPPED_MODELS] + [(BICUBIC_CARD, "built in")]
    for name in published.RELEASE_PATHS:
        is_downloaded = published.get_release_path(name).exists()
        models.append((published.CARDS[name], "downloaded" if is_downloaded else "downloads on first use"))
    return models
