"""Network hyperparameters as plain data. The field names are stored in model cards and recipes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

RADIOMETRIC_FEATURES_PER_BAND = 4
PositiveInt = Annotated[int, Meta(ge=1)]
PositionEncoding = Literal["rpe", "cpb", "lepe"]
# "errors" is the upscaled bands followed by one channel of expected error for each.
OutputKind = Literal["pixels", "errors", "features"]
# "merger" and "mixture" route a whole example to two experts; "dense_mixture" weights every expert for each token.
FeedForward = Literal["merger", "mixture", "dense_mixture", "mlp"]


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes and variants of a Swin2-MoSE network. The defaults are the paper's x2 network."""

    bands: PositiveInt = 4
    guides: Annotated[int, Meta(ge=0)] = 0  # bands on the output grid, passed pixel-unshuffled
    scales: Annotated[tuple[Annotated[int, Meta(ge=2)], ...], Meta(min_length=1)] = (2,)
    width: PositiveInt = 90
    depths: tuple[PositiveInt, ...] = (6, 6, 6, 6)
    heads: PositiveInt = 6
    window: Annotated[int, Meta(ge=2)] = 16
    positions: tuple[PositionEncoding, ...] = ("rpe", "lepe")
    feed_forward: FeedForward = "merger"
    hidden: PositiveInt = 90
    experts: Annotated[int, Meta(ge=2)] = 8
    group_convolutions: PositiveInt = 1  # 3x3 convolutions at the end of each group, with ReLU between them
    body_kernel: Literal[1, 3] = 3  # kernel size of the convolution after the last group
    altitude: bool = False  # the last input channel holds the camera altitude in metres
    sharpens: bool = False  # the input includes a higher-resolution guide from any sensor
    peaks: bool = False  # the weights include activation ranges for int8 inference
    error_width: Annotated[int, Meta(ge=0)] = 0  # channels of the uncertainty head; 0 omits it

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of {self.heads} heads")
        if self.guides and len(self.scales) > 1:
            raise ValueError(f"a network with guides supports one scale, not {self.scales}")
        if self.sharpens and (self.guides or self.altitude):
            raise ValueError("sharpens cannot be combined with guides or altitude")

    def count_features(self, with_radiometry: bool) -> int:
        """Return the number of feature channels, optionally including the radiometric ones."""
        return self.width + RADIOMETRIC_FEATURES_PER_BAND * self.bands * with_radiometry

    @property
    def input_channel_count(self) -> int:
        """The number of input channels, excluding those of a sharpening guide."""
        return self.bands + self.guides * self.scales[0] ** 2 + self.altitude


class Statistics(Struct, frozen=True, forbid_unknown_fields=True):
    """Per-band constants that standardize the input of a network and restore the units of its output."""

    input_mean: tuple[float, ...]
    input_std: tuple[float, ...]
    output_mean: tuple[float, ...]
    output_std: tuple[float, ...]
