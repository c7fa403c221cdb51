"""geosr upscale"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import GeosrError, UsageError
from ..options import OUTPUT_PANEL, Hardware, Options, OutputOptions
from . import flags
from .batch_output import run_batch
from .console import configure_logging, log
from .flags import create_option
from .info import print_description

if TYPE_CHECKING:
    from ..batch.inputs import BatchItem
    from ..batch.runner import BatchRunner

EXAMPLES = """Examples:

geosr upscale scene.tif --scale 4

geosr upscale S2B_MSIL2A_….zip --scale 2 --bands B04,B08 --mask-clouds

geosr upscale incoming/ --recursive -o upscaled/ --quiet"""
BATCH_PANEL = "Batches"
STDIN = "-"


def upscale(
    inputs: Annotated[
        list[str] | None, typer.Argument(help="Rasters, products, STAC items, URLs or directories.", show_default=False)
    ] = None,
    *,
    options: Options,
    recursive: Annotated[bool, create_option("--recursive", BATCH_PANEL, "Search subdirectories too.", "-r")] = False,
    list_file: Annotated[
        str | None,
        create_option("--from-list", BATCH_PANEL, "A file with one input per line, or - for stdin.", metavar="FILE"),
    ] = None,
    output_options: OutputOptions,
    dry_run: Annotated[
        bool, create_option("--dry-run", OUTPUT_PANEL, "Show the plan, the size and the time, and write nothing.")
    ] = False,
    hardware: Hardware,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Super-resolve scenes into cloud-optimised GeoTIFFs."""
    configure_logging(quiet, verbose)
    inputs = inputs or []
    if not inputs and list_file is None:
        raise UsageError("Give at least one input, or --from-list.")
    sources = []
    for argument in inputs:
        sources += _read_input_list(STDIN) if argument == STDIN else [argument]
    if list_file:
        sources += _read_input_list(list_file)
    from ..batch.runner import BatchRunner

    runner = BatchRunner(options, hardware, output_options)
    is_listed = bool(list_file) or STDIN in inputs
    items = runner.resolve_inputs(sources, recursive, is_listed=is_listed, in_product_directories=True)
    raise typer.Exit(_describe_jobs(runner, items, as_json) if dry_run else run_batch(runner, items, as_json))


def _read_input_list(list_file: str) -> list[str]:
    """Return the lines of a file or of stdin, without quotes, blank lines and comments."""
    try:
        content = sys.stdin.buffer.read() if list_file == STDIN else Path(list_file).read_bytes()
        text = content.decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{list_file} cannot be read as a UTF-8 list of inputs ({error}).") from None
    lines = (line.strip().removeprefix('"').removesuffix('"') for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _describe_jobs(runner: "BatchRunner", items: list["BatchItem"], as_json: bool) -> int:
    """Print each job for `--dry-run`, and return the exit code."""
    exit_code = 0
    for item in items:
        try:
            if description := runner.describe(item):
                print_description(description, as_json)
        except GeosrError as error:
            log.error("Error: %s", error)
            exit_code = 1
    return exit_code
