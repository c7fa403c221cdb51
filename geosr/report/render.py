"""Writing a report as a self-contained HTML page or as a PNG."""

from __future__ import annotations

import base64
from collections.abc import Callable
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL import Image

from ..evaluation.plots import FIGURE_DPI, create_figure, draw_spectra
from ..files import write_atomically
from .builder import Report
from .comparison import Views

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PREVIEW_ROW_INCHES, SUMMARY_ROW_INCHES = 4.2, 3.5
MAX_BAND_MEAN_ROWS = 11  # in a PNG


def write_report(report: Report, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".png":
            _draw_figure(report).savefig(temporary_path, dpi=FIGURE_DPI)
        else:
            temporary_path.write_text(_render_html(report), "utf-8")


def _encode_data_url(save_image: Callable[..., None]) -> str:
    """`save_image` is a Pillow image's `save` or a matplotlib figure's `savefig`."""
    buffer = BytesIO()
    save_image(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _render_html(report: Report) -> str:
    figure = create_figure(7, 3.6)
    draw_spectra(figure.subplots(), report.spectra, report.scale)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["data_url"] = lambda pixels: _encode_data_url(
        Image.fromarray(np.ascontiguousarray(pixels)).save
    )
    template = environment.from_string((files("geosr.report") / "page.html").read_text("utf-8"))
    return template.render(report=report, name=Path(report.output).name, spectra_url=_encode_data_url(figure.savefig))


def _draw_figure(report: Report) -> Figure:
    """Return rows of previews above the spectra and a text summary."""
    preview_rows = _select_preview_rows(report)
    row_heights = [PREVIEW_ROW_INCHES] * len(preview_rows) + [SUMMARY_ROW_INCHES]
    figure = create_figure(12, sum(row_heights))
    *preview_figures, summary_figure = figure.subfigures(len(row_heights), 1, squeeze=False, height_ratios=row_heights)[
        :, 0
    ]
    for subfigure, (title, views) in zip(preview_figures, preview_rows.items(), strict=True):
        subfigure.suptitle(title, parse_math=False)
        for axes, (view, pixels) in zip(subfigure.subplots(1, 3), views.items(), strict=True):
            axes.imshow(pixels, interpolation="nearest")
            axes.set(xlabel=view, xticks=[], yticks=[])
    spectra_axes, text_axes = summary_figure.subplots(1, 2)
    draw_spectra(spectra_axes, report.spectra, report.scale)
    text_axes.text(0, 1, _format_summary(report), va="top", fontsize=9, parse_math=False)
    text_axes.set_axis_off()
    return figure


def _select_preview_rows(report: Report) -> dict[str, Views]:
    """Return, by title: the first crop in the first palette, the second in the last, and the worst artifact."""
    rows = {}
    for (caption, previews), palette_index in zip(report.crop_previews.items(), (0, -1), strict=False):
        palette = list(previews)[palette_index]
        rows[f"Textured: {caption.lower()}, in {palette.lower()}"] = previews[palette]
    if report.artifacts:
        rows[f"Worst: {report.artifacts[0]}"] = report.artifact_preview
    return rows


def _format_summary(report: Report) -> str:
    lines = [f"{Path(report.output).name}, by {report.provenance.model_label}", "", "Mean: input, result"]
    for row in report.means[-MAX_BAND_MEAN_ROWS:]:
        lines.append(f"  {row.name[:20]}: {row.input_mean:.5g}, {row.result_mean:.5g}")
    for table in report.score_tables:
        model_psnr, bicubic_psnr = (table["overall"][method]["psnr"] or np.nan for method in ("model", "bicubic"))
        lines.append(f"{table['test']}: {model_psnr:.2f} dB, bicubic {bicubic_psnr:.2f} dB")
    return "\n".join([*lines, "", *map(str, report.artifacts)])
