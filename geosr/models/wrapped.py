"""Wrapping of a user's torch module as a model, with a serialized copy and a stable hash."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import cloudpickle
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from ..errors import ModelError
from ..options import MAX_SCALE, TILE_SIZE_RANGE
from .base import WrappedModel
from .card import ModuleCard, Units
from .module_adapter import ModuleAdapter


def wrap_model(
    module: nn.Module | ExportedProgram,
    scale: int = 4,
    bands: int | Sequence[str] = 4,
    *,
    band_names: Sequence[str] | None = None,
    units: Units = "any",
    tile: int = 128,
    multiple: int = 1,
    name: str | None = None,
) -> WrappedModel:
    """Make a value for ``model=`` from a torch module that upscales float32 (batch, bands, rows, columns).

    Parameters
    ----------
    module : torch.nn.Module or torch.export.ExportedProgram
        A module is copied in its current state, and the copy runs in evaluation mode. An ExportedProgram keeps the
        mode in which it was exported.
    scale : int
        The factor by which `module` enlarges.
    bands : int or sequence of str
        The number of bands, or their names in the order that `module` takes them.
    band_names : sequence of str, optional
        Overrides `bands` with names.
    units : {"any", "reflectance", "reflectance x 10000"}
        The units that the input is converted to.
    tile : int
        The largest tile size, in input pixels.
    multiple : int
        Tiles are padded to a multiple of this many pixels.
    name : str, optional
        The name in messages and tags. The default is the name of the module's class.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If an argument is invalid, or `module` cannot be copied.
    """
    if isinstance(module, ExportedProgram):
        module = _to_graph_module(module)
    if not isinstance(module, nn.Module):
        raise ModelError(f"wrap_model takes a torch.nn.Module or an ExportedProgram, not {type(module).__name__}.")
    names = band_names or (bands if isinstance(bands, Sequence) else ())
    if isinstance(names, str) or not all(isinstance(entry, str) for entry in names) or len(set(names)) < len(names):
        raise ModelError("wrap_model's band names must be a list of different names.")
    band_count: Any = len(names) or bands
    ranges = ("scale", scale, 1, MAX_SCALE), ("bands", band_count, 1, 2048), ("tile", tile, *TILE_SIZE_RANGE)
    for parameter, value, minimum, maximum in (*ranges, ("multiple", multiple, 1, tile)):
        if not isinstance(value, int) or not minimum <= value <= maximum:
            raise ModelError(
                f"wrap_model's {parameter} must be a whole number from {minimum} to {maximum}, not {value!r}."
            )
    if units not in get_args(Units):
        raise ModelError(f"wrap_model's units must be one of {', '.join(map(repr, get_args(Units)))}.")
    card = ModuleCard(
        name=name or type(module).__name__,
        bands=tuple(names),
        units=units,
        tile=tile,
        overlap=tile // 8,
        count=band_count,
        scale=scale,
        multiple=multiple,
    )
    snapshot, digest = (
        _serialize_module(module),
        hashlib.sha256(repr((scale, band_count, card.bands, units, tile, multiple)).encode()),
    )
    for part in _iterate_hash_inputs(ModuleAdapter(snapshot, card).inner):
        digest.update(part)
    return WrappedModel(f"the torch module {card.name}", card, digest.hexdigest(), snapshot)


def _to_graph_module(program: ExportedProgram) -> nn.Module:
    """Return `program` as a plain `GraphModule`, since the result of `program.module()` cannot be pickled."""
    module = program.module(check_guards=False)
    return torch.fx.GraphModule(module, module.graph)


def _serialize_module(module: nn.Module) -> bytes:
    """Serialize with cloudpickle, so that cluster workers can load a class that was defined in a notebook."""
    file = io.BytesIO()
    try:
        torch.save(module, file, pickle_module=cloudpickle)
    except Exception as error:
        raise ModelError(f"{type(module).__name__} cannot be copied ({error}).") from error
    return file.getvalue()


def _iterate_hash_inputs(module: nn.Module) -> Iterator[bytes]:
    """Yield the weights, attributes and code of `module`, without addresses or file names, which vary by run."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    for qualified_name, submodule in module.named_modules():
        settings = sorted((key, value) for key, value in vars(submodule).items() if not key.startswith("_"))
        tensors += [(key, value) for key, value in settings if isinstance(value, Tensor)]
        code = [value for _, value in sorted(vars(type(submodule)).items()) if hasattr(value, "__code__")]
        yield repr(
            (
                qualified_name,
                type(submodule).__name__,
                _to_stable_value([settings, code, getattr(submodule, "code", None)]),
            )
        ).encode()
    for key, tensor in tensors:
        yield repr((key, tensor.shape, tensor.dtype)).encode()
        yield tensor.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _to_stable_value(value: Any) -> Any:
    if hasattr(code := getattr(value, "__code__", value), "co_code"):
        return code.co_code, code.co_names, _to_stable_value(code.co_consts)
    if isinstance(value, list | tuple | dict):
        return [_to_stable_value(item) for item in (value.items() if isinstance(value, dict) else value)]
    return value if isinstance(value, int | float | str | None) else getattr(value, "__name__", type(value).__name__)
