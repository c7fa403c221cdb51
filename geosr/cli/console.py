"""Terminal output. Results go to stdout and log messages to stderr."""

import logging
import sys
import warnings
from collections.abc import Sequence

log = logging.getLogger("geosr")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_unprintable(self.format(record)), file=sys.stderr, flush=True)


def escape_unprintable(text: str) -> str:
    """Escape control characters other than newline, so that names from files cannot inject terminal sequences."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def configure_logging(quiet: bool = False, verbose: bool = False) -> None:
    """Send geosr's log to stderr. `verbose` takes precedence over `quiet`."""
    warnings.filterwarnings("ignore", "Dataset has no geotransform")
    log.handlers, log.propagate = [_StderrHandler()], False
    log.setLevel(logging.DEBUG if verbose else logging.ERROR if quiet else logging.INFO)


def suppress_duplicate_messages() -> None:
    """Drop each log record whose message has already been logged."""
    first_records: dict[str, logging.LogRecord] = {}
    for handler in log.handlers:
        handler.addFilter(lambda record: first_records.setdefault(record.getMessage(), record) is record)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as left-aligned columns."""
    cells = [[escape_unprintable(str(cell)) for cell in row] for row in rows]
    column_widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, column_widths)).rstrip() for row in cells)
