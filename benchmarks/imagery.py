"""Reading, writing, degradation and registration of test images, independent of geosr's own implementations."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import rasterio
import torch
import torch.nn.functional as F
from rasterio.errors import NotGeoreferencedWarning
from rasterio.transform import from_origin
from torch import Tensor

warnings.simplefilter("ignore", NotGeoreferencedWarning)

SENSOR_SIGMA = math.sqrt(-2 * math.log(0.3)) / math.pi  # in coarse pixels: an MTF of 0.3 at the Nyquist frequency
NOISE_FRACTION = 0.01  # of the standard deviation of each band
MAX_TRUTH_SIZE = 504  # a multiple of every scale
ALIGNMENT_STEP_COUNT = 25


@dataclass(frozen=True)
class Image:
    pixels: Tensor  # float32 of shape (bands, rows, columns)
    bands: tuple[str, ...]
    dtype: str  # of the file
    pixel_size: float

    def select_bands(self, names) -> Tensor:
        return self.pixels[[self.bands.index(name) for name in names]]


def read_image(path: Path, pixel_size: float = 0, max_size: int | None = None, size_multiple: int = 1) -> Image:
    """Read the top left corner of a raster: at most `max_size` pixels, rounded down to `size_multiple`."""
    with rasterio.open(path) as dataset:
        pixels = torch.from_numpy(dataset.read().astype("float32"))[:, :max_size, :max_size]
        height, width = (size - size % size_multiple for size in pixels.shape[1:])
        return Image(pixels[:, :height, :width], dataset.descriptions, dataset.dtypes[0], pixel_size)


def write_image(path: Path, image: Image) -> None:
    band_count, height, width = image.pixels.shape
    transform = from_origin(500_000, 5_000_000, image.pixel_size, image.pixel_size)
    grid = {"width": width, "height": height, "crs": "EPSG:32632", "transform": transform}
    profile = {"driver": "GTiff", "count": band_count, "dtype": image.dtype, "photometric": "MINISBLACK"}
    with rasterio.open(path, "w", **profile, **grid) as dataset:
        dataset.write(image.pixels.numpy().astype(image.dtype))
        dataset.descriptions = image.bands


def blur_gaussian(pixels: Tensor, sigma: float, stride: int = 1) -> Tensor:
    """Return a Gaussian blur, sampled at the center of each block of `stride` x `stride` pixels."""
    padding = int(4 * sigma)
    kernel_size = 2 * padding + stride
    offsets = torch.arange(kernel_size) - (kernel_size - 1) / 2
    kernel = torch.softmax(-(offsets**2) / (2 * sigma**2), 0)
    planes = F.pad(pixels[:, None], (padding,) * 4, "reflect")
    planes = F.conv2d(planes, kernel.view(1, 1, -1, 1), stride=(stride, 1))
    return F.conv2d(planes, kernel.view(1, 1, 1, -1), stride=(1, stride))[:, 0]


def downsample_gaussian(pixels: Tensor, scale: int) -> Tensor:
    """Return `pixels` as a noiseless sensor with `scale` times the pixel size records them."""
    return blur_gaussian(pixels, SENSOR_SIGMA * scale, scale)


def degrade_image(image: Image, scale: int, use_block_means: bool = False) -> Image:
    """Return `image` downsampled by `scale`, with seeded noise, and rounded if its type is an integer."""
    pixels = F.avg_pool2d(image.pixels, scale) if use_block_means else downsample_gaussian(image.pixels, scale)
    noise = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    pixels = pixels + NOISE_FRACTION * pixels.std((1, 2), keepdim=True) * noise
    if np.issubdtype(image.dtype, np.integer):
        pixels = pixels.round().clamp(1, np.iinfo(image.dtype).max)
    return replace(image, pixels=pixels, pixel_size=image.pixel_size * scale)


def resize_bicubic(pixels: Tensor, shape: torch.Size) -> Tensor:
    return F.interpolate(pixels[None], size=shape, mode="bicubic")[0]


def _compute_contrast(pixels: Tensor) -> Tensor:
    return (blur_gaussian(pixels, 1.0) - blur_gaussian(pixels, 4.0)).std((1, 2), keepdim=True)


def match_radiometry(truth: Tensor, source: Tensor, scale: int) -> Tensor:
    """Return `truth` with the contrast of `source`, and with its brightness at scales above 8 source pixels."""
    downsampled_truth = downsample_gaussian(truth, scale)
    gain = _compute_contrast(source) / _compute_contrast(downsampled_truth)
    offset = blur_gaussian(source - downsampled_truth * gain, 4.0)
    return truth * gain + resize_bicubic(offset, truth.shape[1:])


def shift_pixels(pixels: Tensor, offset: Tensor) -> Tensor:
    """Return `pixels` sampled at an `offset` of (columns, rows). The result is differentiable in `offset`."""
    height, width = pixels.shape[1:]
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)
    return F.grid_sample(pixels[None], grid + 2 * offset / torch.tensor([width, height]), "bicubic", "border", False)[0]


def align_truth(truth: Tensor, source: Tensor, scale: int) -> Tensor:
    """Return `truth` without its sub-pixel shift relative to `source`."""
    offset = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.Adam([offset], 0.1)
    for _ in range(ALIGNMENT_STEP_COUNT):
        shifted_truth = shift_pixels(truth, offset)
        optimizer.zero_grad()
        F.mse_loss(downsample_gaussian(shifted_truth, scale), source).backward()
        optimizer.step()
    return shifted_truth.detach()
