"""Flips and transposition of square patches, selected for each example by a tensor so that shapes stay static."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..network.config import Architecture

OPERATIONS = (lambda images: images.flip(2), lambda images: images.flip(3), lambda images: images.transpose(2, 3))


def apply_flips(images: Tensor, flips: Tensor, inverse: bool = False) -> Tensor:
    """Apply to each of `images` the OPERATIONS that its row of `flips` selects, or undo them."""
    for index in reversed(range(len(OPERATIONS))) if inverse else range(len(OPERATIONS)):
        images = torch.where(flips[:, index, None, None, None], OPERATIONS[index](images), images)
    return images


def flip_input(pixels: Tensor, flips: Tensor, config: Architecture, scale: int) -> Tensor:
    """Apply `flips` to the input of a model, whose guide channels are pixel-unshuffled."""
    if not (config.guides or config.sharpens):
        return apply_flips(pixels, flips)
    start, stop = config.bands + config.sharpens, pixels.shape[1] - config.altitude
    guide = F.pixel_unshuffle(apply_flips(F.pixel_shuffle(pixels[:, start:stop], scale), flips), scale)
    return torch.cat([apply_flips(pixels[:, :start], flips), guide, pixels[:, stop:]], 1)
