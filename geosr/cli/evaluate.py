"""geosr evaluate"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..options import OUTPUT_PANEL, Hardware, Options
from . import flags
from .console import configure_logging, format_table, log
from .flags import create_option

if TYPE_CHECKING:
    from ..evaluation.scoring import MeanScores, ScoreTable

EXAMPLES = """Examples:

geosr evaluate scene.tif --scale 2

geosr evaluate pairs/ --model mine.safetensors --plots analysis/"""
BASELINES = ("start", "bicubic")  # "start" is the initial model of a fine-tuning run
METRIC_COLUMNS = {  # the heading and the number format, by metric
    "psnr": ("PSNR dB", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "ncc": ("NCC", ".4f"),
    "bias": ("Bias", "+.3g"),
    "sam": ("SAM deg", ".3f"),
    "ergas": ("ERGAS", ".3f"),
    "y_psnr": ("Y PSNR dB", ".2f"),
    "y_ssim": ("Y SSIM", ".4f"),
}


def evaluate(
    inputs: Annotated[
        list[str], typer.Argument(help="Directories of pairs, or scenes to score at reduced resolution.")
    ],
    options: Annotated[Options, "scale", "guide", "sharpen_with", "bands", *flags.MODEL_FIELDS, *flags.READER_FIELDS],
    hardware: Annotated[Hardware, "device", "precision", "backend", "threads"],
    protocol: Annotated[
        Literal["geosr", "paper"],
        create_option("--protocol", OUTPUT_PANEL, "`paper` scores SEN2VENµS and OLI2MSI as the Swin2-MoSE paper does."),
    ] = "geosr",
    plot_directory: Annotated[
        Path | None,
        create_option("--plots", OUTPUT_PANEL, "Write power spectra and the pairs' blur kernel here.", metavar="DIR"),
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Score a model against ground truth, with bicubic as the baseline."""
    configure_logging()
    from ..evaluation.plots import PlotCollector
    from ..evaluation.scoring import evaluate_model

    plots = PlotCollector(plot_directory, overwrite) if plot_directory else None
    tables = evaluate_model(inputs, options, hardware, protocol == "paper", on_case=plots.add_case if plots else None)
    print(json.dumps({"model": options.model, "tests": tables}) if as_json else format_score_tables(tables))
    if plots:
        log.info("Wrote %s.", ", ".join(map(str, plots.write_files())))


def format_score_tables(tables: list["ScoreTable"]) -> str:
    return "\n\n".join(map(_format_score_table, tables))


def _format_score_table(table: "ScoreTable") -> str:
    metrics = [metric for metric in METRIC_COLUMNS if metric in table["overall"]["model"]]
    labelled_scores = [
        *table["bands"].items(),
        *((f"{altitude} m", scores) for altitude, scores in table["altitudes"].items()),
        ("all", table["overall"]),
    ]
    rows = [["", *(METRIC_COLUMNS[metric][0] for metric in metrics)]]
    rows += [[label, *(_format_cell(scores, metric) for metric in metrics)] for label, scores in labelled_scores]
    baselines = ", ".join(name for name in BASELINES if name in table["overall"])
    return f"{table['test']}, {table['images']} image(s): model ({baselines})\n{format_table(rows)}"


def _format_cell(scores: "MeanScores", metric: str) -> str:
    """Return the model's score, followed by those of the baselines in parentheses."""
    if metric not in scores["model"]:
        return ""
    _, number_format = METRIC_COLUMNS[metric]
    values = [scores[method].get(metric) for method in ("model", *BASELINES) if method in scores]
    model_text, *baseline_texts = ["-" if value is None else format(value, number_format) for value in values]
    return f"{model_text} ({', '.join(baseline_texts)})"
