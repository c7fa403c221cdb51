"""The options that select where and how the pixels are computed."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from ..errors import UsageError
from .flag_spec import HARDWARE_PANEL, declare_option

Precision = Literal["auto", "float32", "bfloat16", "float16"]
BackendName = Literal["auto", "openvino", "torch"]


@dataclass(frozen=True)
class Hardware:
    """The options that affect only rounding in the pixels. The constructor raises `UsageError` for invalid values."""

    device: str = declare_option(
        "auto", HARDWARE_PANEL, "auto, cpu, mps, cuda or cuda:N; cuda:0,1 or cuda:all for several.", metavar="DEVICE"
    )
    precision: Precision = declare_option("auto", HARDWARE_PANEL, "Floating-point precision of the network.")
    backend: BackendName = declare_option(
        "auto", HARDWARE_PANEL, "Inference backend. On a CPU, auto uses OpenVINO if it is installed."
    )
    threads: int | None = declare_option(None, HARDWARE_PANEL, "Number of CPU threads.", default_text="all cores")
    chunk: int = declare_option(2048, HARDWARE_PANEL, "Maximum width and height of one task, in input pixels.")
    scheduler: str | None = declare_option(
        None, HARDWARE_PANEL, "Run on the dask cluster with this scheduler.", metavar="ADDRESS"
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:(all|\d+(,\d+)*))?", self.device):
            raise UsageError(
                f"--device must be auto, cpu, mps, cuda, cuda:N, cuda:N,M or cuda:all, not {self.device!r}."
            )
        for flag, value, choices in (
            ("--precision", self.precision, get_args(Precision)),
            ("--backend", self.backend, get_args(BackendName)),
        ):
            if value not in choices:
                raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")
        for flag, count in (("--chunk", self.chunk), ("--threads", self.threads)):
            if count is not None and count < 1:
                raise UsageError(f"{flag} must be at least 1, not {count}.")
        if self.scheduler is not None and not re.fullmatch(r"\S+:\d+|\w+://\S+", self.scheduler):
            raise UsageError("--scheduler must be an address such as tcp://host:8786.")
        if self.scheduler and self.uses_multiple_gpus:
            raise UsageError("--scheduler uses the cluster's workers; assign a GPU to each, and use --device cuda.")

    @property
    def is_distributed(self) -> bool:
        """Whether the work runs on a dask cluster, which geosr starts itself for multiple GPUs."""
        return bool(self.scheduler) or self.uses_multiple_gpus

    @property
    def uses_multiple_gpus(self) -> bool:
        return "," in self.device or self.device.endswith("all")
