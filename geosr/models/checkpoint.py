"""Conversion of the Swin2-MoSE authors' checkpoints to geosr models. No code in a checkpoint is executed."""

import io
import math
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml
from msgspec.structs import replace
from torch import Tensor

from ..errors import ModelError
from ..network.config import Architecture, FeedForward, PositionEncoding, Statistics
from ..network.mixture import ACTIVE_EXPERT_COUNT
from ..network.upscaler import Upscaler
from .card import Card
from .published import CARDS, parse_epoch

StateDict = dict[str, Tensor]

FIRST_BLOCK_PREFIX = "layers.0.residual_group.blocks.0."
# Matches one key in each transformer block, and captures the index of its group.
BLOCK_KEY = re.compile(r"layers\.(\d+)\..*blocks\.\d+\.norm1\.weight")
# Buffers that geosr recomputes, and tensors that only training uses.
IGNORED_KEYS = re.compile(r"attn_mask$|relative_position_index$|relative_coords_table$|mlp\.(mean|std|w_noise)$")
# Applied in order. A tensor of one expert becomes "<name of the stacked tensor>/<expert index>".
KEY_REPLACEMENTS = {
    r"^patch_embed\.proj": "embed",
    r"^patch_embed\.norm": "embed_norm",
    r"^layers": "groups",
    r"residual_group\.": "",
    r"patch_embed\.proj": "proj",
    r"attn\.relative_position_bias_table": "attention.position.table",
    r"attn\.cpb_mlp": "attention.position.mlp",
    r"attn\.get_v": "attention.lepe",
    r"attn\.q_bias": "attention.query.bias",
    r"attn\.v_bias": "attention.value.bias",
    r"attn\.": "attention.",
    r"(\d)\.mlp\.w_gate": r"\1.feed_forward.gate",
    r"(\d)\.mlp\.cnn_combine": r"\1.feed_forward.merger",
    r"(\d)\.mlp\.experts\.(\d+)\.(?:mlp\.)?fc(\d)\.(\w+)": r"\1.feed_forward.\4\3/\2",
    r"(\d)\.mlp\.": r"\1.feed_forward.",
}
# A key that a block has only if it uses the position encoding.
POSITION_KEYS: dict[PositionEncoding, str] = {
    "rpe": "attn.relative_position_bias_table",
    "cpb": "attn.cpb_mlp.0.bias",
    "lepe": "attn.get_v.bias",
}
# The published model for each suffix of `dataset.lr_name` in a config.
CARD_NAMES_BY_BANDS = {"b2b3b4b8": "sen2venus-x2", "b5b6b7b8a": "sen2venus-x4", "b4b5b6b8a": "sen2venus-x4"}
# What reading a corrupt file, or a checkpoint of another network, can raise.
INVALID_CHECKPOINT_ERRORS = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    yaml.YAMLError,
    RuntimeError,
    LookupError,
    AttributeError,
    TypeError,
    ValueError,
)
MAX_CAUSE_LENGTH = 160


def import_checkpoint(checkpoint_path: Path, config_path: Path | None, name: str) -> tuple[Upscaler, Card]:
    """Return the network of a checkpoint and a card named `name`.

    `checkpoint_path` is a .pt file, whose YAML config is the optional `config_path`, or a zip file that contains both.
    Raises ModelError if the checkpoint is corrupt, contains pickled code or is of an unsupported network.
    """
    try:
        checkpoint_bytes, config_bytes = _read_checkpoint_files(checkpoint_path, config_path)
        state = _load_state_dict(checkpoint_bytes)
        architecture = _infer_architecture(state)
        config = yaml.load(config_bytes, yaml.BaseLoader) or {}  # BaseLoader constructs no Python objects from tags
        card = _create_card(architecture, config, name)
        with torch.random.fork_rng(devices=[]):  # initializing the weights must not advance the caller's generator
            upscaler = Upscaler(architecture, card.statistics)
        upscaler.network.load_state_dict(_convert_state_dict(state, architecture.scales[0]))
    except pickle.UnpicklingError:
        raise ModelError(f"{checkpoint_path} is damaged or holds pickled code, which geosr does not run.") from None
    except INVALID_CHECKPOINT_ERRORS as error:
        raise ModelError(f"{checkpoint_path} is not a usable Swin2-MoSE checkpoint ({_format_cause(error)}).") from None
    return upscaler, card


