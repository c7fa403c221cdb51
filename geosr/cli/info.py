"""geosr info"""

import json
from datetime import timedelta
from typing import Annotated, Any

import typer

from ..errors import InputError, ModelError
from ..options import Options
from . import flags
from .console import configure_logging, escape_unprintable, format_table

BAND_TABLE_HEADER = ("#", "Name", "Read as", "Type", "Pixel", "Units", "Mask", "Steps")


def info(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A raster, product, STAC item or URL.")],
    options: Annotated[Options, "scale", "model", "guide", "sharpen_with", "bands", *flags.READER_FIELDS],
    as_json: flags.Json = False,
) -> None:
    """Show a scene's grid and bands, and the steps that would upscale each band."""
    configure_logging()
    from ..batch.describe import describe_scene
    from ..plan.builder import make_plan
    from ..readers.opening import open_scene

    scene = open_scene(source, **options.reader_arguments)
    try:
        plan = make_plan(scene, options)
    except (InputError, ModelError):  # the scene's description helps to correct the options
        print_description(describe_scene(scene, None), as_json)
        raise
    print_description(describe_scene(scene, plan), as_json)


def print_description(description: dict[str, Any], as_json: bool) -> None:
    """Print a description from `batch.describe`: of a scene, or of a job for `--dry-run`."""
    if as_json:
        print(json.dumps(description))
        return
    scene_rows = [
        ("Input", description["input"]),
        ("Sensor", description["sensor"] or "unknown"),
        ("Grid", _format_grid(description["grid"])),
    ]
    band_rows = [_format_band_row(number, band) for number, band in enumerate(description["bands"], 1)]
    print(f"{format_table(scene_rows)}\n\n{format_table([BAND_TABLE_HEADER, *band_rows])}\n")
    for note in description["notes"]:
        print(escape_unprintable(note))
    if output := description.get("output"):
        print(_format_output(output) + "\n")


def _format_band_row(number: int, band: dict[str, Any]) -> tuple[str, ...]:
    has_scaling = (band["scale"], band["offset"]) != (1, 0)
    formula = f"value x {band['scale']:g} {band['offset']:+g}" if has_scaling else None
    units = " = ".join(filter(None, (band["units"], formula)))
    role = "classes" if band["kind"] == "class" else band["role"]
    pixel_size = band["pixel_size"] and f"{band['pixel_size']:g}"
    cells = band["name"], role, band["dtype"], pixel_size, units, band["mask"]
    return str(number), *(cell or "-" for cell in cells), band["steps"] or "left out"


def _format_output(output: dict[str, Any]) -> str:
    from ..execution.estimate import format_byte_count

    file_size, raw_size, disk_size = (
        format_byte_count(output[key]) for key in ("output_bytes", "raw_bytes", "disk_bytes")
    )
    rows = [
        ("Output", output["path"] + (" (up to date)" if output["up_to_date"] else "")),
        ("Grid", f"{_format_grid(output['grid'])}, {output['bands']} bands of {output['dtype']}"),
        ("Size", f"about {file_size} ({raw_size} uncompressed); {disk_size} of disk while running"),
        ("Time", f"about {timedelta(seconds=round(output['seconds']) + 1)} on this machine"),
    ]
    return format_table(rows)


def _format_grid(grid: dict[str, Any]) -> str:
    pixel_size = " of {:g} x {:g}".format(*grid["pixel_size"]) if grid["pixel_size"] else ""
    georeferencing = f"{grid['crs'] or 'no CRS'}, georeferencing: {grid['georeferencing']}"
    return f"{grid['width']} x {grid['height']} pixels{pixel_size}, {georeferencing}"
