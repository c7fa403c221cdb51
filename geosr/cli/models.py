"""geosr models"""

import json
from typing import Annotated

import typer

from . import flags
from .console import configure_logging, escape_unprintable, format_table


def models(
    model: Annotated[
        str | None, typer.Argument(help="The name or file of a model whose card to show.", show_default=False)
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """List the models that --model takes by name, or show one model's card."""
    configure_logging()
    if model:
        _print_card(model, as_json)
    else:
        _print_model_list(as_json)


def _print_card(source: str, as_json: bool) -> None:
    from msgspec import to_builtins

    from ..models.registry import load_model

    model = load_model(source)
    card = to_builtins(model.card) | {"sha256": model.sha256}
    print(json.dumps(card) if as_json else escape_unprintable(json.dumps(card, indent=2, ensure_ascii=False)))


def _print_model_list(as_json: bool) -> None:
    from msgspec import to_builtins

    from ..models.registry import list_named_models

    if as_json:
        for card, weights_state in list_named_models():
            print(json.dumps(to_builtins(card) | {"state": weights_state}))
        return
    rows = [("Name", "Scales", "Bands", "Weights", "Description")]
    for card, weights_state in list_named_models():
        scales = " ".join(f"x{scale}" for scale in card.scales)
        rows.append((card.name, scales, " ".join(card.bands) or "any", weights_state, card.summary))
    print(format_table(rows))
