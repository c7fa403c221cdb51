"""Imports OpenVINO with its telemetry disabled. No other module may import it directly."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def disable_telemetry() -> Iterator[None]:
    """OpenVINO reports its use from the moment it is imported, unless importing its telemetry module fails."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    try:
        yield
    finally:
        if modules["openvino_telemetry"] is None:
            del modules["openvino_telemetry"]


with disable_telemetry():
    import openvino

__all__ = ["disable_telemetry", "openvino"]
