"""geosr's model file: safetensors, with the card as JSON in its metadata."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from safetensors import SafetensorError, safe_open

from ..errors import ModelError
from ..files import write_atomically
from .card import FORMAT, Card

if TYPE_CHECKING:
    from ..network.upscaler import Upscaler

CARD_KEY = "geosr"


class _FormatHeader(msgspec.Struct):
    format: int


def read_card(path: Path) -> Card:
    """Raises ModelError if `path` is not a model file of this or an earlier format."""
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(CARD_KEY)
        if text is None:
            raise ModelError(f"{path} has no geosr model card.")
        if msgspec.json.decode(text, type=_FormatHeader).format > FORMAT:
            raise ModelError(f"{path} was made by a newer geosr; upgrade to use it.")
        return msgspec.json.decode(text, type=Card)
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise ModelError(f"{path} is not a readable model file ({error}).") from None


def load_upscaler(path: Path) -> Upscaler:
    """Return the frozen module. Raises ModelError if the weights do not fit the card."""
    import torch
    from safetensors.torch import load_file

    from ..network.upscaler import Upscaler

    card, tensors = read_card(path), load_file(path)
    try:
        if card.architecture is None:
            raise ValueError("the card names no architecture")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's random state
            upscaler = Upscaler(card.architecture, card.statistics, card.errors)
        upscaler.network.load_state_dict(tensors)
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:160]
        raise ModelError(f"{path} holds weights that do not fit its card ({cause}).") from None
    return upscaler.eval().requires_grad_(False)


def save_model(path: Path, upscaler: Upscaler, card: Card) -> None:
    from safetensors.torch import save

    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in upscaler.network.state_dict().items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {CARD_KEY: msgspec.json.encode(card).decode()}))
