"""geosr export"""

from pathlib import Path
from typing import Annotated

import typer

from ..options import MODEL_PANEL, OUTPUT_PANEL
from . import flags
from .console import configure_logging, log
from .flags import check_output_path, create_option

EXAMPLES = """Examples:

geosr export default --scale 4 -o model.onnx"""


def export(
    model_source: Annotated[str, typer.Argument(help="A model's name or file.", metavar="MODEL")],
    output_path: Annotated[
        Path, typer.Option("--output", "-o", help="The .onnx file to write.", rich_help_panel=OUTPUT_PANEL)
    ],
    scale: Annotated[
        int | None,
        create_option("--scale", MODEL_PANEL, "One of the model's scales.", min=1, show_default="the largest"),
    ] = None,
    guide_band_count: Annotated[
        int, create_option("--guide-bands", MODEL_PANEL, "Bands in the guide of a sharpening model.", min=1, max=4)
    ] = 1,
    overwrite: flags.Overwrite = False,
    quiet: flags.Quiet = False,
) -> None:
    """Write a model, with its normalization and bounds, as a float32 ONNX graph."""
    configure_logging(quiet)
    check_output_path(output_path, ".onnx", overwrite)
    from ..models.onnx_export import export_onnx
    from ..models.registry import load_model

    difference = export_onnx(load_model(model_source), output_path, scale, guide_band_count)
    log.info("Wrote %s. It differs from torch by at most %.1e of the output's range.", output_path, difference)
