"""The command-line metadata that is attached to the field of each option."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# The sections of `--help`.
MODEL_PANEL = "Model"
INPUT_PANEL = "Bands and values"
REGION_PANEL = "Region"
OUTPUT_PANEL = "Output"
HARDWARE_PANEL = "Hardware"


@dataclass(frozen=True)
class FlagSpec:
    """How an option appears on the command line."""

    panel: str
    help: str
    names: tuple[str, ...] = ()  # a short flag, or a long flag that differs from the field's name
    metavar: str | None = None
    default_text: str | bool = True  # describes the default in `--help`; True shows the default value itself
    cli_type: Any = None  # the type annotation of the flag, if it differs from the field's
    parse: Callable[[Any], Any] | None = None  # converts a value of `cli_type` to the field's type


def declare_option(default: Any, panel: str, help_text: str, *names: str, **flag_arguments: Any) -> Any:
    """Return a dataclass field whose metadata holds a `FlagSpec` under the key "flag"."""
    return field(default=default, metadata={"flag": FlagSpec(panel, help_text, names, **flag_arguments)})


def declare_list_option(panel: str, help_text: str, *names: str) -> Any:
    """Return the field of an optional list that the command takes as comma-separated text."""
    return declare_option(None, panel, help_text, *names, metavar="LIST", cli_type=str, parse=_split_list)


def _split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
