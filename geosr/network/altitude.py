"""The altitude-aware layers of the DSR paper. They are initialized to the identity, so they can extend any model."""

import torch.nn.functional as F
from torch import Tensor, nn

EMBEDDING_WIDTH = 64


def create_mlp(input_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, EMBEDDING_WIDTH), nn.LeakyReLU(0.1), nn.Linear(EMBEDDING_WIDTH, output_width)
    )


class AltitudeLayer(nn.Module):
    """The sum of a depthwise filter and a per-channel gain, both predicted from the altitude embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel, self.gain = create_mlp(EMBEDDING_WIDTH, 9 * width), create_mlp(EMBEDDING_WIDTH, width)
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        height, width = features.shape[2:]
        taps = self.kernel(embedding).unflatten(1, (9, -1))[..., None, None]
        padded = F.pad(features, (1, 1, 1, 1))  # every example has its own kernel, which conv2d cannot batch
        shifted = [padded[:, :, y : y + height, x : x + width] for y in range(3) for x in range(3)]
        filtered = sum((taps[:, tap] * shifted[tap] for tap in range(1, 9)), taps[:, 0] * shifted[0])
        return self.mix(filtered) + features * self.gain(embedding).sigmoid()[..., None, None]


class AltitudeBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer1, self.layer2 = AltitudeLayer(width), AltitudeLayer(width)
        self.conv1, self.conv2 = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        for parameter in self.conv2.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        branch = F.leaky_relu(self.conv1(self.layer1(features, embedding)), 0.1)
        return features + self.conv2(self.layer2(branch, embedding))


class AltitudeConditioning(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = create_mlp(1, EMBEDDING_WIDTH)
        self.shallow, self.deep = AltitudeBlock(width), AltitudeBlock(width)
