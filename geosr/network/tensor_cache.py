"""Caching of constant tensors that depend only on sizes and a device."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor


def cache_tensor(build_tensor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Memoize `build_tensor`, except under torch.export or torch.compile, where sizes may be symbolic."""

    @lru_cache(256)
    def build_once(*arguments: Any) -> Tensor:
        with torch.inference_mode(False):  # autograd rejects tensors that were created in inference mode
            return build_tensor(*arguments)

    @wraps(build_tensor)
    def get_tensor(*arguments: Any) -> Tensor:
        return (build_tensor if torch.compiler.is_compiling() else build_once)(*arguments)

    return get_tensor
