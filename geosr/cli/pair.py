"""geosr pair"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import OutputError
from ..options import OUTPUT_PANEL, Options
from . import flags
from .console import configure_logging, log
from .flags import create_option

if TYPE_CHECKING:
    from ..scene.bands import Scene

EXAMPLES = """Examples:

geosr pair wide.jpg tele.jpg --scale 4 --patch 64 -o pairs/

geosr pair landsat.tif sentinel2.tif --scale 3 -o pairs/"""


def pair(
    coarse: Annotated[str, typer.Argument(help="An image from the sensor that a model is to upscale.")],
    fine: Annotated[str, typer.Argument(help="A finer image of the same area.")],
    scale: Annotated[str, typer.Option("--scale", "-s", help="Fine pixels along one coarse pixel.", metavar="N")],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="The directory of pairs to create or add to.", metavar="DIR")
    ],
    options: Annotated[Options, "altitude", "bands", "band_names"],
    patch_size: Annotated[
        int, create_option("--patch", OUTPUT_PANEL, "The patch size in coarse pixels.", min=16, max=1024)
    ] = 48,
    colour_method: Annotated[
        Literal["transfer", "histogram", "none"],
        create_option("--colour", OUTPUT_PANEL, "How the fine image's values are matched to the coarse image's."),
    ] = "transfer",
    min_correlation: Annotated[
        float, create_option("--min-correlation", OUTPUT_PANEL, "Drop patches that correlate less.", min=-1, max=1)
    ] = 0.9,
    overwrite: flags.Overwrite = False,
    quiet: flags.Quiet = False,
) -> None:
    """Register two images of one area, and cut them into pairs for `train` and `evaluate`."""
    configure_logging(quiet)
    scale_fraction = replace(options, scale=scale).scale_fraction  # parsed and validated as for `upscale`
    assert scale_fraction is not None
    from ..pairing.extraction import PairingOptions
    from ..pairing.writing import write_pairs

    band_names = [str(name) for name in options.bands] if options.bands else None
    pairing_options = PairingOptions(
        scale_fraction, patch_size, colour_method, min_correlation, band_names, options.altitude
    )
    coarse_scene, fine_scene = (_open_with_default_names(source, options.band_names) for source in (coarse, fine))
    try:
        counts = write_pairs(coarse_scene, fine_scene, output_directory, pairing_options, overwrite)
    except OutputError:  # a subclass of OSError that already has its message
        raise
    except OSError as error:
        raise OutputError(f"{output_directory} cannot be written ({error.strerror or error}).") from None
    log.info(
        "Wrote %d pairs to %s; dropped %d for low correlation and %d for nodata.",
        counts.accepted,
        output_directory,
        counts.with_low_correlation,
        counts.with_nodata,
    )


def _open_with_default_names(source: str, band_names: Sequence[str] | None) -> "Scene":
    """Open `source`, applying `band_names` only if none of its bands has a name."""
    from ..readers.opening import open_scene

    scene = open_scene(source)
    if band_names and not any(band.name for band in scene.bands):
        return open_scene(source, band_names)
    return scene
