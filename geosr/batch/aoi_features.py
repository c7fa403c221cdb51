"""The names and the processing order of the features of `--aoi` that `--each` writes separately."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from ..execution.job import AoiFeature
from ..scene.vectors import VectorFeatures

MAX_NAME_BYTES = 80  # most filesystems allow 255, which must also hold the scene's name and the workspace's suffix
MORTON_CODE_BITS = 16  # per axis


def list_aoi_features(features: VectorFeatures, aoi_path: str | Path, attribute: str) -> list[AoiFeature]:
    """Return the features, named by `attribute` and ordered so that neighbours are consecutive.

    Raises UsageError if `features` has no such attribute in any letter case.
    """
    available = features.attributes
    matches = [name for name in available if name.lower() == attribute.lower()]
    if not matches:
        raise UsageError(
            f"--each {attribute} is not an attribute of --aoi, which has {', '.join(available) or 'none'}."
        )
    values = available[attribute if attribute in available else matches[0]]
    names = list(_deduplicate_names([_sanitize_name(value) for value in values]))
    return [
        AoiFeature(row, names[row], identifier=json.dumps([os.path.abspath(aoi_path), attribute, names[row]]))
        for row in _sort_by_morton_code(features.geometries)
    ]


def get_feature_output_path(scene_output_path: Path, feature: AoiFeature) -> Path:
    return scene_output_path.with_stem(f"{scene_output_path.stem}_{feature.name}")


def _sanitize_name(value: Any) -> str:
    """Return an attribute value as part of a file name. Letters and digits of any script are preserved."""
    if isinstance(value, float) and value.is_integer():  # OGR returns an integer column with nulls as floats
        value = int(value)
    is_null = value is None or value != value
    text = "" if is_null else unicodedata.normalize("NFC", str(value))
    text = "".join(char if char in "-." or unicodedata.category(char)[0] in "LMN" else " " for char in text)
    name = "_".join(re.sub(r"\.{2,}", " ", text).split())
    truncated_name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return truncated_name.strip("._") or "unnamed"


def _deduplicate_names(names: Sequence[str]) -> Iterator[str]:
    """Yield `names`, with a number from 2 appended to each repetition.

    Case is ignored, as some filesystems do. A name that ends in `uncertainty` is numbered too, because its output could
    collide with another feature's uncertainty file.
    """
    original_keys = {name.casefold() for name in names}
    seen_keys: set[str] = set()
    counters: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for name in names:
        key = name.casefold()
        if key in seen_keys or key.endswith("uncertainty"):
            yield next(f"{name}_{number}" for number in counters[key] if f"{key}_{number}" not in original_keys)
        else:
            yield name
        seen_keys.add(key)


def _sort_by_morton_code(geometries: Any) -> list[int]:
    """Return the row indexes in Z-order, so that tiles which features share are still cached when needed again."""
    import shapely

    corners = shapely.bounds(geometries)[:, :2]
    corners -= np.nanmin(corners, axis=0)
    scaled_corners = corners * (2**MORTON_CODE_BITS - 1) / (np.nanmax(corners) or 1)
    x, y = np.nan_to_num(scaled_corners).astype("int64").T
    codes = np.zeros(len(x), "int64")
    for bit in range(MORTON_CODE_BITS):
        codes |= ((x >> bit) & 1) << (2 * bit)
        codes |= ((y >> bit) & 1) << (2 * bit + 1)
    return np.argsort(codes, kind="stable").tolist()
