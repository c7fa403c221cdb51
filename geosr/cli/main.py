"""The entry point of the `geosr` command."""

import ctypes
import math
import os
import platform
import signal
import sys
import threading
from typing import Annotated

import typer

from ..errors import GeosrError, UsageError
from ..version import __version__
from . import compare, evaluate, export, features, info, models, pair, train, upscale
from .console import escape_unprintable
from .flags import expand_option_groups

# Each module has a function with the module's name, and may have EXAMPLES for the end of its help.
COMMAND_MODULES = (upscale, info, compare, models, evaluate, train, pair, features, export)
SHUTDOWN_TIMEOUT_SECONDS = 1.5
M_ARENA_MAX = -8  # glibc's parameter number for mallopt
CPUS_PER_ARENA = 4

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in COMMAND_MODULES:
    command = getattr(module, module.__name__.rpartition(".")[2])
    app.command(epilog=getattr(module, "EXAMPLES", None))(expand_option_groups(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"geosr {__version__}")
        raise typer.Exit


@app.callback()
def geosr(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Super-resolution for satellite and drone rasters."""


def _exit_on_signal(signal_number: int, frame: object) -> None:
    """Unwind the stack, which releases locks and removes partial chunks. Force the exit if a thread is blocked."""
    exit_code = 128 + signal_number
    timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, os._exit, [exit_code])
    timer.daemon = True
    timer.start()
    sys.exit(exit_code)


def _limit_malloc_arenas() -> None:
    """glibc gives each thread an arena that stays at its peak size, so memory grows over a long run."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, math.ceil((os.cpu_count() or 1) / CPUS_PER_ARENA))


def main() -> None:
    _limit_malloc_arenas()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _exit_on_signal)
    try:
        app()
    except GeosrError as error:
        print(escape_unprintable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
