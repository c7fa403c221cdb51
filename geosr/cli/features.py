"""geosr features"""

from dataclasses import replace
from typing import Annotated

import typer

from ..options import Hardware, Options, OutputOptions
from . import flags
from .batch_output import run_batch
from .console import configure_logging

FEATURE_CHUNK_SIZE = 1024  # smaller than the default, since a chunk holds dozens of float32 bands


def features(
    inputs: Annotated[list[str], typer.Argument(help="Rasters, products, STAC items, URLs or directories.")],
    options: Annotated[Options, "bands", *flags.MODEL_FIELDS, *flags.READER_FIELDS, *flags.REGION_FIELDS],
    output_options: Annotated[OutputOptions, "output", "overwrite"],
    hardware: Annotated[Hardware, "device", "precision", "threads"],
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Write the network's frozen features as a float32 raster on the input's grid."""
    configure_logging(quiet)
    from ..batch.runner import BatchRunner

    runner = BatchRunner(replace(options, features=True), replace(hardware, chunk=FEATURE_CHUNK_SIZE), output_options)
    raise typer.Exit(run_batch(runner, runner.resolve_inputs(inputs), as_json))