def _format_cause(error: Exception) -> str:
    """Return `error` as one short line."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    return " ".join(str(error).split())[:MAX_CAUSE_LENGTH] or "it is empty"


def _read_checkpoint_files(checkpoint_path: Path, config_path: Path | None) -> tuple[bytes, bytes]:
    """Return the contents of the .pt file and of the config, which are empty if there is no config."""
    if checkpoint_path.suffix.lower() != ".zip":
        return checkpoint_path.read_bytes(), config_path.read_bytes() if config_path else b""
    with zipfile.ZipFile(checkpoint_path) as archive:
        checkpoint_name, config_name = _find_latest_member(archive, ".pt"), _find_latest_member(archive, ".yml")
        if checkpoint_name is None:
            raise ValueError("it holds no .pt file")
        return archive.read(checkpoint_name), archive.read(config_name) if config_name else b""


def _find_latest_member(archive: zipfile.ZipFile, suffix: str) -> str | None:
    """Return the name of the member that has `suffix` and the highest epoch, or None."""
    names = [name for name in archive.namelist() if name.endswith(suffix) and not name.startswith("__MACOSX")]
    return max(names, key=parse_epoch, default=None)


def _load_state_dict(checkpoint_bytes: bytes) -> StateDict:
    """Return the tensors of a training checkpoint or of a bare state dict, without the prefix of DataParallel."""
    checkpoint = torch.load(io.BytesIO(checkpoint_bytes), map_location="cpu", weights_only=True)
    state = checkpoint.get("model_state_dict", checkpoint)
    return {key.removeprefix("module."): tensor for key, tensor in state.items()}


def _infer_architecture(state: StateDict) -> Architecture:
    """Return the architecture that the names and shapes in `state` imply. All blocks are assumed to be alike."""
    width, band_count = state["conv_first.weight"].shape[:2]
    block_state = {
        key.removeprefix(FIRST_BLOCK_PREFIX): tensor
        for key, tensor in state.items()
        if key.startswith(FIRST_BLOCK_PREFIX)
    }
    window_size = _infer_window_size(block_state)
    has_experts = "mlp.w_gate" in block_state
    return Architecture(
        bands=band_count,
        scales=(math.isqrt(len(state["upsample.0.bias"]) // band_count),),
        width=width,
        depths=_count_blocks_per_group(state),
        heads=len(block_state["attn.logit_scale"]),
        window=window_size,
        positions=tuple(encoding for encoding, key in POSITION_KEYS.items() if key in block_state),
        feed_forward=_infer_feed_forward(block_state),
        hidden=len(next(tensor for key, tensor in block_state.items() if key.endswith("fc1.bias"))),
        experts=block_state["mlp.w_gate"].shape[1] if has_experts else ACTIVE_EXPERT_COUNT,
    )


def _count_blocks_per_group(state: StateDict) -> tuple[int, ...]:
    group_indices = [int(match[1]) for key in state if (match := BLOCK_KEY.fullmatch(key))]
    return tuple(group_indices.count(group_index) for group_index in sorted(set(group_indices)))


def _infer_window_size(block_state: StateDict) -> int:
    for key, tensor in block_state.items():
        if key.endswith("relative_position_index"):  # one row for each pixel of a window
            return math.isqrt(len(tensor))
    offset_count = math.isqrt(len(block_state[POSITION_KEYS["rpe"]]))  # 2 * window_size - 1 along each axis
    return (offset_count + 1) // 2


def _infer_feed_forward(block_state: StateDict) -> FeedForward:
    if "mlp.cnn_combine.weight" in block_state:
        return "merger"
    return "mixture" if "mlp.w_gate" in block_state else "mlp"


def _convert_key(key: str, scale: int) -> str:
    for pattern, replacement in KEY_REPLACEMENTS.items():
        key = re.sub(pattern, replacement, key)
    return re.sub(r"^upsample\.0", f"heads.x{scale}", key)


def _convert_state_dict(state: StateDict, scale: int) -> StateDict:
    """Return `state` with the names and shapes of `Swin2MoSE`: experts are stacked, and qkv weights are split."""
    converted_state: StateDict = {}
    expert_tensors: dict[str, dict[int, Tensor]] = {}
    for original_key, tensor in state.items():
        if IGNORED_KEYS.search(original_key):
            continue
        key = _convert_key(original_key, scale)
        if "/" in key:
            stacked_key, expert_index = key.split("/")
            expert_tensors.setdefault(stacked_key, {})[int(expert_index)] = tensor
        elif key.endswith("qkv.weight"):
            for projection_name, weight in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                converted_state[key.replace("qkv", projection_name)] = weight
        elif key.endswith(("embed.weight", "proj.weight")):
            converted_state[key] = tensor.flatten(1)  # a 1x1 convolution becomes a linear layer
        else:
            converted_state[key] = tensor
    for stacked_key, tensors in expert_tensors.items():
        converted_state[stacked_key] = torch.stack([tensors[index] for index in sorted(tensors)])
    return converted_state


def _get_config_value(node: Any, *keys: str) -> Any:
    """Return the value at the path `keys`, or None. Release 1.0 nests the items of each mapping under `dictitems`."""
    for key in keys:
        node = node.get("dictitems", node).get(key) if isinstance(node, dict) else None
    return node


def _create_card(architecture: Architecture, config: Any, name: str) -> Card:
    """Return a card with the bands and statistics of `config`, or else of the published model of the same shape.

    Raises ValueError if `config` has unsupported settings or the bands cannot be determined.
    """
    _validate_config(config)
    published_card = _find_published_card(architecture, config)
    # An RGB network has a built-in mean, which only the published card includes.
    config_statistics = _read_statistics(config) if architecture.bands != 3 else None
    return replace(
        published_card,
        name=name,
        summary="An imported checkpoint",
        architecture=architecture,
        statistics=config_statistics or published_card.statistics,
    )


def _validate_config(config: Any) -> None:
    """Raise ValueError for unsupported settings that change the output but not the shape of any tensor."""
    model_config = _get_config_value(config, "super_res", "model")
    active_expert_count = int(_get_config_value(model_config, "MoE_config", "k") or ACTIVE_EXPERT_COUNT)
    if active_expert_count != ACTIVE_EXPERT_COUNT or float(_get_config_value(model_config, "img_range") or 1) != 1:
        raise ValueError("only two active experts and an img_range of 1 are supported")


def _find_published_card(architecture: Architecture, config: Any) -> Card:
    """Return the published card for the dataset in `config`, or else for the band count and the scale."""
    input_name = _get_config_value(config, "dataset", "lr_name") or ""
    if card_name := CARD_NAMES_BY_BANDS.get(input_name.rpartition("_")[2]):
        return CARDS[card_name]
    for card in CARDS.values():
        if (card.slots, card.scales) == (architecture.bands, architecture.scales):
            return card
    raise ValueError(f"nothing tells which bands its x{architecture.scales[0]} network was trained on")


def _read_statistics(config: Any) -> Statistics | None:
    """Return the means and standard deviations of the input and the target, or None if `config` lacks any."""
    dataset_names = [_get_config_value(config, "dataset", key) or "" for key in ("lr_name", "hr_name")]
    rows = [
        _get_config_value(config, "dataset", "stats", dataset_name, statistic)
        for dataset_name in dataset_names
        for statistic in ("mean", "std")
    ]
    return Statistics(*(tuple(map(float, row)) for row in rows)) if all(rows) else None
