"""geosr compare"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import OutputError, UsageError, require_extra
from ..options import Options
from . import flags
from .console import configure_logging, log


def compare(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="The scene that was upscaled.")],
    result_path: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The GeoTIFF that `geosr upscale` wrote.")],
    options: Annotated[Options, "sharpen_with"],
    report_path: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .html or .png file.", show_default="OUTPUT as .html")
    ] = None,
    overwrite: flags.Overwrite = False,
    quiet: flags.Quiet = False,
) -> None:
    """Write a report that compares an output with its input and with bicubic."""
    configure_logging(quiet)
    report_path = report_path or result_path.with_suffix(".html")
    _check_report_path(report_path, Path(source), overwrite)
    require_extra("matplotlib", "plots")
    from ..report.builder import build_report
    from ..report.render import write_report

    report = build_report(source, result_path, options.guide_location)
    try:
        write_report(report, report_path)
    except OSError as error:
        raise OutputError(f"{report_path} cannot be written ({error.strerror}).") from None
    log.info("Wrote %s.", report_path)


def _check_report_path(report_path: Path, source_path: Path, overwrite: bool) -> None:
    if report_path.suffix.lower() not in (".html", ".png"):
        raise UsageError(f"-o must end in .html or .png, but is {report_path}.")
    if not report_path.exists():
        return
    if source_path.exists() and report_path.samefile(source_path):
        raise OutputError(f"{report_path} is the input, which is never overwritten.")
    if not overwrite:
        raise OutputError(f"{report_path} already exists; add --overwrite to replace it.")
