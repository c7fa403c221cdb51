"""Converting the option dataclasses to Typer parameters, and the flags that several commands share."""

import inspect
import os
from collections.abc import Callable
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from ..errors import OutputError, UsageError
from ..options import OUTPUT_PANEL, FlagSpec

# Subsets of the fields of `Options`, for commands that take only some of them.
READER_FIELDS = ("band_names", "units", "sensor", "nodata", "categorical", "continuous")
MODEL_FIELDS = ("model", "tile", "overlap", "altitude")
REGION_FIELDS = ("bounds", "geographic", "aoi")
MESSAGES_PANEL = "Messages"


def create_option(name: str, panel: str, help_text: str, *short_names: str, **typer_arguments: Any) -> Any:
    """Return a Typer option that is also read from the environment: `--mask-clouds` from GEOSR_MASK_CLOUDS."""
    variable = "GEOSR_" + name.removeprefix("--").upper().replace("-", "_")
    return typer.Option(
        name, *short_names, help=help_text, rich_help_panel=panel, envvar=variable, show_envvar=False, **typer_arguments
    )


Overwrite = Annotated[
    bool, create_option("--overwrite", OUTPUT_PANEL, "Replace an existing output, once the new one is complete.")
]
Json = Annotated[bool, create_option("--json", MESSAGES_PANEL, "Print JSON on stdout.")]
Quiet = Annotated[bool, create_option("--quiet", MESSAGES_PANEL, "Log only errors.", "-q")]
Verbose = Annotated[bool, create_option("--verbose", MESSAGES_PANEL, "Log the tracebacks of failures.", "-v")]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` whose signature has one Typer option per field of each dataclass parameter.

    `options: Options` exposes every field that has a flag, and `Annotated[Options, "tile", "overlap"]` only those
    named. The wrapper builds the dataclasses from the parsed values.
    """
    groups: dict[str, tuple[type, list[Field[Any]]]] = {}  # the dataclass and its exposed fields, by parameter name
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        annotation, *field_names = get_args(parameter.annotation) or [parameter.annotation]
        if isinstance(annotation, type) and is_dataclass(annotation):
            flag_fields = [field for field in fields(annotation) if "flag" in field.metadata]
            exposed_fields = [field for field in flag_fields if not field_names or field.name in field_names]
            groups[parameter.name] = annotation, exposed_fields
            parameters += map(_create_parameter, exposed_fields)
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command, assigned=("__name__", "__doc__"))
    def run_command(**arguments: Any) -> None:
        instances = {}
        for name, (group_class, exposed_fields) in groups.items():
            values = {field.name: _parse_value(field, arguments.pop(field.name)) for field in exposed_fields}
            instances[name] = group_class(**values)
        command(**arguments, **instances)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _create_parameter(field: Field[Any]) -> inspect.Parameter:
    spec: FlagSpec = field.metadata["flag"]
    has_long_name = any(name.startswith("--") for name in spec.names)
    name, *short_names = spec.names if has_long_name else ("--" + field.name.replace("_", "-"), *spec.names)
    option = create_option(
        name, spec.panel, spec.help, *short_names, metavar=spec.metavar, show_default=spec.default_text
    )
    annotation = Annotated[spec.cli_type or field.type, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def _parse_value(field: Field[Any], value: Any) -> Any:
    parse = field.metadata["flag"].parse
    return parse(value) if parse and value is not None else value


def check_output_path(output_path: Path, suffix: str, overwrite: bool) -> None:
    """Raise UsageError or OutputError unless a file with `suffix` can be written to `output_path`."""
    if output_path.suffix != suffix:
        raise UsageError(f"-o must end in {suffix}, but is {output_path}.")
    if output_path.exists() and not overwrite:
        raise OutputError(f"{output_path} already exists; add --overwrite to replace it.")
    if not os.access(output_path.absolute().parent, os.W_OK):
        raise OutputError(f"{output_path} cannot be written: its directory is missing or read-only.")
