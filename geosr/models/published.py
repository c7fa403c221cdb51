"""What the paper's three models were trained on, and where the authors publish two of them."""

import os
import re
from pathlib import Path

from ..errors import ModelError
from ..files import get_cache_directory, write_atomically
from ..network.config import Architecture, Statistics
from .card import Card

RELEASES_URL = "https://github.com/IMPLabUniPr/swin2-mose/releases/download/"
RELEASE_PATHS = {"sen2venus-x2": "v1.0/sen2venus_exp4_2x_v5.zip", "sen2venus-x4": "v1.0/sen2venus_exp4_4x_v5.zip"}
DOWNLOAD_TIMEOUT_SECONDS = 30
LICENCE = "By Rossi, Bernuzzi, Fontanini, Bertozzi and Prati, whose repository is GPL-2.0"
RGB_MEAN = (0.4488, 0.4371, 0.4040)  # the authors' network centres any three-band input on this

CARDS = {
    "sen2venus-x2": Card(
        name="sen2venus-x2",
        summary="The paper's model for Sentinel-2's 10 m bands",
        architecture=Architecture(scales=(2,)),
        statistics=Statistics(
            (443.78644, 715.42023, 813.05121, 2602.81323),
            (283.89276, 389.26361, 651.09497, 811.56824),
            (444.21924, 715.90314, 813.43457, 2604.86792),
            (279.85553, 385.35696, 648.45898, 796.99182),
        ),
        bands=("B02", "B03", "B04", "B08"),
        units="reflectance x 10000",
        tile=128,
        overlap=16,
        data="SEN2VENµS",
        licence=LICENCE,
    ),
    "sen2venus-x4": Card(
        name="sen2venus-x4",
        summary="The paper's model for four of Sentinel-2's 20 m bands",
        architecture=Architecture(scales=(4,)),
        statistics=Statistics(
            (1180.69202, 2149.53027, 2500.98779, 2794.01221),
            (592.28278, 639.01056, 769.76233, 819.83350),
            (1182.84753, 2155.20825, 2507.48706, 2800.94141),
            (594.65906, 643.80701, 777.88654, 829.29486),
        ),
        bands=("B05", "B06", "B07", "B8A"),
        units="reflectance x 10000",
        tile=64,
        overlap=16,
        data="SEN2VENµS",
        licence=LICENCE,
    ),
    "oli2msi-x3": Card(
        name="oli2msi-x3",
        summary="The paper's model for Landsat 8's visible bands",
        architecture=Architecture(bands=3, scales=(3,)),
        statistics=Statistics(RGB_MEAN, (1, 1, 1), RGB_MEAN, (1, 1, 1)),
        bands=("red", "green", "blue"),
        units="reflectance",
        tile=160,
        overlap=16,
        data="OLI2MSI",
        licence=LICENCE,
    ),
}

# Each band's extremes at 5 m, by which the paper scales SEN2VENµS to 0..1 for SSIM and PSNR.
SSIM_RANGES = {
    CARDS["sen2venus-x2"].bands: ((-1025, -3112, -5122, -3851), (14748, 14960, 16472, 16109)),
    CARDS["sen2venus-x4"].bands: ((-8687, -3340, -2245, -5048), (20197, 16498, 16674, 21622)),
    CARDS["oli2msi-x3"].bands: ((0, 0, 0), (1, 1, 1)),
}


def parse_epoch(path: object) -> int:
    """Return the epoch in a file name such as model-70.pt, or -1."""
    match = re.search(r"-(\d+)\.\w+$", str(path))
    return int(match[1]) if match else -1


def get_release_path(name: str) -> Path:
    return get_cache_directory("downloads") / RELEASE_PATHS[name].replace("/", "_")


def download_release(name: str) -> Path:
    """Return the cached release, downloading it if necessary. Raises ModelError if that fails."""
    path = get_release_path(name)
    if not path.exists():
        import requests

        url = os.environ.get("GEOSR_RELEASES", RELEASES_URL).rstrip("/") + "/" + RELEASE_PATHS[name]
        try:
            with requests.get(url, timeout=DOWNLOAD_TIMEOUT_SECONDS, stream=True) as response:
                response.raise_for_status()
                with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
        except (OSError, ValueError) as error:  # its message is omitted, since `url` may contain a token
            raise ModelError(
                f"{name} cannot be downloaded ({type(error).__name__}); "
                f"fetch {RELEASES_URL}{RELEASE_PATHS[name]} yourself and pass its path to --model."
            ) from None
    return path
